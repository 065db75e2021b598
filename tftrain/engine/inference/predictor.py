"""Applies a task's `predict` to every example of a split."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.inference.runner import BatchRunner
from tftrain.engine.network import Network
from tftrain.errors import InputError, RunError
from tftrain.loading.sequences import EvaluationBatches
from tftrain.task import Arrays, Split, Task, Tensors

_GATHERED_ROWS = 256  # Workers exchange this many rows at once, since each exchange copies them.


@dataclasses.dataclass(frozen=True)
class PredictedBatch:
    """The predictions for one batch, without its padding."""

    rows: Arrays  # With the split's indices as "index". Empty if no example could be read.
    unreadable: dict[int, str]  # Why an index could not be read.


class Predictor:
    """Predicts this worker's share of a split, in batches of `eval.batch_size`.

    Attributes:
        batch_count: the number of this worker's batches.
        loaders: the threads or processes that load them.
    """

    def __init__(
        self, task: Task, split: Split, network: Network, cluster: Cluster, config: ConfigDict
    ) -> None:
        self._task = task
        self._network = network
        self._cluster = cluster
        self._batch_size = config.eval.batch_size or config.train.tower_size
        batches = EvaluationBatches(split, config.seed, self._batch_size)
        self._runner = BatchRunner(self._predict, batches, network, cluster, config)
        self.loaders = self._runner.loaders
        self.batch_count = len(self._runner.numbers)

    def batches(self, weights: Mapping[str, Any]) -> Iterator[PredictedBatch]:
        """Yields the predictions of these weights, batch by batch. The caller may stop early."""
        for source, outputs in self._runner(weights):
            rows = {}
            if source.indices:
                rows = {name: value[: len(source.indices)] for name, value in outputs.items()}
                rows["index"] = np.array(source.indices)
            yield PredictedBatch(rows, source.unreadable)

    def whole_split(
        self, weights: Mapping[str, Any], should_stop: Callable[[], bool]
    ) -> PredictedBatch | None:
        """Returns the predictions of all workers, or None if one of them has stopped."""
        share = self._cluster.together(lambda: self._own_share(weights, should_stop))
        if any(self._cluster.gather(should_stop())):
            return None
        return share if self._cluster.size == 1 else self._join_shares(share)

    def is_own(self, index: int) -> bool:
        """Whether an example is in one of this worker's batches."""
        return index // self._batch_size in self._runner.numbers

    def needed_weights(self) -> set[str]:
        """Returns the names of the weights that the predictions depend on."""
        return self._runner.needed_weights()

    def close(self) -> None:
        """Stops loading."""
        self._runner.close()

    def _own_share(
        self, weights: Mapping[str, Any], should_stop: Callable[[], bool]
    ) -> PredictedBatch:
        """Copies each batch into place as it comes, so that no prediction is held twice."""
        columns: Arrays = {}
        unreadable: dict[int, str] = {}
        filled = 0
        for batch in self.batches(weights):
            unreadable |= batch.unreadable
            if batch.rows:
                columns = columns or _empty_like(batch.rows, self.batch_count * self._batch_size)
                count = len(batch.rows["index"])
                _put_rows(columns, np.arange(filled, filled + count), batch.rows)
                filled += count
            if should_stop():
                break
        rows = {name: column[:filled] for name, column in columns.items()}
        return PredictedBatch(rows, unreadable)

    def _join_shares(self, share: PredictedBatch) -> PredictedBatch:
        gather = self._cluster.gather
        indices_per_worker = gather(share.rows.get("index", np.empty(0, int)))
        indices = np.sort(np.concatenate(indices_per_worker))
        columns: Arrays = {}
        for start in range(0, max(map(len, indices_per_worker)), _GATHERED_ROWS):
            part = slice(start, start + _GATHERED_ROWS)
            for rows in gather({name: column[part] for name, column in share.rows.items()}):
                if rows:
                    columns = columns or _empty_like(rows, len(indices))
                    _put_rows(columns, np.searchsorted(indices, rows["index"]), rows)
        return PredictedBatch(
            columns, merge_unreadable(gather(PredictedBatch({}, share.unreadable)))
        )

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


def _empty_like(rows: Arrays, count: int) -> Arrays:
    return {name: np.empty((count, *value.shape[1:]), value.dtype) for name, value in rows.items()}


def _put_rows(columns: Arrays, positions: np.ndarray, rows: Arrays) -> None:
    for name, column in columns.items():
        if rows[name].shape[1:] != column.shape[1:]:  # NumPy might broadcast it.
            raise InputError(
                f"Task.predict gave {name!r} rows of the shape {column.shape[1:]} and of "
                f"{rows[name].shape[1:]}. Pad them to one shape."
            )
        column[positions] = rows[name]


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
