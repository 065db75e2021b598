"""Where a loader's time goes, so that the log can say which stage holds training back."""

from __future__ import annotations

import dataclasses
import functools
import threading
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class LoaderTime:
    """Seconds that loading took. The last two are parts of the first, and may overlap."""

    total: float = 0.0
    on_core: float = 0.0  # Running, and not waiting for a disk or for Python's lock.
    reading: float = 0.0  # Inside functions that are marked with `reads_files`.

    def __add__(self, other: LoaderTime) -> LoaderTime:
        return LoaderTime(
            total=self.total + other.total,
            on_core=self.on_core + other.on_core,
            reading=self.reading + other.reading,
        )

    def __sub__(self, other: LoaderTime) -> LoaderTime:
        return LoaderTime(
            total=self.total - other.total,
            on_core=self.on_core - other.on_core,
            reading=self.reading - other.reading,
        )


class _ReadingClock(threading.local):
    """The seconds that each thread has spent reading files."""

    seconds = 0.0


_reading = _ReadingClock()


def reads_files(function: Callable[P, T]) -> Callable[P, T]:
    """Counts a function's time as reading and decoding."""

    @functools.wraps(function)
    def timed(*args: P.args, **kwargs: P.kwargs) -> T:
        before = _reading.seconds
        started = time.perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            # This overwrites what nested calls have added, so that their time counts once.
            _reading.seconds = before + time.perf_counter() - started

    return timed


def now() -> LoaderTime:
    """Reads this thread's clocks. Only the difference of two readings has a meaning."""
    return LoaderTime(
        total=time.perf_counter(), on_core=time.thread_time(), reading=_reading.seconds
    )
