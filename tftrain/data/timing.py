"""Where a loader's time goes, so that the log can say which stage holds training back."""

import functools
import threading
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")


class _Clock(threading.local):
    reading = 0.0


_clock = _Clock()


def reads_files(function: Callable[P, T]) -> Callable[P, T]:
    """Counts a function's time as reading and decoding."""

    @functools.wraps(function)
    def timed(*args: P.args, **kwargs: P.kwargs) -> T:
        before, started = _clock.reading, time.perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            _clock.reading = before + time.perf_counter() - started  # Nested calls count once.

    return timed


def now() -> np.ndarray:
    """This thread's seconds so far: in all, on a core, and reading."""
    return np.array([time.perf_counter(), time.thread_time(), _clock.reading])
