"""Runs a task's code line by line for debugging, and explains when code needs that."""

import contextlib
import inspect
import traceback
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.errors import InputError

_LIBRARIES = [Path(inspect.getfile(library)).parent for library in (keras, np, tf)]
_DEBUGGING_FIX = "Use TensorFlow's operations, or set train.eager=true to run it line by line."


def is_wanted(config: ConfigDict) -> bool:
    """Whether `train.eager` or `tf.config.run_functions_eagerly` asks for eager execution."""
    return config.train.eager or tf.config.functions_run_eagerly()


@contextlib.contextmanager
def line_by_line() -> Iterator[None]:
    """Surrounds, or decorates, an untraced call of the task, so that nothing in it is traced.

    A `tf.function` inside the model would keep for good the weights that it first saw.
    """
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(run_eagerly=True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


@contextlib.contextmanager
def explained(fix: str = _DEBUGGING_FIX) -> Iterator[None]:
    """Turns the error of traced code that wants a tensor's value into one that names the line."""
    try:
        yield
    except Exception as error:
        if not _wants_a_value(error):
            raise
        raise InputError(
            f"{_last_own_line(error)} needs a tensor's value in Python, as .numpy() and `if` do, "
            f"but it is traced into a graph, where tensors have no values. {fix}"
        ) from None


def _wants_a_value(error: BaseException | None) -> bool:
    """Looks through the error's context too, since Keras raises a copy with more text."""
    if error is None or isinstance(error, InputError):
        return False
    if isinstance(error, AttributeError) and error.name == "numpy":
        return tf.is_symbolic_tensor(error.obj)
    if isinstance(error, tf.errors.OperatorNotAllowedInGraphError):
        return True
    if isinstance(error, NotImplementedError) and "symbolic tf.Tensor" in str(error):
        return True  # From NumPy's functions.
    if isinstance(error, TypeError) and "'SymbolicTensor'" in str(error):
        return True  # From float(), int() and range().
    return _wants_a_value(error.__context__)


def _last_own_line(error: BaseException) -> str:
    """Returns the innermost line of the traceback that is not in a library."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, _LIBRARIES))
    ]
    return f"{own[-1].filename}, line {own[-1].lineno},"
