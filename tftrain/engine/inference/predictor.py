"""Applies a task's `predict` to every example of a split."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.inference.runner import BatchRunner
from tftrain.engine.network import Network
from tftrain.errors import InputError, RunError
from tftrain.loading.batches import load_padded
from tftrain.task import Arrays, Split, Task, Tensors


@dataclasses.dataclass(frozen=True)
class PredictedBatch:
    """The predictions for one batch, without its padding."""

    rows: Arrays  # With the split's indices as "index". Empty if no example could be read.
    unreadable: dict[int, str]  # Why an index could not be read.


class Predictor:
    """Predicts this worker's share of a split, in batches of `eval.batch_size`.

    Attributes:
        batch_count: the number of this worker's batches.
    """

    def __init__(
        self, task: Task, split: Split, network: Network, cluster: Cluster, config: ConfigDict
    ) -> None:
        self._task = task
        self._network = network
        self._batch_size = config.eval.batch_size or config.train.tower_size
        load = functools.partial(load_padded, split, config.seed, self._batch_size)
        count = math.ceil(len(split) / self._batch_size)
        self._runner = BatchRunner(self._predict, load, count, network, cluster, config)
        self.batch_count = len(self._runner.numbers)

    def batches(self, weights: Mapping[str, Any]) -> Iterator[PredictedBatch]:
        """Yields the predictions of these weights, batch by batch. The caller may stop early."""
        for source, outputs in self._runner(weights):
            rows = {}
            if source.indices:
                rows = {name: value[: len(source.indices)] for name, value in outputs.items()}
                rows["index"] = np.array(source.indices)
            yield PredictedBatch(rows, source.unreadable)

    def needed_weights(self) -> set[str]:
        """Returns the names of the weights that the predictions depend on."""
        return self._runner.needed_weights()

    def close(self) -> None:
        """Stops loading."""
        self._runner.close()

    def _predict(self, weights: Tensors, batch: Tensors) -> Tensors:
        with self._network.scope(weights):
            predictions = self._task.predict(self._network.model, dict(batch))
        for name, value in predictions.items():
            if not value.shape[:1].is_compatible_with([self._batch_size]):
                raise InputError(
                    f"Task.predict gave {name!r} the shape {value.shape}. It needs one row for "
                    f"each of the batch's {self._batch_size} examples."
                )
        return predictions


def merge_rows(batches: Iterable[PredictedBatch]) -> Arrays:
    """Joins the rows of batches that came in any order, in the order of the split."""
    pieces = [batch.rows for batch in batches if batch.rows]
    if not pieces:
        raise RunError("No example can be read any more. Is the data still there?")
    pieces.sort(key=lambda rows: rows["index"][0])
    return {name: np.concatenate([rows[name] for rows in pieces]) for name in pieces[0]}


def merge_unreadable(batches: Iterable[PredictedBatch]) -> dict[int, str]:
    """Returns why each index without a prediction could not be read, in the order of the split."""
    unreadable: dict[int, str] = {}
    for batch in batches:
        unreadable |= batch.unreadable
    return dict(sorted(unreadable.items()))
