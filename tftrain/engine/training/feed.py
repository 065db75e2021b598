"""Brings each replica its towers, step after step."""

import collections
import dataclasses
import time

from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.distribute.transfer import Copier
from tftrain.errors import RunError
from tftrain.loading.batches import SeededTowers
from tftrain.loading.layout import LoadedBatch
from tftrain.loading.loaders import Loaders
from tftrain.loading.patience import StoppedError
from tftrain.loading.sequences import training_pipeline
from tftrain.loading.tensors import host_tensors, towers_spec
from tftrain.task import Arrays, Tensors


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
        loaders: Loaders,
        steps_per_call: int = 1,
    ) -> None:
        self._devices = cluster.device_names
        towers_per_worker = towers.loader.towers // cluster.size
        first_tower = cluster.index * towers_per_worker
        own_towers = range(first_tower, first_tower + towers_per_worker)
        self._sources: collections.deque[list[LoadedBatch]] = collections.deque()  # Per step.
        self._reserved: collections.deque[Batch] = collections.deque()
        self._has_ended = False
        self.failure: RunError | None = None

        self._pipeline = training_pipeline(towers, template, loaders, first_step, own_towers)
        self.spec = [towers_spec(self._pipeline.layout)] * len(self._devices)
        self._copier = None
        if cluster.devices.has_own_memory:
            ahead = steps_per_call + 1  # A copy can wait a whole step for its turn.
            self._copier = Copier(self._next_on_host, self._devices, self.spec, ahead)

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
            self._copier.close()

    def _next_batch(self) -> Batch:
        started = time.perf_counter()
        towers = self._copier() if self._copier else self._next_on_host()
        seconds_waited = time.perf_counter() - started
        return Batch(towers, self._sources.popleft(), seconds_waited)

    def _next_on_host(self) -> list[Tensors]:
        deliveries = [next(self._pipeline) for _ in self._devices]
        self._sources.append([source for delivery in deliveries for source in delivery.sources])
        return [host_tensors(delivery.arrays) for delivery in deliveries]
