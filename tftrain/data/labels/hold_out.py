"""Holds out part of the training data for evaluation, by `data.split_seed` and not by the run's."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.errors import InputError
from tftrain.sampling import Stream, generator

T = TypeVar("T")

_DEFAULT_SHARE = 0.2


def held_out_share(data: ConfigDict) -> float:
    """Returns `data.hold_out`, or else the share for data that has no evaluation split."""
    return data.hold_out or _DEFAULT_SHARE


def stratified(classes: np.ndarray, share: float, seed: int) -> dict[str, np.ndarray]:
    """Returns the indices of "train" and of "eval", which gets a share of each class.

    `classes` has a number for each example. A class of two or more has at least one on each side.
    """
    by_class = np.argsort(classes, kind="stable")
    sizes = np.bincount(classes)
    rng = generator(seed, Stream.HOLD_OUT)
    is_held_out = np.zeros(len(classes), bool)
    for members in np.split(by_class, np.cumsum(sizes[sizes > 0])[:-1]):
        count = max(round(share * len(members)), 1)
        count = min(count, len(members) - 1)
        is_held_out[rng.permutation(members)[:count]] = True
    return {"train": np.flatnonzero(~is_held_out), "eval": np.flatnonzero(is_held_out)}


def hold_out_groups(
    items: Sequence[T], group: Callable[[T], str], data: ConfigDict, what: str
) -> dict[str, list[T]]:
    """Returns the items of "train" and of "eval", with no group on both sides.

    `what` is the word for the groups in messages, such as "videos".
    """
    names = sorted({group(item) for item in items})
    if len(names) < 2:
        raise InputError(f"There are too few {what} to hold some out. Add more, or set data.eval.")
    one_class = np.zeros(len(names), int)
    indices = stratified(one_class, held_out_share(data), data.split_seed)
    held_out = {names[index] for index in indices["eval"]}
    report_hold_out(data, f"{len(held_out):,} of the {len(names):,} {what} are held out")
    return {
        "train": [item for item in items if group(item) not in held_out],
        "eval": [item for item in items if group(item) in held_out],
    }


def report_hold_out(data: ConfigDict, result: str) -> None:
    """Logs what was held out, and why."""
    reason = "data.hold_out is set" if data.hold_out else "There is no evaluation split"
    log.info(f"{reason}, so {result}, with data.split_seed={data.split_seed}.")
