"""Estimates batch-norm statistics anew, for the very weights that are about to be scored."""

import collections
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.inference.runner import BatchRunner
from tftrain.engine.network import Network
from tftrain.loading.batches import SEEDS, SeededTowers, TowerLoader
from tftrain.task import Arrays, Task, Tensors


class PreciseBatchNorm:
    """Uses the run's first batches every time, and never touches the training state."""

    def __init__(self, task: Task, network: Network, cluster: Cluster, config: ConfigDict) -> None:
        split, train = task.open_split("train"), config.train
        loader = TowerLoader(split, config.seed, train.batch_size, train.tower_size)
        batches = config.bn.precise_batches or min(200, math.ceil(len(split) / train.batch_size))
        towers = SeededTowers(loader, config.seed, len(network.seeds))

        def statistics(weights: Tensors, batch: Tensors) -> Tensors:
            batch = dict(batch)
            # At momentum 0, a layer's new moving statistics are those of the tower.
            with (
                network.batch_norm(momentum=0.0),
                network.scope(weights, batch.pop(SEEDS)) as scope,
            ):
                task.losses(network.model, batch)
            return network.assigned(scope, weights)

        self._cluster = cluster
        self._layers = list(network.live_batch_norms)
        self._count = batches * loader.towers
        self._sweep = BatchRunner(
            statistics,
            lambda number: towers(*divmod(number, loader.towers)),
            self._count,
            network,
            cluster,
            config,
        )

    def __call__(self, weights: Mapping[str, Any], stop: Callable[[], bool]) -> Arrays:
        """Returns the mean and variance over all towers together. After a stop they are void."""
        sums: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(()))
        for _, tower in self._sweep(weights):
            for path in (path for path in self._layers if f"{path}moving_mean" in tower):
                mean = tower[f"{path}moving_mean"].astype(np.float64)
                moments = np.stack([mean, tower[f"{path}moving_variance"] + mean**2])
                sums[path] = sums[path] + moments
            if stop():
                break
        everyone = self._cluster.gather(dict(sums))
        statistics = {}
        for path in everyone[0]:
            mean, square = np.sum([part[path] for part in everyone if part], 0) / self._count
            statistics[f"{path}moving_mean"] = mean.astype(np.float32)
            statistics[f"{path}moving_variance"] = (square - mean**2).clip(0).astype(np.float32)
        return statistics

    def close(self) -> None:
        self._sweep.close()
