"""Rules that span several keys, or that a key's type cannot express."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from tftrain.config.task_keys import TASK_KEYS
from tftrain.errors import InputError, some, suggestion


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
    more = ("query", "classes") if config.task in TASK_KEYS else ()
    for name in (name for name in ("train", "eval", *more) if data.get(name)):
        path = local_path(data[name], f"data.{name}")
        if path.exists() and not (data.root and (Path(data.root) / data[name]).exists()):
            data[name] = str(path)


def select(names: Sequence[str], prefixes: Sequence[str], key: str) -> list[str]:
    """Returns the names that start with any prefix, or all if there is none."""
    for prefix in prefixes:
        if not any(name.startswith(prefix) for name in names):
            starts = list(dict.fromkeys("/".join(name.split("/")[:2]) for name in names))
            tops = [name.partition("/")[0] for name in names]
            raise InputError(
                f"{key} has the prefix {prefix!r}, which matches nothing."
                f"{suggestion(prefix, [*tops, *starts, *names])} "
                f"Names start with: {some(starts, 12)}."
            )
    return [name for name in names if not prefixes or name.startswith(tuple(prefixes))]


def factors(items: Sequence[str], key: str) -> dict[str, float]:
    """Reads items of the form NAME=FACTOR, in order."""
    found = {}
    for item in items:
        name, _, text = item.rpartition("=")
        try:
            factor = float(text)
        except ValueError:
            factor = math.nan
        if not name or not 0 <= factor < math.inf:
            raise InputError(f"{key} has {item!r}. Write each item as NAME=FACTOR.")
        found[name.strip()] = factor
    return found


def lr_multipliers(config: ConfigDict) -> dict[str, float]:
    return factors(config.optimizer.lr_multipliers, "optimizer.lr_multipliers")


def check_combinations(config: ConfigDict) -> None:
    _check_train(config.train)
    _check_schedule(config.schedule)
    _check_batch_norm(config)
    lr_multipliers(config)
    if config.task in TASK_KEYS:
        _check_geometry(config.data)
        (_check_video if config.task == "video" else _check_pictures)(config)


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
    if len(data.crop) not in (1, 2) or len(data.resize) > 2:
        raise InputError("data.crop and data.resize each take one side, or a height and a width.")
    size = data.resize or data.crop
    if size[0] < data.crop[0] or size[-1] < data.crop[-1]:
        raise InputError(
            f"data.crop ({some(data.crop)}) does not fit in data.resize ({some(size)}). "
            "Raise data.resize or lower data.crop."
        )


def _check_video(config: ConfigDict) -> None:
    multigrid, tower_size = config.multigrid, config.train.tower_size
    if not config.data.stride:
        raise InputError("data.stride is empty. Give one stride, or several to draw from.")
    if config.model.srtg_gate and not config.model.srtg:
        raise InputError("model.srtg_gate needs model.srtg=true.")
    if multigrid.per_epoch and not multigrid.long_cycle:
        raise InputError(
            "multigrid.per_epoch is a form of the long cycle. Set multigrid.long_cycle."
        )
    if multigrid.long_cycle or multigrid.short_cycle:
        if config.bn.sync:
            raise InputError("Multigrid has batch-norm groups of its own. Turn off bn.sync.")
        if tower_size > multigrid.bn_group and tower_size % multigrid.bn_group:
            raise InputError(
                f"multigrid.bn_group ({multigrid.bn_group}) must divide train.tower_size "
                f"({tower_size}). Change either."
            )


def _check_pictures(config: ConfigDict) -> None:
    if config.model.name == "small_cnn" and min(config.data.crop) < 8:
        raise InputError("small_cnn halves its input three times. Set data.crop to 8 or more.")
    if config.data.get("turns") == 4 and len(set(config.data.crop)) > 1:
        raise InputError("data.turns=4 needs a square data.crop. Set data.turns to 1 or 2.")
    if config.model.name != "resnet" and config.model.get("probes"):
        raise InputError("model.probes are defined on the stages of model.name=resnet only.")
