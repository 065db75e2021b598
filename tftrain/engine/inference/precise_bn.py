"""Estimates batch-norm statistics anew, for the very weights that are about to be scored."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.inference.runner import BatchRunner
from tftrain.engine.network import Network
from tftrain.loading.batches import SEEDS, SeededTowers, TowerLoader
from tftrain.loading.sequences import FirstTowers
from tftrain.task import Arrays, Task, Tensors

_MAX_AUTOMATIC_BATCHES = 200  # An automatic `bn.precise_batches` is one epoch, up to this.


class PreciseBatchNorm:
    """Computes the mean and variance of each batch norm's input over many training towers.

    It uses the run's first batches every time, and never touches the training state. All towers
    have one size, so with a mean m and a variance v for each of them:

        mean = average(m)
        variance = average(v + m^2) - mean^2
    """

    def __init__(self, task: Task, network: Network, cluster: Cluster, config: ConfigDict) -> None:
        self._task = task
        self._network = network
        self._cluster = cluster
        split = task.open_split("train")
        batch_size = config.train.batch_size
        loader = TowerLoader(
            split, config.seed, batch_size, config.train.tower_size, config.data.shuffle_block
        )
        towers = SeededTowers(loader, config.seed, len(network.seeds))
        batches_per_epoch = math.ceil(len(split) / batch_size)
        batches = config.bn.precise_batches or min(batches_per_epoch, _MAX_AUTOMATIC_BATCHES)
        first_towers = FirstTowers(towers, config.train.tower_size, steps=batches)
        self._tower_count = first_towers.count
        self._runner = BatchRunner(self._tower_statistics, first_towers, network, cluster, config)

    def __call__(self, weights: Mapping[str, Any], should_stop: Callable[[], bool]) -> Arrays:
        """Returns the moving means and variances by name. After a stop they are void."""
        sums_per_worker = self._cluster.gather(self._sum_moments(weights, should_stop))
        statistics = {}
        for path in sums_per_worker[0]:
            sums = [worker_sums[path] for worker_sums in sums_per_worker if worker_sums]
            mean, mean_square = np.sum(sums, axis=0) / self._tower_count
            variance = (mean_square - mean**2).clip(0)
            statistics[f"{path}moving_mean"] = mean.astype(np.float32)
            statistics[f"{path}moving_variance"] = variance.astype(np.float32)
        return statistics

    def close(self) -> None:
        """Stops loading."""
        self._runner.close()

    def _sum_moments(self, weights: Mapping[str, Any], should_stop: Callable[[], bool]) -> Arrays:
        """Sums m and v + m^2 over this worker's towers. Each layer's sums are [2, channels]."""
        paths = list(self._network.live_batch_norms)
        sums: Arrays = {}
        for _, statistics in self._runner(weights):
            for path in paths:
                if f"{path}moving_mean" not in statistics:
                    continue  # The losses do not run this layer in training mode.
                mean = statistics[f"{path}moving_mean"].astype(np.float64)
                mean_square = statistics[f"{path}moving_variance"] + mean**2
                sums[path] = sums.get(path, 0.0) + np.stack([mean, mean_square])
            if should_stop():
                break
        return sums

    def _tower_statistics(self, weights: Tensors, tower: Tensors) -> Tensors:
        network = self._network
        batch = dict(tower)
        seeds = batch.pop(SEEDS)
        # At momentum 0, a layer's new moving statistics are those of the tower.
        with network.batch_norm(momentum=0.0), network.scope(weights, seeds) as scope:
            self._task.losses(network.model, batch)
        return network.assigned(scope)
