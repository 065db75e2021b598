"""Brings each replica its towers, step after step."""

import dataclasses
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from tftrain.engine.distribute.cluster import Cluster
from tftrain.loading.batches import LoadedBatch, SeededTowers
from tftrain.loading.pipeline import Pipeline
from tftrain.task import Tensors


@dataclasses.dataclass(frozen=True)
class Batch:
    towers: list[Tensors]  # For `Step`.
    sources: list[LoadedBatch]  # What is in each of this process's towers, without the arrays.
    waited: float  # Seconds.


class Feed:
    """Loads only this worker's towers, from `first_step` on."""

    def __init__(
        self,
        cluster: Cluster,
        towers: SeededTowers,
        template: dict[str, np.ndarray],
        first_step: int,
        threads: int,
    ) -> None:
        self._count = count = towers.loader.towers // cluster.size
        self._taken = 0

        def load(number: int) -> tuple[dict[str, np.ndarray], LoadedBatch]:
            steps, tower = divmod(number, count)
            loaded = towers(first_step + steps, cluster.index * count + tower)
            return loaded.arrays, dataclasses.replace(loaded, arrays={})

        self._pipeline = Pipeline(load, template, threads, towers.loader.open_sizes)
        self._devices = cluster.devices.names
        stacked = self._pipeline.dataset().batch(count // len(self._devices), drop_remainder=True)
        # Not a distributed iterator: its per-device stages run an autotuner that cannot be turned
        # off, and under load that can hold up the exit after SIGTERM for as long as a minute.
        self._iterator = iter(stacked.prefetch(2 * len(self._devices)))
        self.spec = [stacked.element_spec] * len(self._devices)
        # So a thread of ours copies the next batch to the devices while they work on this one.
        self._copier = ThreadPoolExecutor(1) if cluster.devices.has_own_memory else None
        self._ahead = self._copier.submit(self._next_on_devices) if self._copier else None

    def take(self) -> Batch:
        started = time.perf_counter()
        try:
            towers = self._ahead.result() if self._ahead else self._next()
        except tf.errors.InvalidArgumentError:
            # With open sizes, a failed loader's blank cannot be stacked with its neighbours.
            self._pipeline.raise_any_error()
            raise
        waited = time.perf_counter() - started
        self._ahead = self._copier.submit(self._next_on_devices) if self._copier else None
        numbers = range(self._taken, self._taken + self._count)
        self._taken += self._count
        return Batch(towers, [self._pipeline.note(number) for number in numbers], waited)

    def close(self) -> None:
        self._pipeline.close()
        if self._copier:
            self._copier.shutdown()

    def _next(self) -> list[Tensors]:
        return [next(self._iterator) for _ in self._devices]

    def _next_on_devices(self) -> list[Tensors]:
        placed = []
        for device, towers in zip(self._devices, self._next(), strict=True):
            with tf.device(device):
                placed.append({name: tf.identity(x) for name, x in towers.items()})
        return placed
