"""Scores the weights of a checkpoint or of a file, with every example counted once."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterable

import numpy as np
from ml_collections import ConfigDict

from tftrain.config import with_values
from tftrain.config.task_spec import spec_of
from tftrain.console import log
from tftrain.data.faults import are_too_many_to_score
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.distribute.devices import claim_devices
from tftrain.engine.inference.precise_bn import PreciseBatchNorm
from tftrain.engine.inference.predictor import PredictedBatch, Predictor
from tftrain.engine.kernels import choose_kernels
from tftrain.engine.network import Network
from tftrain.errors import InputError, OutageError, UnreadableError, abbreviate, suggestion
from tftrain.loading import patience
from tftrain.rundir.checkpoint import MODEL, PRECISE, Checkpoint
from tftrain.rundir.destination import Destination
from tftrain.rundir.ranking import SCORE, Ranking
from tftrain.rundir.records import Record
from tftrain.sampling import Stream, generator
from tftrain.task import Arrays, Split, Task
from tftrain.weights.sources import load_weights

_MAX_NAMED_UNREADABLE = 100  # In one record.
_MAX_NAMED_METRICS = 20  # In an error message.
_MAX_PASSES = 3


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """All that scoring one checkpoint gives."""

    record: Record
    predictions: Arrays
    checkpoint: Checkpoint  # As it was scored, so with its precise statistics.
    pictures: Arrays


class Evaluator:
    """Scores checkpoints on a task's evaluation split. In a cluster, every worker takes part.

    The trainer and the daemon both score through this, so they give the same numbers.

    Attributes:
        split: the evaluation examples. The task opens them, unless the caller has.
        loaders: the threads or processes that load them.
    """

    def __init__(
        self,
        task: Task,
        network: Network,
        cluster: Cluster,
        config: ConfigDict,
        split: Split | None = None,
    ) -> None:
        self._task = task
        self._network = network
        self._cluster = cluster
        self._config = config
        self.split = task.open_split("eval") if split is None else split
        self._predictor = Predictor(task, self.split, network, cluster, config)
        self.loaders = self._predictor.loaders
        self._precise_bn: PreciseBatchNorm | None = None
        if network.live_batch_norms and _wants_precise_bn(task, config):
            self._precise_bn = PreciseBatchNorm(task, network, cluster, config)

    def __call__(self, checkpoint: Checkpoint) -> Evaluation:
        """Scores a checkpoint."""
        evaluation = self.unless_stopped(checkpoint, should_stop=lambda: False)
        assert evaluation
        return evaluation

    def unless_stopped(
        self, checkpoint: Checkpoint, should_stop: Callable[[], bool]
    ) -> Evaluation | None:
        """Scores a checkpoint, or returns None if `should_stop` comes to hold on any worker.

        It is asked after each batch, and once it holds it must go on holding.
        """
        if self._precise_bn:
            statistics = self._precise_bn(self._network.weights_of(checkpoint), should_stop)
            precise = {PRECISE + name: value for name, value in statistics.items()}
            checkpoint = dataclasses.replace(checkpoint, values={**checkpoint.values, **precise})
        predicted = self._predict_without_gaps(checkpoint, should_stop)
        if predicted is None:
            return None
        self._review_unreadable(checkpoint.step, predicted.unreadable)
        record = self._make_record(checkpoint, predicted.rows, list(predicted.unreadable))
        return Evaluation(record, predicted.rows, checkpoint, self._draw(predicted.rows))

    def write_predictions(self, evaluation: Evaluation, destination: Destination) -> None:
        """Has the task write its prediction for each example into a folder."""
        with destination.writing() as draft:
            self._task.write_predictions(evaluation.predictions, self.split, draft)
        log.info(f"The predictions are in {destination.path}")

    def misfit(self, checkpoint: Checkpoint) -> str:
        """Says why a checkpoint is not of this model, or nothing if it is."""
        try:
            self._network.weights_of(checkpoint)
        except InputError as error:
            return str(error)
        return ""

    def needed_weights(self) -> set[str]:
        """Returns the names of the weights that a score depends on."""
        return self._predictor.needed_weights()

    def check_metric(self) -> None:
        """Finds a mistyped `eval.metric` now, and not at the first evaluation, hours from now."""
        if self._config.eval.metric == SCORE:
            return
        rows = self._first_rows()
        if not rows:
            return
        # Only the metrics' names matter, so one batch is repeated to stand for the whole split.
        indices = np.arange(len(self.split))
        repeated = {name: column[indices % len(column)] for name, column in rows.items()}
        self._score(repeated | {"index": indices})

    def describe_metric(self) -> str:
        """Returns the plan's line on what picks best/, such as "Best: the highest top1".

        Only a user's `score` knows the name of its first metric. So if that name decides the
        direction, this scores one batch with the initial weights.
        """
        ranking = Ranking(self._config.eval.metric, self._config.eval.mode)
        if ranking.metric != SCORE or ranking.mode != "auto":
            return ranking.describe([])
        headline = spec_of(self._config.task).headline
        if headline:
            return f"Best: the highest {headline}"
        rows = self._first_rows()
        try:
            with warnings.catch_warnings(action="ignore"):
                metrics = self._score(rows)
        except Exception:  # A user's score may need more than a batch, as an AUC needs two classes.
            return (
                "Best: by the task's first metric, the lowest if it is named as a loss or an "
                "error, and otherwise the highest. To be sure, set eval.mode."
            )
        return ranking.describe([metrics])

    def close(self) -> None:
        """Stops loading."""
        self._predictor.close()
        if self._precise_bn:
            self._precise_bn.close()

    def _first_rows(self) -> Arrays:
        """Predicts this worker's first readable batch, if it has one, with the initial weights."""
        batches = self._predictor.batches(self._network.initial_weights())
        return next((batch.rows for batch in batches if batch.rows), {})

    def _predict_without_gaps(
        self, checkpoint: Checkpoint, should_stop: Callable[[], bool]
    ) -> PredictedBatch | None:
        """Predicts the split, and again if it lacks an example that was only away for a while."""
        weights = self._network.weights_of(checkpoint)
        for _ in range(_MAX_PASSES):
            predicted = self._predictor.whole_split(weights, should_stop)
            if predicted is None:
                return None
            returned = self._readable_now(predicted.unreadable)
            if not returned:
                return predicted
            del predicted  # The next pass needs the memory.
            log.warning(f"{returned} could not be read, but now can. Evaluating again.")
        raise OutageError(
            f"Step {checkpoint.step} was not scored: in each of {_MAX_PASSES} passes, examples "
            "came and went. Check the disk, then run the same command again."
        )

    def _readable_now(self, unreadable: Iterable[int]) -> str:
        """Names one of these examples that loads after all, if any worker has one."""
        own_indices = (index for index in unreadable if self._predictor.is_own(index))
        name = next((self.split.name(index) for index in own_indices if self._loads(index)), "")
        return max(self._cluster.gather(name))

    def _loads(self, index: int) -> bool:
        try:
            self.split.load(index, generator(self._config.seed, Stream.EVALUATE, index))
        except (UnreadableError, OSError):
            return False
        return True

    def _review_unreadable(self, step: int, unreadable: dict[int, str]) -> None:
        """Names the examples that are left out, or refuses a score of too small a part."""
        total = len(self.split)
        share = self._config.data.max_unreadable
        if are_too_many_to_score(len(unreadable), total, share):
            first_reason = next(iter(unreadable.values()))
            raise InputError(
                f"Step {step} was not scored: {len(unreadable)} of {total} eval examples cannot be "
                f"read, and data.max_unreadable is {share:g}. Restore the files, or raise that "
                f"share to score the rest. The first: {first_reason}"
            )
        for reason in unreadable.values():
            log.warning("Left out of the evaluation: %s", reason)

    def _draw(self, predictions: Arrays) -> Arrays:
        if not self._config.eval.pictures or not self._cluster.is_chief:
            return {}
        try:
            return self._task.draw(predictions, self.split)
        except (UnreadableError, OSError) as error:  # The data went after the last prediction.
            log.warning("This evaluation has no pictures: %s", error)
            return {}

    def _make_record(
        self, checkpoint: Checkpoint, predictions: Arrays, unreadable: list[int]
    ) -> Record:
        metrics = self._score(predictions)
        # A task may count the examples itself, if they are not its rows.
        examples = int(metrics.pop("examples", len(predictions["index"])))
        record = {
            "step": checkpoint.step,
            "epoch": checkpoint.meta.get("epoch"),
            "examples": examples,
            **metrics,
            "unreadable": len(unreadable),
        }
        if unreadable:
            named = unreadable[:_MAX_NAMED_UNREADABLE]
            record["unreadable_examples"] = [self.split.name(index) for index in named]
        return record

    def _score(self, predictions: Arrays) -> dict[str, float]:
        """Returns the task's metrics, led by "score", which repeats the first of them."""
        reported = self._task.score(predictions, self.split)
        metrics = {name: float(value) for name, value in reported.items()}
        if not metrics:
            raise InputError("Task.score must return at least one named metric.")
        headline = next(iter(metrics.values()))
        metrics = {SCORE: headline} | metrics
        wanted = self._config.eval.metric
        if wanted not in metrics:
            raise InputError(
                f"eval.metric is {wanted!r}, which the task does not report."
                f"{suggestion(wanted, metrics)} "
                f"It reports {abbreviate(metrics, _MAX_NAMED_METRICS)}."
            )
        return metrics


