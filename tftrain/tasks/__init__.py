"""The table of built-in tasks, and the way from a config to its task.

Importing this module, or a task's package, does not import TensorFlow.
"""

import importlib
from collections.abc import Callable

from ml_collections import ConfigDict

from tftrain import runtime
from tftrain.errors import InputError
from tftrain.task import Task

# Each name is a folder here. Its task.py holds the class, and its keys.py holds `SPEC`.
BUILT_IN_TASKS = {
    "video": "VideoTask",
    "action": "ActionTask",
    "image": "ImageTask",
    "reid": "ReidTask",
    "lidar": "LidarTask",
    "points": "PointsTask",
}


def is_built_in(task: str) -> bool:
    """Whether a value of the key `task` names a built-in task, and not a user's class."""
    return task in BUILT_IN_TASKS


def import_tensorflow_for(task: str) -> None:
    """Imports TensorFlow with the settings that suit a task. Call it before the engine loads."""
    runtime.import_tensorflow(tuned_layers=is_built_in(task))


def make_task(config: ConfigDict) -> Task:
    """Imports the class that `config.task` names, and makes it with the config."""
    if is_built_in(config.task):
        return _built_in_class(config.task)(config)
    return _users_class(config.task)(config)


def lazy_task_class(package: str) -> Callable[[str], type[Task]]:
    """Returns the `__getattr__` through which a task's package offers its class.

    The class imports TensorFlow, which reading the package's keys or files must not.
    """
    task = package.rpartition(".")[2]

    def get_attribute(name: str) -> type[Task]:
        if name != BUILT_IN_TASKS[task]:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return _built_in_class(task)

    return get_attribute


def _built_in_class(task: str) -> type[Task]:
    module = importlib.import_module(f"tftrain.tasks.{task}.task")
    return getattr(module, BUILT_IN_TASKS[task])


def _users_class(task: str) -> type[Task]:
    module_name, _, attribute = task.partition(":")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"task is {task}, but there is no module {error.name!r}. "
            "Start in its folder, add that folder to PYTHONPATH, or install it."
        ) from None
    task_class = getattr(module, attribute, None)
    if not isinstance(task_class, type) or not issubclass(task_class, Task):
        raise InputError(f"task is {task}, but that is not a subclass of tftrain.Task.")
    if task_class.__abstractmethods__:
        missing = ", ".join(sorted(task_class.__abstractmethods__))
        raise InputError(f"{task} must define {missing}.")
    return task_class
