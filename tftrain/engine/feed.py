"""Brings each replica its towers, step after step."""

import dataclasses
import time
from typing import Any

import numpy as np
import tensorflow as tf

from tftrain.data.loaders import Loaded, TowerLoader
from tftrain.data.pipeline import Pipeline
from tftrain.data.samplers import Stream, generator
from tftrain.engine.cluster import Cluster
from tftrain.engine.tower import SEEDS


@dataclasses.dataclass(frozen=True)
class SeededTowers:
    """Adds to each tower the seeds of the model's random layers, which travel like data."""

    loader: TowerLoader
    seed: int
    random_layers: int

    def __call__(self, step: int, tower: int) -> Loaded:
        loaded = self.loader(step, tower)
        rng = generator(self.seed, Stream.LAYERS, step, tower)
        seeds = rng.integers(2**30, size=(max(self.random_layers, 1), 2), dtype=np.int32)
        return dataclasses.replace(loaded, arrays=loaded.arrays | {SEEDS: seeds})


@dataclasses.dataclass(frozen=True)
class Batch:
    towers: Any  # For `Step`.
    sources: list[Loaded]  # What is in each of this process's towers, without the arrays.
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

        def load(number: int) -> tuple[dict[str, np.ndarray], Loaded]:
            steps, tower = divmod(number, count)
            loaded = towers(first_step + steps, cluster.index * count + tower)
            return loaded.arrays, dataclasses.replace(loaded, arrays={})

        self._pipeline = Pipeline(load, template, threads, towers.loader.open_sizes)

        def per_replica(_: tf.distribute.InputContext) -> tf.data.Dataset:
            stacked = self._pipeline.dataset().batch(count // cluster.devices.count, True)
            # Known to be endless, it spares the workers a vote each step on whether data is left.
            return stacked.repeat().prefetch(2 * cluster.devices.count)

        self._iterator = iter(cluster.strategy.distribute_datasets_from_function(per_replica))
        self.spec = self._iterator.element_spec

    def take(self) -> Batch:
        started = time.perf_counter()
        try:
            towers = next(self._iterator)
        except tf.errors.InvalidArgumentError:
            # With open sizes, a failed loader's blank cannot be stacked with its neighbours.
            self._pipeline.raise_any_error()
            raise
        waited = time.perf_counter() - started
        numbers = range(self._taken, self._taken + self._count)
        self._taken += self._count
        return Batch(towers, [self._pipeline.note(number) for number in numbers], waited)

    def close(self) -> None:
        self._pipeline.close()
