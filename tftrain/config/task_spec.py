"""What the commands know about a task before they import it, and so TensorFlow."""

import dataclasses
import functools
import importlib
import itertools
from collections.abc import Callable, Mapping
from typing import Any

from ml_collections import ConfigDict

from tftrain.config.declared_key import declared_keys
from tftrain.config.engine_keys import ENGINE_KEYS
from tftrain.config.inherited_keys import apply_rule
from tftrain.config.key import Key
from tftrain.console import log
from tftrain.errors import InputError, suggestion
from tftrain.tasks import BUILT_IN_TASKS, built_in_base, imported_class

ResultTable = Callable[[Mapping[str, Any]], str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """A built-in task's `keys.py` holds one, as `SPEC`. A user's task gets one from its class.

    Attributes:
        keys: The task's config keys, besides those of the engine.
        rules: Functions that raise `InputError` if the config's values do not go together.
        derive: Returns the values of automatic keys that follow from the others.
        headline: What the plan calls the task's first metric, of which more must be better.
            Without it, the plan scores one batch to learn the name.
        predicts_to_folder: Whether `predict` writes a folder, and not a .json or .csv file.
        predicts_arrays: Whether the answers of `predict` are arrays, and so may be a .npz file.
        training_score: The field of a training record that is drawn on the chart of the score, or
            "" if none measures the same. With None, the metrics of one name share a chart.
        result_table: Lays out an evaluation's metrics for the log, if a line is too short.
    """

    keys: tuple[Key, ...] = ()
    rules: tuple[Callable[[ConfigDict], None], ...] = ()
    derive: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda values: {}
    headline: str = ""
    predicts_to_folder: bool = False
    predicts_arrays: bool = False
    training_score: str | None = None
    result_table: ResultTable | None = None


def spec_of(task: object) -> TaskSpec:
    """Returns the spec for a value of the key `task`.

    It never imports a user's module. Until something has, as `resolve` does, that spec is empty.
    """
    if isinstance(task, str) and task in BUILT_IN_TASKS:
        return importlib.import_module(f"tftrain.tasks.{task}.keys").SPEC
    if isinstance(task, str) and ":" in task:
        task_class = imported_class(task)
        return _users_spec(task_class) if task_class else TaskSpec()
    raise InputError(
        f"task must be one of {', '.join(BUILT_IN_TASKS)} or module:attribute, not {task!r}."
        + suggestion(str(task), BUILT_IN_TASKS)
    )


def keys_of(task: object) -> dict[str, Key]:
    """Returns the engine's keys and the task's, by name."""
    return {key.name: key for key in (*ENGINE_KEYS, *spec_of(task).keys)}


def built_in_defaults(name: str) -> list[Any]:
    """Returns a key's default in each built-in task that has the key."""
    all_keys = (keys_of(task) for task in BUILT_IN_TASKS)
    return [keys[name].default for keys in all_keys if name in keys]


def per_host_names() -> set[str]:
    """Returns the keys that may differ among workers.

    They are those of all built-in tasks, since a user's task may extend one and take its keys.
    """
    return {key.name for task in BUILT_IN_TASKS for key in keys_of(task).values() if key.per_host}


def _users_spec(task_class: type) -> TaskSpec:
    """A subclass inherits keys and rules only, since it may score and write in its own way."""
    base = built_in_base(task_class)
    inherited = spec_of(base) if base else TaskSpec()
    keys = {key.name: key for key in inherited.keys} | declared_keys(task_class)
    for key in ENGINE_KEYS:
        if keys.pop(key.name, None):
            _warn_of_engine_key(key.name, task_class.__name__)
    _refuse_keys_in_keys([*keys, *(key.name for key in ENGINE_KEYS)], task_class.__name__)
    rules = [functools.partial(apply_rule, rule, inherited.keys) for rule in inherited.rules]
    return TaskSpec(keys=tuple(keys.values()), rules=tuple(rules))


def _refuse_keys_in_keys(names: list[str], class_name: str) -> None:
    for name in names:
        sections = itertools.accumulate(name.split(".")[:-1], "{}.{}".format)
        for section in set(sections).intersection(names):
            raise InputError(
                f"{section} cannot be both a key and the section of {name}. Rename the one that "
                f"is in {class_name}.config_keys."
            )


@functools.cache  # A spec is looked up many times, and one warning is enough.
def _warn_of_engine_key(name: str, class_name: str) -> None:
    """It cannot be refused, or any key that the engine gains could break a user's task."""
    log.warning(
        f"{class_name}.config_keys has {name}, which is a key of every task and keeps its usual "
        "meaning and default. Set it in the recipe, or give your key another name."
    )
