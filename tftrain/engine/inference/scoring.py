"""Feeds one pass over a split to a task's scorer."""

import tensorflow as tf

from tftrain.engine.inference.layer_metrics import LayerMetrics, States
from tftrain.engine.inference.predictor import PredictedBatch
from tftrain.errors import InputError
from tftrain.metrics.analysis import Analysis
from tftrain.task import Arrays, Rows, Scorer, Split, Task, WholeSplitScorer

# A scorer's Keras metrics run here, so that they give the same bits whatever the run's devices.
_HOST = "CPU:0"


class Scoring:
    """A new scorer of a task's, with an account of the batches that it has been given.

    Args:
        task: makes the scorer.
        split: the evaluation examples.
        layer_metrics: those that the model's layers hold.
        keep_rows: whether to hold the predictions even if the scorer does not.

    Attributes:
        examples: the number of rows so far.
        unreadable: why each index without a row could not be read.
    """

    def __init__(
        self, task: Task, split: Split, layer_metrics: LayerMetrics, *, keep_rows: bool = False
    ) -> None:
        with tf.device(_HOST):
            self._scorer = task.start_scoring(split)
        if not isinstance(self._scorer, Scorer):
            raise InputError(
                f"{type(task).__name__}.start_scoring returned {self._scorer!r}. It must return a "
                "new instance of a subclass of tftrain.Scorer."
            )
        self._is_whole = isinstance(self._scorer, WholeSplitScorer)
        self._kept_rows = Rows(len(split)) if keep_rows and not self._is_whole else None
        self._device = None if self._is_whole else _HOST  # `Task.score` may well use a GPU.
        self._layer_metrics = layer_metrics
        self._metric_states: States = {}
        self.examples = 0
        self.unreadable: dict[int, str] = {}

    def add(self, batch: PredictedBatch) -> None:
        """Takes the next batch of the split."""
        self.unreadable |= batch.unreadable
        if not batch.rows:
            return
        self.examples += len(batch.rows["index"])
        if self._kept_rows:
            self._kept_rows.add(batch.rows)  # First, since the scorer may write to the arrays.
        per_batch = {} if self._is_whole else batch.per_batch
        with tf.device(self._device):
            self._scorer.add(batch.rows | per_batch)
        with tf.device(_HOST):
            states = self._layer_metrics.updated(self._metric_states, batch.metric_calls)
        self._metric_states = states

    def metrics(self) -> dict[str, float]:
        """Returns the scorer's result and then those of the layers' metrics, as plain numbers."""
        with tf.device(self._device):
            reported = self._scorer.result()
        if not hasattr(reported, "items") or not len(reported):
            source = "Task.score" if self._is_whole else f"{type(self._scorer).__name__}.result"
            raise InputError(
                f'{source} must return at least one named metric, as in {{"accuracy": 0.9}}.'
            )
        metrics = {name: float(value) for name, value in reported.items()}
        with tf.device(_HOST):
            of_layers = self._layer_metrics.results(self._metric_states)
        return metrics | {name: value for name, value in of_layers.items() if name not in metrics}

    def pictures(self) -> Arrays:
        """Returns the scorer's pictures."""
        with tf.device(self._device):
            return self._scorer.draw()

    def analysis(self) -> Analysis | None:
        """Returns a classifier's results by class and by example."""
        return self._scorer._analysis()

    def predictions(self) -> Arrays:
        """Returns all rows if they were held, and otherwise none."""
        if isinstance(self._scorer, WholeSplitScorer):
            return self._scorer.predictions
        return self._kept_rows.arrays() if self._kept_rows else {}
