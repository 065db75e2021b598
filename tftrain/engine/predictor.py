"""Runs a task's `predict` over a split, with every example counted once."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from tftrain.engine.cluster import Cluster
from tftrain.engine.network import Network
from tftrain.engine.sweep import Sweep
from tftrain.errors import InputError, RunError
from tftrain.loading.batches import load_padded
from tftrain.task import Arrays, Split, Task, Tensors


class Predictor:
    def __init__(
        self, task: Task, split: Split, network: Network, cluster: Cluster, config: ConfigDict
    ) -> None:
        self._task = task
        self._network = network
        self._size = size = config.eval.batch_size or config.train.tower_size
        self.sweep = Sweep(
            self._predict,
            lambda number: load_padded(split, config.seed, size, number),
            math.ceil(len(split) / size),
            network,
            cluster,
            config,
        )

    def __call__(
        self, weights: Mapping[str, Any], is_enough: Callable[[list[Arrays]], object]
    ) -> tuple[list[Arrays], dict[int, str]]:
        """Returns this worker's batches, and why any index was unreadable.

        `is_enough` sees the batches so far after each one, and may end the pass.
        """
        parts: list[Arrays] = []
        unreadable: dict[int, str] = {}
        for source, outputs in self.sweep(weights):
            unreadable |= source.unreadable
            if source.indices:
                real = {name: value[: len(source.indices)] for name, value in outputs.items()}
                parts.append(real | {"index": np.array(source.indices)})
            if is_enough(parts):
                break
        return parts, unreadable

    def close(self) -> None:
        self.sweep.close()

    def _predict(self, weights: Tensors, batch: Tensors) -> Tensors:
        with self._network.scope(weights):
            predictions = self._task.predict(self._network.model, dict(batch))
        for name, value in predictions.items():
            if not value.shape[:1].is_compatible_with([self._size]):
                raise InputError(
                    f"Task.predict gave {name!r} the shape {value.shape}. It needs one row for "
                    f"each of the batch's {self._size} examples."
                )
        return predictions


def in_order(parts: list[Arrays]) -> Arrays:
    if not parts:
        raise RunError("No example can be read any more. Is the data still there?")
    parts.sort(key=lambda part: part["index"][0])
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
