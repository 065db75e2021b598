"""The table of built-in tasks, and the way from a config to its task.

Importing this module, or a task's package, does not import TensorFlow.
"""

import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from ml_collections import ConfigDict

from tftrain import runtime
from tftrain.errors import InputError
from tftrain.references import find_callable, is_reference
from tftrain.task import Task

FIT = "fit"  # The one built-in task that has no network and no data of its own.

# Each name is a folder here. Its task.py holds the class, and its keys.py holds `SPEC`.
BUILT_IN_TASKS = {
    "video": "VideoTask",
    "action": "ActionTask",
    "image": "ImageTask",
    "reid": "ReidTask",
    "lidar": "LidarTask",
    "points": "PointsTask",
    FIT: "FitTask",
}


def is_built_in(task: str) -> bool:
    """Whether a value of the key `task` names a built-in task, and not a user's class."""
    return task in BUILT_IN_TASKS


def is_ours(module_name: str) -> bool:
    """Whether a module is a part of tftrain."""
    return module_name.partition(".")[0] == "tftrain"


def built_in_base(task_class: type) -> str | None:
    """Returns the name of the built-in task that a class is or extends, if there is one."""
    for base in task_class.__mro__:
        for task, class_name in BUILT_IN_TASKS.items():
            if (base.__module__, base.__name__) == (f"tftrain.tasks.{task}.task", class_name):
                return task
    return None


def network_reference(config: Mapping[str, Any]) -> str:
    """Returns `model.name` if it names a function of the user's, and otherwise nothing."""
    section = config.get("model")
    name = section.get("name") if isinstance(section, ConfigDict | Mapping) else None
    return name if isinstance(name, str) and is_reference(name) else ""


def import_tensorflow_for(config: Mapping[str, Any]) -> None:
    """Imports TensorFlow with the settings that suit a run. Call it before the engine loads."""
    runtime.import_tensorflow(tuned_layers=_has_our_network(config))


def try_to_import(task: str) -> str:
    """Imports the module of a user's task if it can, so that `imported_class` finds the class.

    A program may make its config before its module can be imported. So a failure is left for
    `make_task` to raise.

    Returns:
        Why the module cannot be imported, or nothing if it has been.
    """
    module_name = task.partition(":")[0]
    if module_name in sys.modules:
        return ""
    try:
        package = module_name.partition(".")[0]
        if package in sys.modules or importlib.util.find_spec(package):
            runtime.import_libraries(tuned_layers=False)  # Or the module would, without settings.
        _users_module(task)
    except InputError as error:
        return str(error)
    except Exception as error:
        return f"task is {task}, but importing {module_name} raised {error!r}."
    return ""


def imported_class(task: str) -> type[Task] | None:
    """Returns the class of a user's task if its module has defined it. Nothing is imported."""
    module_name, _, attribute = task.partition(":")
    found = getattr(sys.modules.get(module_name), attribute, None)
    return found if isinstance(found, type) and issubclass(found, Task) else None


def make_task(config: ConfigDict) -> Task:
    """Imports the class that `config.task` names, and makes it with the config."""
    from tftrain.config.loading import completed  # The config imports this module.

    if is_built_in(config.task):
        task_class = _built_in_class(config.task)
    else:
        task_class = _users_class(config.task)
        config = completed(config)
    if network_reference(config) and built_in_base(task_class):
        # Imported while the model is built, a module could upset the run's seed and precision.
        # A failure is left for then, since a subclass may mean something else by the key.
        with contextlib.suppress(InputError):
            find_callable(network_reference(config), "model.name")
    task = task_class(config)
    task._user_may_hold_model = not _has_our_network(config)
    return task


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


def _has_our_network(config: Mapping[str, Any]) -> bool:
    """Whether a run's model is built by tftrain alone."""
    task = config["task"]
    return is_built_in(task) and task != FIT and not network_reference(config)


def _built_in_class(task: str) -> type[Task]:
    module = importlib.import_module(f"tftrain.tasks.{task}.task")
    return getattr(module, BUILT_IN_TASKS[task])


def _users_module(task: str) -> ModuleType:
    try:
        return importlib.import_module(task.partition(":")[0])
    except ModuleNotFoundError as error:
        raise InputError(
            f"task is {task}, but there is no module {error.name!r}. "
            "Start in its folder, add that folder to PYTHONPATH, or install it."
        ) from None


def _users_class(task: str) -> type[Task]:
    importlib.invalidate_caches()  # The module may be newer than the last try to import it.
    _users_module(task)
    task_class = imported_class(task)
    if not task_class:
        raise InputError(f"task is {task}, but that is not a subclass of tftrain.Task.")
    if task_class.__abstractmethods__:
        missing = ", ".join(sorted(task_class.__abstractmethods__))
        raise InputError(f"{task} must define {missing}.")
    return task_class
