"""Loads batches ahead of their consumer, in parallel and within a budget of memory."""

import collections
import functools
import math
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

from tftrain.loading import patience
from tftrain.loading.batches import Run
from tftrain.loading.buffers import Buffer
from tftrain.loading.layout import Layout, LoadedBatch, Place, total_bytes
from tftrain.loading.loaders import Loaders
from tftrain.task import Arrays

# Results come in order, so with one part each, a loader that is done would stand idle behind a
# slow one.
PARTS_PER_LOADER = 3
_BATCHES_PER_DEVICE = 2


class Delivery(NamedTuple):
    """A batch. Its memory is used again once nothing refers to its arrays any more."""

    arrays: Arrays
    sources: list[LoadedBatch]  # What is in each of its parts, without the large arrays.


class _Pending(NamedTuple):
    """A batch that is loading, or that waits to be taken."""

    buffer: Buffer | None
    parts: list[Callable[[], LoadedBatch]]  # Each waits for its part, or loads it.


class Pipeline:
    """An iterator over batches, in order. It starts to load at once, and its owner closes it.

    A loader's exception is raised when its batch's turn comes, so prefetching neither disguises an
    error nor reports it early. For a load that was given up, that is a `patience.StoppedError`.

    Args:
        load: loads a part of a batch, given their numbers and what to run its request with.
            Several threads call it at once.
        numbers: those of the batches.
        layout: how the parts make up a batch.
        loaders: the threads or processes that do the work.

    Attributes:
        layout: as given.
    """

    def __init__(
        self,
        load: Callable[[int, int, Run], LoadedBatch],
        numbers: Iterable[int],
        layout: Layout,
        loaders: Loaders,
    ) -> None:
        self.layout = layout
        self._load = load
        self._numbers = iter(numbers)
        self._loaders = loaders
        self._batch_bytes = layout.batch_bytes
        self._pending: collections.deque[_Pending] = collections.deque()
        self._free_buffers: collections.deque[Buffer] = collections.deque()
        # These threads only wait for a loader, and stop doing so when the pipeline is closed.
        self._threads = ThreadPoolExecutor(loaders.count, "pipeline")
        self._lock = threading.Lock()  # Lets one thread close while another takes a batch.
        self._is_closed = False
        self._load_ahead()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Delivery:
        with self._lock:
            if self._is_closed:
                raise patience.StoppedError
            if not self._pending:
                raise StopIteration
            pending = self._pending.popleft()
        try:
            parts = [part() for part in pending.parts]
            arrays = self.layout.join(parts, self._lend(pending.buffer, parts))
            self._batch_bytes = max(self._batch_bytes, total_bytes(arrays))  # Sizes may be open.
        finally:
            self._load_ahead()
        return Delivery(arrays, parts)

    def close(self) -> None:
        """Gives up all loads, and frees the memory of the batches that were not taken."""
        with self._lock:
            self._is_closed = True
            self._pending.clear()
            self._free_buffers.clear()
        self._threads.shutdown()

    def _load_ahead(self) -> None:
        with self._lock:
            while not self._is_closed and self._has_room():
                number = next(self._numbers, None)
                if number is None:
                    return
                self._pending.append(self._start(number))

    def _has_room(self) -> bool:
        """Whether another batch is both useful and within the budget. One always is."""
        loaders = self._loaders
        batches = len(self._pending) + 1
        useful = math.ceil(PARTS_PER_LOADER * loaders.count / self.layout.parts)
        if batches > useful + _BATCHES_PER_DEVICE * loaders.devices:
            return False
        # A loader at work also holds the example that it is about to write.
        at_work = min(loaders.count, batches * self.layout.parts)
        needed = batches * self._batch_bytes + at_work * self.layout.example_bytes
        return batches == 1 or needed <= loaders.prefetch_bytes

    def _start(self, number: int) -> _Pending:
        buffer = None
        if self.layout.large:
            buffer = self._free_buffers.pop() if self._free_buffers else self._loaders.new_buffer()
        load = functools.partial(self._load_part, number, buffer)
        numbers = range(self.layout.parts)
        if not self._loaders.are_needed:
            return _Pending(buffer, [functools.partial(load, part) for part in numbers])
        return _Pending(buffer, [self._threads.submit(load, part).result for part in numbers])

    def _load_part(self, number: int, buffer: Buffer | None, part: int) -> LoadedBatch:
        if self._is_closed:
            raise patience.StoppedError
        place = Place(self.layout, part, buffer) if buffer else None
        with patience.own_loads_until(lambda: self._is_closed):
            return self._load(number, part, functools.partial(self._loaders.run, place=place))

    def _lend(self, buffer: Buffer | None, parts: list[LoadedBatch]) -> Arrays:
        """Returns the arrays in a buffer, which is free again when the last of them is gone."""
        shapes = next((part.placed for part in parts if part.placed), None)
        if not buffer or not shapes:
            return {}
        memory = buffer.view(self.layout.offsets(shapes)[-1])
        weakref.finalize(memory, self._take_back, buffer)
        return self.layout.views(memory, shapes)

    def _take_back(self, buffer: Buffer) -> None:
        """Takes no lock, since it runs wherever the last array is dropped, even under that lock."""
        if not self._is_closed:
            self._free_buffers.append(buffer)
