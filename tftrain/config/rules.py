"""Rules that span several keys, or that a key's type cannot express."""

import math
import re
from pathlib import Path

from ml_collections import ConfigDict

from tftrain.errors import InputError


def local_path(text: str, what: str) -> Path:
    """Returns an absolute path, and refuses gs://, s3:// and the like."""
    if scheme := re.match(r"[A-Za-z][\w+.-]*://", text):
        raise InputError(
            f"{what} is {text}, but {scheme[0]} is not supported. "
            "Use a local folder, or a mounted file system with atomic renames and file locks."
        )
    return Path(text).expanduser().resolve()


def anchor_paths(config: ConfigDict) -> None:
    """Makes data paths absolute, so that the evaluator may start in any folder."""
    data = config.data
    if data.root:
        data.root = str(local_path(data.root, "data.root"))
    for name in ("train", "eval"):
        below_root = data.root and (Path(data.root) / data[name]).exists()
        if data[name] and not below_root:
            path = local_path(data[name], f"data.{name}")
            if path.exists():
                data[name] = str(path)


def lr_multipliers(config: ConfigDict) -> dict[str, float]:
    """Returns `optimizer.lr_multipliers` as patterns and factors, in order."""
    factors = {}
    for item in config.optimizer.lr_multipliers:
        pattern, _, text = item.rpartition("=")
        try:
            factor = float(text)
        except ValueError:
            factor = math.nan
        if not pattern or not 0 <= factor < math.inf:
            raise InputError(
                f"optimizer.lr_multipliers has {item!r}. Write PATTERN=FACTOR, as in stem/=0.1."
            )
        factors[pattern.strip()] = factor
    return factors


def check_combinations(config: ConfigDict) -> None:
    _check_train(config.train)
    _check_schedule(config.schedule)
    _check_batch_norm(config)
    lr_multipliers(config)
    if not config.task.count(":") and "resize" in config.data:
        _check_geometry(config.data)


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


def _check_geometry(data: ConfigDict) -> None:
    if len(data.resize) not in (1, 2):
        raise InputError("data.resize must be a short side, or a height and a width: 128,171.")
    if min(data.resize) < data.crop:
        raise InputError(
            f"data.crop ({data.crop}) does not fit in data.resize ({min(data.resize)}). "
            "Raise data.resize or lower data.crop."
        )
    if "stride" in data and not data.stride:
        raise InputError("data.stride is empty. Give one stride, or several to draw from.")
