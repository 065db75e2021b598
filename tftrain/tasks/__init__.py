"""The built-in tasks, and the way to a user's own."""

import importlib
from collections.abc import Callable

from ml_collections import ConfigDict

from tftrain.errors import InputError
from tftrain.task import Task

# As text, since importing a task imports TensorFlow.
_BUILT_IN = {
    "video": "tftrain.tasks.video:VideoTask",
    "action": "tftrain.tasks.action:ActionTask",
    "image": "tftrain.tasks.image:ImageTask",
    "reid": "tftrain.tasks.reid:ReidTask",
    "lidar": "tftrain.tasks.lidar:LidarTask",
    "points": "tftrain.tasks.points:PointsTask",
}


def is_built_in(name: str) -> bool:
    return name in _BUILT_IN


def lazy_task_class(package: str) -> Callable[[str], type[Task]]:
    """Returns the `__getattr__` through which a task's package offers its class.

    The class imports TensorFlow, which reading the package's keys or files must not.
    """
    class_name = _BUILT_IN[package.rpartition(".")[2]].partition(":")[2]

    def get_attribute(name: str) -> type[Task]:
        if name != class_name:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.task"), name)

    return get_attribute


def make_task(config: ConfigDict) -> Task:
    module_name, _, attribute = _BUILT_IN.get(config.task, config.task).partition(":")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"task is {config.task}, but there is no module {error.name!r}. "
            "Start in its folder, add that folder to PYTHONPATH, or install it."
        ) from None
    kind = getattr(module, attribute, None)
    if not isinstance(kind, type) or not issubclass(kind, Task):
        raise InputError(f"task is {config.task}, but that is not a subclass of tftrain.Task.")
    if kind.__abstractmethods__:
        raise InputError(
            f"{config.task} must define {', '.join(sorted(kind.__abstractmethods__))}."
        )
    return kind(config)
