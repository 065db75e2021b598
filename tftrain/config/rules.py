"""Rules that span several keys, or that a key's type cannot express."""

import ast
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from tftrain import stores
from tftrain.config.engine_keys import FUSED_RULES
from tftrain.config.key import Key
from tftrain.config.task_spec import spec_of
from tftrain.errors import InputError, abbreviate, suggestion
from tftrain.references import is_reference


def local_path(text: str, what: str) -> Path:
    """Returns an absolute path, and refuses gs://, s3:// and the like. `what` names its key."""
    if stores.is_url(text):  # The rest of it may hold a secret.
        raise InputError(
            f"{what} starts with {text.partition('://')[0]}://, which is not supported there. Use "
            "a local path. For data in a store set data.root, and for a copy of a run in one, "
            "checkpoint.backup."
        )
    try:
        return Path(text).expanduser().resolve()
    except (OSError, RuntimeError, ValueError) as error:  # Such as ~nobody, or a loop of links.
        raise InputError(f"{what} is {text!r}, which cannot be a path: {error}") from None


def _checked_urls(values: Mapping[str, Any]) -> dict[str, str]:
    """Returns the backup's URL in its plain form, and refuses any that could hold a secret."""
    weights = values["init.weights"]
    if stores.is_url(weights) and not weights.startswith("hf://"):
        stores.checked_url(weights, "init.weights")
    backup = values["checkpoint.backup"]
    return {"checkpoint.backup": stores.checked_url(backup, "checkpoint.backup")} if backup else {}


def absolute_paths(values: Mapping[str, Any], keys: Iterable[Key]) -> dict[str, str]:
    """Returns the paths that depend on the current folder, made absolute.

    The run stores those, so that the evaluator may start in any folder.
    """
    is_in_store = stores.is_url(values["data.root"])
    root = None
    absolute = {}
    if is_in_store:
        absolute["data.root"] = stores.checked_url(values["data.root"], "data.root")
    elif values["data.root"]:
        root = local_path(values["data.root"], "data.root")
        absolute["data.root"] = str(root)
    absolute |= _checked_urls(values)
    for key in keys:
        text = values[key.name]
        if not key.is_path or not text:
            continue
        path = local_path(text, key.name)
        # A config is read with no request, so nothing here can tell what the store has.
        if is_in_store and key.prefers_data_root:
            if text.startswith(("./", "~", "/")):
                absolute[key.name] = str(path)
        elif path.exists() and not (key.prefers_data_root and root and _is_in_data_set(text, root)):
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


def keyword_arguments(text: str, key: str) -> dict[str, Any]:
    """Reads arguments as they stand in a Python call. The values must be literals."""
    try:
        call = ast.parse(f"f({text})", mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or call.args:
            raise ValueError
        arguments = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
        if len(arguments) < len(call.keywords) or not all(each.arg for each in call.keywords):
            raise ValueError
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise InputError(
            f"{key} is {text!r}. Write each argument once as NAME=VALUE, with commas between them "
            "and the values as in Python: 0.9, True, 'text' or [1, 2]."
        ) from None
    return arguments


def check_combinations(config: ConfigDict) -> None:
    """Raises `InputError` if values that are each valid do not go together."""
    _check_train(config.train)
    _check_optimizer(config.optimizer)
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


def _check_optimizer(optimizer: ConfigDict) -> None:
    is_fused = optimizer.name in FUSED_RULES
    if keyword_arguments(optimizer.arguments, "optimizer.arguments") and is_fused:
        raise InputError(
            f"optimizer.arguments has no effect on the built-in {optimizer.name}, which takes the "
            "other optimizer.* keys. Clear it, or name a class such as keras.optimizers:Adam."
        )
    if optimizer.lr_multipliers and not is_fused:
        raise InputError(
            f"optimizer.lr_multipliers needs one of {', '.join(FUSED_RULES)}. Clear it. Among "
            "Keras's optimizers, MultiOptimizer gives groups of weights their own rates."
        )
    if optimizer.layer_decay < 1 and not is_fused:
        raise InputError(
            f"optimizer.layer_decay needs one of {', '.join(FUSED_RULES)}. Set it to 1."
        )


def _check_schedule(schedule: ConfigDict) -> None:
    arguments = keyword_arguments(schedule.arguments, "schedule.arguments")
    if arguments and not is_reference(schedule.name):
        raise InputError(
            f"schedule.arguments has no effect with schedule.name={schedule.name}. Clear it, or "
            "name a class such as keras.optimizers.schedules:ExponentialDecay."
        )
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
    if bn.decay and not bn.decay_every and config.schedule.name not in ("step", "boundaries"):
        raise InputError(
            f"bn.decay follows the learning rate's drops, and a {config.schedule.name} schedule "
            "has none. Set bn.decay_every to a number of examples."
        )
    if bn.sync and config.train.xla:
        raise InputError("bn.sync cannot be compiled with XLA. Turn off bn.sync or train.xla.")
