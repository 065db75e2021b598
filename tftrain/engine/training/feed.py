"""Brings each replica its towers, step after step."""

import collections
import dataclasses
import time
from concurrent.futures import Future, ThreadPoolExecutor

import tensorflow as tf

from tftrain.engine.distribute.cluster import Cluster
from tftrain.errors import RunError
from tftrain.loading.batches import LoadedBatch, SeededTowers
from tftrain.loading.patience import StoppedError
from tftrain.loading.pipeline import Pipeline
from tftrain.task import Arrays, Tensors

_PREFETCHED_STEPS = 2


@dataclasses.dataclass(frozen=True)
class Batch:
    """This worker's share of one step."""

    towers: list[Tensors]  # For each local replica, arrays [its towers, tower size, ...].
    sources: list[LoadedBatch]  # What is in each of this worker's towers, without the arrays.
    seconds_waited: float


class Feed:
    """Loads this worker's towers, and no others, ahead of the steps from `first_step` on.

    Attributes:
        spec: the shapes and types of `Batch.towers`.
        failure: why no more batches can be loaded, such as an outage, or else None.
    """

    def __init__(
        self,
        cluster: Cluster,
        towers: SeededTowers,
        template: Arrays,
        first_step: int,
        threads: int,
    ) -> None:
        self._devices = cluster.devices.names
        towers_per_worker = towers.loader.towers // cluster.size
        towers_per_device = towers_per_worker // len(self._devices)
        first_tower = cluster.index * towers_per_worker
        self._towers_per_worker = towers_per_worker
        self._towers_taken = 0
        self._reserved: collections.deque[Batch] = collections.deque()
        self._has_ended = False
        self.failure: RunError | None = None

        def load(number: int) -> LoadedBatch:
            step_offset, tower_offset = divmod(number, towers_per_worker)
            return towers(first_step + step_offset, first_tower + tower_offset)

        self._pipeline = Pipeline(load, template, threads, towers.loader.open_sizes)
        per_device = self._pipeline.dataset().batch(towers_per_device, drop_remainder=True)
        self.spec = [per_device.element_spec] * len(self._devices)
        # Not a distributed iterator: its per-device stages run an autotuner that cannot be turned
        # off, and under load that can hold up the exit after SIGTERM for as long as a minute.
        self._iterator = iter(per_device.prefetch(_PREFETCHED_STEPS * len(self._devices)))
        # So a thread of ours copies the next batch to the devices while they work on this one.
        self._copier = ThreadPoolExecutor(1) if cluster.devices.has_own_memory else None
        self._next_copy = self._start_copy()

    def reserve(self, count: int) -> int:
        """Waits until the next `count` steps have their batches, and returns how many of them do.

        They are fewer only after a stop request or a `failure`. A loader's other errors are raised.
        """
        while len(self._reserved) < count and not self._has_ended:
            try:
                self._reserved.append(self._next_batch())
            except StoppedError:
                self._has_ended = True
            except RunError as error:
                self._has_ended = True
                self.failure = error
        return min(count, len(self._reserved))

    def take(self) -> Batch:
        """Returns the next step's batch, and waits for it unless it has been reserved."""
        if not self.reserve(1):
            raise self.failure or StoppedError
        return self._reserved.popleft()

    def close(self) -> None:
        """Stops loading, and waits for the threads that are still at work."""
        self._pipeline.close()
        if self._copier:
            self._copier.shutdown()

    def _next_batch(self) -> Batch:
        started = time.perf_counter()
        try:
            towers = self._next_copy.result() if self._next_copy else self._next_on_host()
        except tf.errors.InvalidArgumentError:
            # With open sizes, a failed loader's zeros cannot be stacked with their neighbours.
            self._pipeline.raise_any_error()
            if self._pipeline.has_stopped():
                raise StoppedError from None
            raise
        seconds_waited = time.perf_counter() - started
        self._next_copy = self._start_copy()
        numbers = range(self._towers_taken, self._towers_taken + self._towers_per_worker)
        self._towers_taken = numbers.stop
        sources = [self._pipeline.take_source(number) for number in numbers]
        if any(source.is_void for source in sources):
            raise StoppedError
        return Batch(towers, sources, seconds_waited)

    def _start_copy(self) -> Future[list[Tensors]] | None:
        return self._copier.submit(self._next_on_devices) if self._copier else None

    def _next_on_host(self) -> list[Tensors]:
        return [next(self._iterator) for _ in self._devices]

    def _next_on_devices(self) -> list[Tensors]:
        copies = []
        for device, towers in zip(self._devices, self._next_on_host(), strict=True):
            with tf.device(device):
                copies.append({name: tf.identity(tensor) for name, tensor in towers.items()})
        return copies
