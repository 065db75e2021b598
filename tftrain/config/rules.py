"""Rules that span several keys, or that a key's type cannot express."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from tftrain.config.key import Key
from tftrain.config.task_spec import spec_of
from tftrain.errors import InputError, abbreviate, suggestion


def local_path(text: str, what: str) -> Path:
    """Returns an absolute path, and refuses gs://, s3:// and the like. `what` names its key."""
    scheme = re.match(r"[A-Za-z][\w+.-]*://", text)
    if scheme:
        raise InputError(
            f"{what} is {text}, but {scheme[0]} is not supported. "
            "Use a local folder, or a mounted file system with atomic renames and file locks."
        )
    try:
        return Path(text).expanduser().resolve()
    except (OSError, RuntimeError, ValueError) as error:  # Such as ~nobody, or a loop of links.
        raise InputError(f"{what} is {text!r}, which cannot be a path: {error}") from None


def absolute_paths(values: Mapping[str, Any], keys: Iterable[Key]) -> dict[str, str]:
    """Returns the paths that depend on the current folder, made absolute.

    The run stores those, so that the evaluator may start in any folder.
    """
    root = local_path(values["data.root"], "data.root") if values["data.root"] else None
    absolute = {"data.root": str(root)} if root else {}
    for key in keys:
        text = values[key.name]
        if not key.is_path or not text:
            continue
        path = local_path(text, key.name)
        if path.exists() and not (key.prefers_data_root and root and _is_in_data_set(text, root)):
            absolute[key.name] = str(path)
    return absolute


def _is_in_data_set(name: str, root: Path) -> bool:
    """Whether it is a path below the root, or the name of a list in a folder ImageSets/."""
    if (root / name).exists():
        return True
    if not re.fullmatch(r"\w+", name):
        return False
    # Data sets that have such lists often lie a folder or two down, as in VOCdevkit/VOC2007.
    patterns = itertools.product(("", "*/", "*/*/"), (f"{name}.txt", f"Main/*_{name}.txt"))
    return any(any(root.glob(f"{down}ImageSets/{file}")) for down, file in patterns)


def select(names: Sequence[str], prefixes: Sequence[str], key: str) -> list[str]:
    """Returns the names that start with any of a key's prefixes, or all if it has none."""
    if not prefixes:
        return list(names)
    for prefix in prefixes:
        if any(name.startswith(prefix) for name in names):
            continue
        one_level = [name.partition("/")[0] for name in names]
        two_levels = list(dict.fromkeys("/".join(name.split("/")[:2]) for name in names))
        raise InputError(
            f"{key} has the prefix {prefix!r}, which matches nothing."
            f"{suggestion(prefix, [*one_level, *two_levels, *names])} "
            f"Names start with: {abbreviate(two_levels, 12)}."
        )
    return [name for name in names if name.startswith(tuple(prefixes))]


def factors(items: Sequence[str], key: str) -> dict[str, float]:
    """Reads items of the form NAME=FACTOR, in order."""
    factor_of = {}
    for item in items:
        name, _, text = item.rpartition("=")
        try:
            factor = float(text)
        except ValueError:
            factor = math.nan
        if not name or not 0 <= factor < math.inf:
            raise InputError(f"{key} has {item!r}. Write each item as NAME=FACTOR.")
        factor_of[name.strip()] = factor
    return factor_of


def lr_multipliers(config: ConfigDict) -> dict[str, float]:
    """Returns the factor on the learning rate for each pattern of variable names."""
    return factors(config.optimizer.lr_multipliers, "optimizer.lr_multipliers")


def check_combinations(config: ConfigDict) -> None:
    """Raises `InputError` if values that are each valid do not go together."""
    _check_train(config.train)
    _check_schedule(config.schedule)
    _check_batch_norm(config)
    _check_profile(config.log.profile)
    lr_multipliers(config)  # Reading them checks their form.
    for check in spec_of(config.task).rules:
        check(config)


def _check_train(train: ConfigDict) -> None:
    if train.batch_size % train.tower_size:
        raise InputError(
            f"train.tower_size ({train.tower_size}) must divide train.batch_size "
            f"({train.batch_size}). Change either."
        )
    if not train.steps and not train.epochs:
        raise InputError("The run has no length. Set train.steps or train.epochs above 0.")
    if train.clip_per_tower and not train.clip_norm:
        raise InputError("train.clip_per_tower needs train.clip_norm above 0.")
    if train.ema == 1:
        raise InputError("With train.ema=1 the average never moves. Use a value such as 0.999.")


def _check_schedule(schedule: ConfigDict) -> None:
    if schedule.name == "step" and not schedule.every:
        raise InputError("schedule.name=step needs schedule.every above 0.")
    if schedule.name == "boundaries" and not schedule.boundaries:
        raise InputError("schedule.name=boundaries needs schedule.boundaries, such as 30,60.")
    for name, used_by in (("every", "step"), ("boundaries", "boundaries")):
        if schedule[name] and schedule.name != used_by:
            raise InputError(
                f"schedule.{name} has no effect with schedule.name={schedule.name}. "
                f"Set schedule.name={used_by}, or clear schedule.{name}."
            )
    if list(schedule.boundaries) != sorted(schedule.boundaries):
        raise InputError(f"schedule.boundaries must rise, unlike {schedule.boundaries}.")
    longest = max(schedule.warmup, schedule.every, *schedule.boundaries)
    if schedule.unit == "fraction" and longest > 1:
        raise InputError(
            f"schedule.unit is fraction, so {longest:g} is past the end of the run. "
            "Use values up to 1, or set schedule.unit to steps or epochs."
        )


def _check_profile(steps: Sequence[int]) -> None:
    if steps and (len(steps) != 2 or steps[0] > steps[1]):
        raise InputError("log.profile takes the first and the last step to trace, such as 10,15.")


def _check_batch_norm(config: ConfigDict) -> None:
    bn = config.bn
    if bn.decay and bn.momentum is not None:
        raise InputError("bn.decay and bn.momentum both set the momentum. Use one of them.")
    if bn.decay and not bn.decay_every and config.schedule.name in ("constant", "cosine"):
        raise InputError(
            f"bn.decay follows the learning rate's drops, and a {config.schedule.name} schedule "
            "has none. Set bn.decay_every to a number of examples."
        )
    if bn.sync and config.train.xla:
        raise InputError("bn.sync cannot be compiled with XLA. Turn off bn.sync or train.xla.")
