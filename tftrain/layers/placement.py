"""Which implementation the layers use."""

import contextlib
import contextvars
from collections.abc import Iterator

import tensorflow as tf

_is_exporting = contextvars.ContextVar("is_exporting", default=False)


def on_cpu() -> bool:
    """Whether the graph will run on this process's CPU. `--devices=cpu` hides any GPU."""
    return not is_exporting() and not tf.config.get_visible_devices("GPU")


def is_exporting() -> bool:
    """Whether the graph is for another runtime, which does best with the standard operations."""
    return _is_exporting.get()


@contextlib.contextmanager
def exporting() -> Iterator[None]:
    """Has the layers that are traced in the block use the standard operations."""
    token = _is_exporting.set(True)
    try:
        yield
    finally:
        _is_exporting.reset(token)
