"""How long to wait for data that has gone away, or for a loader that does not return.

The limits hold for the whole process, as do the signals that cut a wait short.
"""

import contextlib
import contextvars
import ctypes
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Self, TypeVar

from ml_collections import ConfigDict

from tftrain.console import host_log
from tftrain.data import threads
from tftrain.errors import OutageError, RunError
from tftrain.loading.buffers import SharedBuffer
from tftrain.task import Split

T = TypeVar("T")

NO_EXAMPLE = -1

_POLL_SECONDS = 0.1
_RETRY_SECONDS = 0.25
# A failure this soon after we gave up belongs to the same outage, and gets no time of its own.
_SAME_OUTAGE_SECONDS = 60
_DEFAULT_SECONDS = 120.0  # That of both keys.


class StoppedError(Exception):
    """A load was given up, because nobody wants it any more."""


class Position(ctypes.Structure):
    """Which example a loader is at. It is a C structure so that two processes can share it."""

    _fields_ = (
        ("index", ctypes.c_int64),
        ("since", ctypes.c_double),  # By `time.monotonic`.
        ("is_abandoned", ctypes.c_bool),
    )

    @classmethod
    def within(cls, buffer: SharedBuffer) -> Self:
        """Returns the position at the start of a buffer."""
        return cls.from_buffer(buffer.view(ctypes.sizeof(cls)).data)

    def move_to(self, index: int) -> None:
        """Notes that the loader starts on an example, or stops it if it has been abandoned."""
        if self.is_abandoned:
            raise StoppedError
        self.since = time.monotonic()
        self.index = index

    def describe(self, split: Split) -> str:
        """Names the example, by its file if the split knows that."""
        index = self.index
        if index == NO_EXAMPLE:
            return "a batch"
        return str(split.file_of(index) or split.name(index))


class _Outage:
    """The wait that all loaders share, so that it is announced once and has one deadline."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._lock = threading.Lock()  # Guards the three below.
        self._waiters = 0
        self._began_at = 0.0
        self._gave_up_at = -math.inf

    def wait_out(self, load: Callable[[], T], error: OutageError) -> T:
        """Tries a load that has failed with `error` again, until it works or the time is up."""
        with self._waiting(error):
            while time.monotonic() - self._began_at < self._seconds:
                time.sleep(_RETRY_SECONDS)
                raise_if_stopped()
                try:
                    return load()
                except OutageError as latest:
                    error = latest
            self._gave_up_at = time.monotonic()
        raise OutageError(
            f"The data has been away for data.outage_seconds ({self._seconds:g}): {error}. "
            "Bring it back, or raise that key to wait longer."
        )

    @contextlib.contextmanager
    def _waiting(self, error: OutageError) -> Iterator[None]:
        with self._lock:
            now = time.monotonic()
            if not self._waiters and now - self._gave_up_at > _SAME_OUTAGE_SECONDS:
                self._began_at = now
                host_log.warning(
                    f"The data has gone away: {error}. Waiting for it for up to "
                    f"data.outage_seconds ({self._seconds:g})."
                )
            self._waiters += 1
        try:
            yield
        finally:
            with self._lock:
                self._waiters -= 1


_outage = _Outage(_DEFAULT_SECONDS)
_stall_seconds = _DEFAULT_SECONDS
_peer_seconds = math.inf
_named_stalls: set[str] = set()
_stop_requests: list[Callable[[], bool]] = []
_is_unwanted: contextvars.ContextVar[Callable[[], bool]] = contextvars.ContextVar(
    "is_unwanted", default=lambda: False
)


def configure(config: ConfigDict, workers: int = 1) -> None:
    """Takes the limits from a config. Only with several workers is a stalled load given up."""
    global _outage, _stall_seconds, _peer_seconds
    _outage = _Outage(config.data.outage_seconds)
    _stall_seconds = config.data.stall_seconds or math.inf
    _peer_seconds = config.cluster.timeout_seconds if workers > 1 else math.inf
    _named_stalls.clear()


@contextlib.contextmanager
def all_loads_until(should_stop: Callable[[], bool]) -> Iterator[None]:
    """Within the block, every thread's waits end in a StoppedError once `should_stop` holds."""
    _stop_requests.append(should_stop)
    try:
        yield
    finally:
        _stop_requests.remove(should_stop)


@contextlib.contextmanager
def own_loads_until(should_stop: Callable[[], bool]) -> Iterator[None]:
    """Within the block, this thread's waits end in a StoppedError once `should_stop` holds."""
    token = _is_unwanted.set(should_stop)
    try:
        yield
    finally:
        _is_unwanted.reset(token)


def through_outages(load: Callable[[], T]) -> T:
    """Calls `load`, and again for as long as it raises an OutageError.

    Raises:
        OutageError: the data was still away after `data.outage_seconds`.
        StoppedError: the wait was cut short.
    """
    try:
        return load()
    except OutageError as error:
        first_error = error
    # Outside the handler, or this error would count as a cause of every later one.
    return _outage.wait_out(load, first_error)


def watch(load: Callable[[], T], split: Split, position: Position) -> T:
    """Calls `load` on another thread, so that this one can name a stall and walk away from it.

    Raises:
        RunError: other workers have waited for one example for too long.
        StoppedError: the wait was cut short.
    """
    position.move_to(NO_EXAMPLE)
    result = threads.submit(load)
    try:
        while not futures.wait([result], _POLL_SECONDS).done:
            check_on(split, position)
    finally:
        position.is_abandoned = not result.done()
    return result.result()


def raise_if_stopped() -> None:
    """Raises a StoppedError if nobody wants this thread's load any more."""
    if any(should_stop() for should_stop in (_is_unwanted.get(), *_stop_requests)):
        raise StoppedError


def check_on(split: Split, position: Position) -> None:
    """Names a loader that has stalled, and raises as `watch` does if the wait is to end."""
    raise_if_stopped()
    seconds = time.monotonic() - position.since
    if seconds < _stall_seconds:
        return
    name = position.describe(split)
    if name not in _named_stalls:
        _named_stalls.add(name)
        host_log.warning(
            f"Loading {name} has taken more than data.stall_seconds ({_stall_seconds:g}). "
            "Check the file and its disk."
        )
    if seconds > _stall_seconds + _peer_seconds:
        raise RunError(
            f"Loading {name} has kept the other workers waiting for data.stall_seconds "
            f"({_stall_seconds:g}) and cluster.timeout_seconds ({_peer_seconds:g}). "
            "Check the file and its disk, or raise one of these keys."
        )
