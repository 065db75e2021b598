"""A config that notes which of its keys are read."""

import sys
from types import FrameType
from typing import Any

from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.tasks import is_ours

_READERS_OF_ONE_KEY = ("__getattr__", "__getitem__", "get")


class WatchedConfig(ConfigDict):
    """The config of a user's task, or a section of it. A copy of one notes nothing."""

    _prefix = ""
    _read_names: set[str] | None = None

    @override
    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if self._read_names is not None:
            name = f"{self._prefix}{key}"
            if name not in self._read_names and _is_a_use(sys._getframe()):
                self._read_names.add(name)
        return value


def watch(config: WatchedConfig, names: set[str], prefix: str = "") -> None:
    """From now on, adds the dotted name of each key that is read to `names`."""
    for name, value in config.items():
        if isinstance(value, WatchedConfig):
            watch(value, names, f"{prefix}{name}.")
    # An ordinary assignment would add keys to the config.
    object.__setattr__(config, "_prefix", prefix)
    object.__setattr__(config, "_read_names", names)


def read_names(config: ConfigDict) -> set[str] | None:
    """Returns the set into which a config notes what is read, or None if it notes nothing."""
    return config._read_names if isinstance(config, WatchedConfig) else None


def _is_a_use(frame: FrameType) -> bool:
    """Tells a use from tftrain's going through all keys, as it does to store or compare them."""
    while frame.f_back and _module_of(frame.f_back).startswith(("ml_collections", __name__)):
        frame = frame.f_back
    if frame.f_code.co_name in _READERS_OF_ONE_KEY:
        return True
    return not frame.f_back or not is_ours(_module_of(frame.f_back))


def _module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")
