"""From a recipe and overrides to one checked, read-only config."""

import difflib
import functools
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict, FrozenConfigDict

from tftrain import tasks
from tftrain.config import rules
from tftrain.config.declared_key import declared_keys
from tftrain.config.engine_keys import ENGINE_KEYS
from tftrain.config.inherited_keys import without_redefined
from tftrain.config.key import Key, users_key
from tftrain.config.shared_keys import CACHE_KEY, OUR_NETWORKS_KEYS
from tftrain.config.task_spec import keys_of, spec_of
from tftrain.config.watched import WatchedConfig, read_names, watch
from tftrain.console import log
from tftrain.errors import InputError, suggestion
from tftrain.references import is_reference
from tftrain.tasks import is_built_in

Flat = dict[str, Any]  # Values under dotted names, such as "train.steps".

_ENGINE_NAMES = [key.name for key in ENGINE_KEYS]
_TYPO_SIMILARITY = 0.93  # A user's key that is this much like the engine's may be a typo.


def default_config(task: str) -> ConfigDict:
    """Returns a config with every key of a task at its default, for a recipe to change.

    Args:
        task: The name of a built-in task, or "module:attribute" for a subclass of `Task`.
            That class gets its `config_keys`, and the keys of a built-in task that it extends.
            Its module is imported for that, and if it cannot be yet, they are added later.

    Returns:
        The config. That of a built-in task is locked, so a mistyped key raises an error. That of
        your own task is open, so that you can add keys.

    Raises:
        InputError: If `task` has neither form, or one of its `config_keys` is wrong.
    """
    _try_to_import(task)
    defaults = {name: key.default for name, key in keys_of(task).items()}
    config = _nest(defaults | {"task": task})
    if is_built_in(task):
        return config.lock()
    if "model" not in config:
        config.model = ConfigDict(type_safe=False)
    return config


def resolve(values: Flat, overrides: Mapping[str, str] | None = None) -> ConfigDict:
    """Lays a recipe's values over the defaults and command-line text over both, and checks all."""
    overrides = overrides or {}
    import_failure = _try_to_import(_task_of(values, overrides))
    return _resolve(values, overrides, import_failure)


def resolve_stored(values: Flat, overrides: Mapping[str, str] | None = None) -> ConfigDict:
    """Resolves a stored run's values, without a user's module unless an override needs its keys.

    That module may start TensorFlow, which must wait until the command has claimed its devices.
    """
    overrides = overrides or {}
    if "task" in overrides or not set(overrides) <= set(_ENGINE_NAMES):
        return resolve(values, overrides)
    return _resolve(values, overrides)


def stored_values(config: Mapping[str, Any]) -> Flat:
    """Flattens a stored run's config, and adds what it did before a key was there to say so."""
    values = flatten(config)
    return _older_values(values.get("task")) | values


def kept_on_resume(config: ConfigDict, stored: Mapping[str, Any]) -> Flat:
    """Returns a stored run's values for those of its keys that "auto" must not decide anew."""
    values = stored_values(stored)
    names = _older_values(config.task)
    return {name: values[name] for name in names if name in values and config[name] is None}


def _older_values(task: object) -> Flat:
    """A user's subclass has those of its base, once its module has been imported."""
    is_known = isinstance(task, str) and (is_built_in(task) or is_reference(task))
    keys = keys_of(task).values() if is_known else ()
    return {key.name: key.in_older_runs for key in keys if key.in_older_runs is not None}


def completed(config: ConfigDict) -> ConfigDict:
    """Returns the config of a user's task with all its class's keys, now that it is imported."""
    values = flatten(config)
    resolved = resolve(values)
    return config if flatten(resolved) == values else resolved


def _resolve(values: Flat, overrides: Mapping[str, str], import_failure: str = "") -> ConfigDict:
    keys = _keys_for(values, overrides)
    merged = {name: key.default for name, key in keys.items()} | values
    if "train.epochs" in overrides:
        merged["train.steps"] = 0  # The user's epochs win over the recipe's steps.
    if _replaces_our_network(merged, overrides):
        merged |= {name: keys[name].default for name in OUR_NETWORKS_KEYS if name in keys}
    for name, text in overrides.items():
        if name not in keys and import_failure:
            raise InputError(f"{import_failure} Without it, the key {name} is unknown.")
        if name not in keys:
            raise _unknown_key(name, keys)
        merged[name] = keys[name].parse(text)
    checked = {name: keys[name].check(value) for name, value in merged.items()}
    checked |= spec_of(checked["task"]).derive(checked)
    checked |= rules.absolute_paths(checked, keys.values())
    rules.check_combinations(_nest(checked))
    return _sealed(checked)


def with_values(config: ConfigDict, values: Flat) -> ConfigDict:
    """Returns a copy of a resolved config in which some keys have other values."""
    return _sealed(flatten(config) | values, read_names(config))


def with_one_loader(config: ConfigDict) -> ConfigDict:
    """Returns a config under which one thread of this process loads all examples."""
    return with_values(config, {"data.processes": 0, "data.threads": 1})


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


def _replaces_our_network(values: Flat, overrides: Mapping[str, str]) -> bool:
    """Whether the user names a function in place of the network that the recipe has shaped."""
    is_ours = not is_reference(str(values.get("model.name")))
    return is_ours and is_reference(overrides.get("model.name", ""))


def _task_of(values: Flat, overrides: Mapping[str, str]) -> Any:
    return overrides.get("task", values.get("task", ""))


def _try_to_import(task: object) -> str:
    """Returns why the module of a user's task cannot be imported, if it cannot."""
    return tasks.try_to_import(task) if isinstance(task, str) and ":" in task else ""


def _keys_for(values: Flat, overrides: Mapping[str, str]) -> dict[str, Key]:
    """Returns the task's keys, with those that the recipe of a user's task adds or redefines."""
    task = _task_of(values, overrides)
    keys = keys_of(task)
    task_class = None if is_built_in(task) else tasks.imported_class(task)
    if task_class:
        strict = {*_ENGINE_NAMES, *declared_keys(task_class)}
        inherited = {name: keys.pop(name) for name in list(keys) if name not in strict}
        keys |= without_redefined(inherited, task_class, values, overrides)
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


def _sealed(values: Flat, read_so_far: set[str] | None = None) -> ConfigDict:
    """Makes a read-only config. A user's task is free to change the values of its own."""
    if is_built_in(values["task"]):
        return FrozenConfigDict(_nest(values))
    config = _nest(values, WatchedConfig).lock()
    watch(config, set() if read_so_far is None else read_so_far)
    return config


def _nest(flat: Flat, kind: type[ConfigDict] = ConfigDict) -> ConfigDict:
    # `Key.check` does the typing: it also takes a list for a tuple, and one item for a list.
    config = kind(type_safe=False)
    for name, value in flat.items():
        *sections, last = name.split(".")
        node = config
        for section in sections:
            if section not in node:
                node[section] = kind(type_safe=False)
            node = node[section]
        node[last] = value
    return config


def _unknown_key(name: str, keys: Mapping[str, Key]) -> InputError:
    last_word = name.rpartition(".")[2]
    same_ending = [key for key in keys if key.rpartition(".")[2] == last_word]
    hint = f" Did you mean {' or '.join(same_ending)}?" if same_ending else suggestion(name, keys)
    return InputError(f"Unknown config key {name}.{hint}")
