"""Applies a task's `predict` to every example of a split."""

import dataclasses
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.inference.layer_metrics import Calls, recorded
from tftrain.engine.inference.runner import BatchRunner, Results, in_rounds
from tftrain.engine.network import Network
from tftrain.errors import InputError, RunError
from tftrain.loading.batches import SEEDS
from tftrain.loading.layout import LoadedBatch
from tftrain.loading.sequences import EvaluationBatches
from tftrain.sampling import Stream, generator
from tftrain.task import Arrays, Split, Task, Tensors

_PER_BATCH = "batch/"  # Starts the names of a whole batch's values, if the task gets no padding.
_METRIC_CALLS = "_metric_calls"
_LAYER_SEED_LIMIT = 2**30  # A seed generator counts up from its seed, in 32 bits.


@dataclasses.dataclass(frozen=True)
class PredictedBatch:
    """The predictions for one batch, without its padding."""

    rows: Arrays  # With the split's indices as "index". Empty if no example could be read.
    unreadable: dict[int, str]  # Why an index could not be read.
    per_batch: Arrays = dataclasses.field(default_factory=dict)  # The outputs that have no rows.
    metric_calls: Calls = dataclasses.field(default_factory=dict)  # Of the metrics in layers.


class Predictor:
    """Predicts this worker's share of a split, in batches of `eval.batch_size`.

    For a split of features, `head` takes the place of the model.

    Attributes:
        batch_count: the number of this worker's batches.
        loaders: the threads or processes that load them.
    """

    def __init__(
        self,
        task: Task,
        split: Split,
        network: Network,
        cluster: Cluster,
        config: ConfigDict,
        head: Callable[..., Any] | None = None,
    ) -> None:
        self._model = head or network.model
        self._task = task
        self._network = network
        self._cluster = cluster
        self._seed = config.seed
        self._batch_size = config.eval.batch_size or config.train.tower_size
        self._has_batch_values = task._evaluates_unpadded()
        self._is_unpadded = self._has_batch_values or bool(network.metrics)  # They count each row.
        batches = EvaluationBatches(split, config.seed, self._batch_size)
        self._count = batches.count
        self._runner = BatchRunner(self._predict, batches, network, cluster, config, self._inputs)
        self.loaders = self._runner.loaders
        self.batch_count = len(self._runner.numbers)
        # A model that cannot take the short last batch fails now, and not hours from now.
        last_indices = list(range(len(split) % self._batch_size))
        self._runner.check(self._inputs(0, LoadedBatch(self._runner.template, last_indices, {})))

    def batches(self, weights: Mapping[str, Any]) -> Generator[PredictedBatch, None, None]:
        """Yields the predictions of these weights, batch by batch. The caller may stop early."""
        for source, outputs in self._runner(weights):
            if not source.indices:
                yield PredictedBatch({}, source.unreadable)
                continue
            metric_calls = outputs.pop(_METRIC_CALLS)
            per_batch = {name: outputs.pop(name) for name in self._per_batch_names(outputs)}
            rows = {name: value[: len(source.indices)] for name, value in outputs.items()}
            rows["index"] = np.array(source.indices)
            yield PredictedBatch(rows, source.unreadable, per_batch, metric_calls)

    def whole_split(
        self,
        weights: Mapping[str, Any],
        take: Callable[[PredictedBatch], None],
        should_stop: Callable[[], bool],
    ) -> bool:
        """Passes the batches of all workers to `take`, in the order of the split.

        Returns:
            Whether it came to the end, which it does not if `should_stop` holds on any worker.
        """
        return in_rounds(self._cluster, self.batches(weights), self._count, take, should_stop)

    def is_own(self, index: int) -> bool:
        """Whether an example is in one of this worker's batches."""
        return index // self._batch_size in self._runner.numbers

    def needed_weights(self) -> set[str]:
        """Returns the names of the weights that the predictions depend on."""
        return self._runner.needed_weights()

    def close(self) -> None:
        """Stops loading."""
        self._runner.close()

    def _inputs(self, number: int, loaded: LoadedBatch) -> Arrays:
        """Returns a batch's arrays for `_predict`, with the seeds of the model's random layers."""
        arrays = loaded.arrays
        if self._is_unpadded and loaded.indices:
            arrays = {name: array[: len(loaded.indices)] for name, array in arrays.items()}
        rng = generator(self._seed, Stream.EVALUATION_LAYERS, number)
        shape = (max(len(self._network.seeds), 1), 2)  # Draws with no generator use the first.
        return arrays | {SEEDS: rng.integers(_LAYER_SEED_LIMIT, size=shape, dtype=np.int32)}

    def _predict(self, weights: Tensors, inputs: Tensors) -> Results:
        batch = dict(inputs)
        seeds = batch.pop(SEEDS)
        size = next(iter(batch.values())).shape[0]
        network = self._network
        with network.scope(weights, seeds) as scope, recorded(network.metrics, scope) as calls:
            predictions = self._task.predict(self._model, batch)
        per_batch = self._per_batch_names(predictions)
        for name, value in predictions.items():
            if name not in per_batch and not value.shape[:1].is_compatible_with([size]):
                raise InputError(
                    f"Task.predict gave {name!r} the shape {value.shape}. It needs one row for "
                    f"each of the batch's {size} examples."
                )
        return {**predictions, _METRIC_CALLS: calls}

    def _per_batch_names(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self._has_batch_values and name.startswith(_PER_BATCH)]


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
