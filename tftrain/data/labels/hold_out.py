"""Holds out part of the training data for evaluation, by `data.split_seed` and not by the run's."""

import collections
from collections.abc import Callable, Sequence
from typing import TypeVar

from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.errors import InputError
from tftrain.sampling import Stream, generator

T = TypeVar("T")

_DEFAULT_SHARE = 0.2


def held_out_share(data: ConfigDict) -> float:
    """Returns `data.hold_out`, or else the share for data that has no evaluation split."""
    return data.hold_out or _DEFAULT_SHARE


def stratified(labels: Sequence[str], share: float, seed: int) -> dict[str, list[int]]:
    """Returns the indices of "train" and of "eval", which gets a share of each class.

    A class of two or more examples has at least one on each side.
    """
    members = collections.defaultdict(list)
    for index, label in enumerate(labels):
        members[label].append(index)
    rng = generator(seed, Stream.HOLD_OUT)
    held_out = set()
    for _, indices in sorted(members.items()):
        count = max(round(share * len(indices)), 1)
        count = min(count, len(indices) - 1)
        held_out.update(rng.permutation(indices)[:count].tolist())
    kept = [index for index in range(len(labels)) if index not in held_out]
    return {"train": kept, "eval": sorted(held_out)}


def hold_out_groups(
    items: Sequence[T], group: Callable[[T], str], data: ConfigDict, what: str
) -> dict[str, list[T]]:
    """Returns the items of "train" and of "eval", with no group on both sides.

    `what` is the word for the groups in messages, such as "videos".
    """
    names = sorted({group(item) for item in items})
    if len(names) < 2:
        raise InputError(f"There are too few {what} to hold some out. Add more, or set data.eval.")
    one_class = [""] * len(names)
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
