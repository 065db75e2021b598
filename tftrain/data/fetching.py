"""Asks a store for a loader's next examples while it decodes this one, which hides the latency."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any

from tftrain.data import threads
from tftrain.data.timing import reads_files

_AHEAD = 16  # Requests in flight for each loader.


class _Queue:
    """The examples that one loader is about to read from one split."""

    def __init__(self, owner: object, indices: Iterable[int], read: Callable[[int], Any]) -> None:
        self.owner = owner
        self._waiting = iter(dict.fromkeys(indices))
        self._read = read
        self._started: dict[int, Future[Any]] = {}
        self._start(_AHEAD)

    def take(self, index: int) -> Any:
        future = self._started.pop(index, None)
        if future is None:
            return None
        self._start(1)
        # The loader then reads it again, and so meets the error as it would without this.
        return None if future.exception() else future.result()

    def _start(self, count: int) -> None:
        for index in itertools.islice(self._waiting, count):
            self._started[index] = threads.submit(functools.partial(self._read, index))


class _Loader(threading.local):
    queue: _Queue | None = None


_loader = _Loader()


@contextlib.contextmanager
def ahead(owner: object, indices: Iterable[int], read: Callable[[int], Any]) -> Iterator[None]:
    """Within the block, other threads call `read` on these indices, for this one to `take`."""
    _loader.queue = _Queue(owner, indices, read)
    try:
        yield
    finally:
        _loader.queue = None


@reads_files
def take(owner: object, index: int) -> Any:
    """Returns what was read ahead for this thread, or None if it must read that itself."""
    queue = _loader.queue
    return queue.take(index) if queue and queue.owner is owner else None
