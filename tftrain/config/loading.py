"""From a recipe and overrides to one checked, read-only config."""

import difflib
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict, FrozenConfigDict

from tftrain.config import rules
from tftrain.config.engine_keys import ENGINE_KEYS
from tftrain.config.key import Key, own_key
from tftrain.config.shared_keys import CACHE_KEY
from tftrain.config.task_spec import keys_of
from tftrain.errors import InputError, suggestion
from tftrain.tasks import is_built_in

Flat = dict[str, Any]  # Values under dotted names, such as "train.steps".

_ENGINE_NAMES = [key.name for key in ENGINE_KEYS]


def default_config(task: str) -> ConfigDict:
    """Returns the defaults for a built-in task's name, or for "module:attribute".

    A built-in task's config is locked. Your own task's is open, so that you can add keys.
    """
    config = _nest({name: key.default for name, key in keys_of(task).items()} | {"task": task})
    if is_built_in(task):
        return config.lock()
    config.model = ConfigDict(type_safe=False)
    return config


def resolve(values: Flat, overrides: Mapping[str, str] | None = None) -> ConfigDict:
    """Lays a recipe's values over the defaults and command-line text over both, and checks all."""
    overrides = overrides or {}
    task = overrides.get("task", values.get("task", ""))
    keys = keys_of(task)
    for name, value in values.items():
        if name not in keys:
            # A user's task may add keys, but one that is nearly the engine's is a typo.
            if is_built_in(task) or difflib.get_close_matches(name, _ENGINE_NAMES, cutoff=0.93):
                raise _unknown(name, keys)
            keys[name] = own_key(name, value)
    flat = {name: key.default for name, key in keys.items()} | values
    if "train.epochs" in overrides:
        flat["train.steps"] = 0  # The user's epochs win over the recipe's steps.
    for name, text in overrides.items():
        if name not in keys:
            raise _unknown(name, keys)
        flat[name] = keys[name].parse(text)
    checked = {name: keys[name].check(value) for name, value in flat.items()}
    config = _nest(checked | rules.absolute_paths(checked, keys.values()))
    rules.check_combinations(config)
    return _sealed(config)


def with_values(config: ConfigDict, values: Flat) -> ConfigDict:
    """Returns a copy of a resolved config in which some keys have other values."""
    return _sealed(_nest(flatten(config) | values))


def without_cache(config: ConfigDict) -> ConfigDict:
    """Returns a config under which every file is decoded, and nothing is cached."""
    if CACHE_KEY.name not in flatten(config):
        return config
    return with_values(config, {CACHE_KEY.name: 0.0})


def _sealed(config: ConfigDict) -> ConfigDict:
    """Makes a config read-only. A user's task is free to change the values of its own."""
    return FrozenConfigDict(config) if is_built_in(config.task) else config.lock()


def flatten(config: Any, prefix: str = "") -> Flat:
    flat: Flat = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = tuple(value) if isinstance(value, list) else value
    return flat


def _nest(flat: Flat) -> ConfigDict:
    # `Key.check` does the typing: it also takes a list for a tuple, and one item for a list.
    config = ConfigDict(type_safe=False)
    for name, value in flat.items():
        *sections, last = name.split(".")
        node = config
        for section in sections:
            if section not in node:
                node[section] = ConfigDict(type_safe=False)
            node = node[section]
        node[last] = value
    return config


def _unknown(name: str, keys: Mapping[str, Key]) -> InputError:
    same_ending = [key for key in keys if key.rpartition(".")[2] == name.rpartition(".")[2]]
    hint = f" Did you mean {' or '.join(same_ending)}?" if same_ending else suggestion(name, keys)
    return InputError(f"Unknown config key {name}.{hint}")
