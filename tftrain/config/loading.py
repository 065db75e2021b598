"""From a recipe and overrides to one checked, read-only config."""

import difflib
import functools
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict, FrozenConfigDict

from tftrain.config import rules
from tftrain.config.engine_keys import ENGINE_KEYS
from tftrain.config.key import Key, users_key
from tftrain.config.shared_keys import CACHE_KEY
from tftrain.config.task_spec import keys_of
from tftrain.console import log
from tftrain.errors import InputError, suggestion
from tftrain.tasks import is_built_in

Flat = dict[str, Any]  # Values under dotted names, such as "train.steps".

_ENGINE_NAMES = [key.name for key in ENGINE_KEYS]
_TYPO_SIMILARITY = 0.93  # A user's key that is this much like the engine's may be a typo.


def default_config(task: str) -> ConfigDict:
    """Returns a config with every key of a task at its default, for a recipe to change.

    Args:
        task: The name of a built-in task, or "module:attribute" for a subclass of `Task`.

    Returns:
        The config. That of a built-in task is locked, so a mistyped key raises an error. That of
        your own task is open, so that you can add keys.

    Raises:
        InputError: If `task` has neither form.
    """
    defaults = {name: key.default for name, key in keys_of(task).items()}
    config = _nest(defaults | {"task": task})
    if is_built_in(task):
        return config.lock()
    config.model = ConfigDict(type_safe=False)
    return config


def resolve(values: Flat, overrides: Mapping[str, str] | None = None) -> ConfigDict:
    """Lays a recipe's values over the defaults and command-line text over both, and checks all."""
    overrides = overrides or {}
    keys = _keys_for(overrides.get("task", values.get("task", "")), values)
    merged = {name: key.default for name, key in keys.items()} | values
    if "train.epochs" in overrides:
        merged["train.steps"] = 0  # The user's epochs win over the recipe's steps.
    for name, text in overrides.items():
        if name not in keys:
            raise _unknown_key(name, keys)
        merged[name] = keys[name].parse(text)
    checked = {name: keys[name].check(value) for name, value in merged.items()}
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


def flatten(config: Any, prefix: str = "") -> Flat:
    """Returns a ConfigDict's or a nested dict's values by dotted name. Lists become tuples."""
    flat: Flat = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = tuple(value) if isinstance(value, list) else value
    return flat


def _keys_for(task: str, values: Flat) -> dict[str, Key]:
    """Returns the task's keys, with those that the recipe of a user's task adds."""
    keys = keys_of(task)
    for name, value in values.items():
        if name in keys:
            continue
        if is_built_in(task):
            raise _unknown_key(name, keys)
        _warn_of_typo(name)
        keys[name] = users_key(name, value)
    return keys


@functools.cache  # A config is resolved several times, and one warning is enough.
def _warn_of_typo(name: str) -> None:
    """It cannot be refused, or any key that the engine gains could break a user's recipe."""
    for similar in difflib.get_close_matches(name, _ENGINE_NAMES, n=1, cutoff=_TYPO_SIMILARITY):
        log.warning(f"{name} is taken as a key of your task's own. Did you mean {similar}?")


def _sealed(config: ConfigDict) -> ConfigDict:
    """Makes a config read-only. A user's task is free to change the values of its own."""
    return FrozenConfigDict(config) if is_built_in(config.task) else config.lock()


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


def _unknown_key(name: str, keys: Mapping[str, Key]) -> InputError:
    last_word = name.rpartition(".")[2]
    same_ending = [key for key in keys if key.rpartition(".")[2] == last_word]
    hint = f" Did you mean {' or '.join(same_ending)}?" if same_ending else suggestion(name, keys)
    return InputError(f"Unknown config key {name}.{hint}")
