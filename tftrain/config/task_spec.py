"""What the commands know about a task before they import it, and so TensorFlow."""

import dataclasses
import importlib
from collections.abc import Callable, Mapping
from typing import Any

from ml_collections import ConfigDict

from tftrain.config.engine_keys import ENGINE_KEYS
from tftrain.config.key import Key
from tftrain.errors import InputError, suggestion
from tftrain.tasks import BUILT_IN_TASKS

ResultTable = Callable[[Mapping[str, Any]], str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """A built-in task's `keys.py` holds one, as `SPEC`. A user's task gets the empty one.

    Attributes:
        keys: The task's config keys, besides those of the engine.
        rules: Functions that raise `InputError` if the config's values do not go together.
        headline: What the plan calls the task's first metric, of which more must be better.
            Without it, the plan scores one batch to learn the name.
        predicts_to_folder: Whether `predict` writes a folder, and not a .json or .csv file.
        result_table: Lays out an evaluation's metrics for the log, if a line is too short.
    """

    keys: tuple[Key, ...] = ()
    rules: tuple[Callable[[ConfigDict], None], ...] = ()
    headline: str = ""
    predicts_to_folder: bool = False
    result_table: ResultTable | None = None


def spec_of(task: object) -> TaskSpec:
    """Returns the spec for a value of the key `task`."""
    if isinstance(task, str) and task in BUILT_IN_TASKS:
        return importlib.import_module(f"tftrain.tasks.{task}.keys").SPEC
    if isinstance(task, str) and ":" in task:
        return TaskSpec()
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