def score_weights(task: Task, source: str, devices: str, predictions: Destination | None) -> Record:
    """Scores weights that belong to no run, and returns the record.

    Args:
        task: gives the model and the data.
        source: the weights, as `init.weights` names them.
        devices: as `--devices` names them.
        predictions: a folder for the prediction on each example, if that is wanted.
    """
    settled = task._keys_from_data()
    if task.config.bn.precise_batches is None:
        settled["bn.precise_batches"] = 0  # The file's statistics stand.
    config = with_values(task.config, settled)
    task.config = config
    patience.configure(config)
    choose_kernels(config)
    cluster = Cluster(claim_devices(devices))
    network = Network(task, config)
    from_source = load_weights(source, network.model, config)
    log.info(f"Weights from {source}:\n{from_source.summary()}")
    weights = network.initial_weights()
    for name, value in from_source.loaded.items():
        weights[name] = np.asarray(value, weights[name].dtype)

    with contextlib.closing(Evaluator(task, network, cluster, config)) as evaluator:
        # A head that only training uses may be missing. A score from random weights would mislead.
        needed = evaluator.needed_weights() - network.constants
        missing = [name for name in weights if name in needed and name not in from_source.loaded]
        if missing:
            raise InputError(
                f"{source} has nothing that fits {abbreviate(missing)}, so a score would be of "
                "random weights. Check the model.* keys; for a head of other classes, set "
                "data.classes."
            )
        values = {MODEL + name: value for name, value in weights.items()}
        evaluation = evaluator(Checkpoint(step=0, values=values))
        if predictions:
            evaluator.write_predictions(evaluation, predictions)
    return evaluation.record


def _wants_precise_bn(task: Task, config: ConfigDict) -> bool:
    if config.bn.precise_batches is None:
        return task._precise_bn_by_default()
    return config.bn.precise_batches > 0
