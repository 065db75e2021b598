"""Scores the weights of a checkpoint or of a file, with every example counted once."""

import contextlib
import copy
import dataclasses
import warnings
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from ml_collections import ConfigDict

from tftrain.config import with_values
from tftrain.config.loading import with_one_loader
from tftrain.config.task_spec import spec_of
from tftrain.console import log
from tftrain.data.faults import are_too_many_to_score
from tftrain.engine import eager
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.distribute.devices import claim_devices
from tftrain.engine.inference.features import FeatureSplit
from tftrain.engine.inference.frozen import find_frozen_backbone
from tftrain.engine.inference.layer_metrics import LayerMetrics
from tftrain.engine.inference.precise_bn import PreciseBatchNorm
from tftrain.engine.inference.predictor import PredictedBatch, Predictor
from tftrain.engine.inference.report import write_report
from tftrain.engine.inference.scoring import Scoring
from tftrain.engine.kernels import choose_kernels
from tftrain.engine.network import Network
from tftrain.engine.refusals import check_model
from tftrain.errors import InputError, OutageError, UnreadableError, abbreviate, suggestion
from tftrain.loading import patience
from tftrain.metrics.analysis import Analysis
from tftrain.rundir.checkpoint import MODEL, PRECISE, Checkpoint
from tftrain.rundir.evaluation_files import EvaluationFiles
from tftrain.rundir.ranking import SCORE, Ranking
from tftrain.rundir.records import Record
from tftrain.sampling import Stream, generator
from tftrain.task import Arrays, Split, Task, open_split
from tftrain.weights.sources import load_weights

_MAX_NAMED_UNREADABLE = 100  # In one record.
_MAX_NAMED_METRICS = 20  # In an error message.
_MAX_PASSES = 3


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """All that scoring one checkpoint gives."""

    record: Record
    predictions: Arrays  # Empty unless they were asked for, or the task's scorer held them.
    checkpoint: Checkpoint  # As it was scored, so with its precise statistics.
    pictures: Arrays
    analysis: Analysis | None = None  # Like the pictures, it is for TensorBoard.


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
        self.split = open_split(task, "eval") if split is None else split
        self._features: FeatureSplit | None = None
        backbone, _ = find_frozen_backbone(task, network)
        if backbone:
            features = FeatureSplit(self.split, backbone, network, cluster, config, training=False)
            reading = with_one_loader(config)
            self._predictor = Predictor(task, features, network, cluster, reading, backbone.head)
            self._features = features
        else:
            self._predictor = Predictor(task, self.split, network, cluster, config)
        self.loaders = self._predictor.loaders
        self._layer_metrics = LayerMetrics(network.metrics, is_eager=eager.is_wanted(config))
        self._precise_bn: PreciseBatchNorm | None = None
        if network.live_batch_norms and _wants_precise_bn(task, config):
            self._precise_bn = PreciseBatchNorm(task, network, cluster, config)

    def __call__(self, checkpoint: Checkpoint, *, keep_rows: bool = False) -> Evaluation:
        """Scores a checkpoint. `keep_rows` holds the predictions, for `write_files`."""
        evaluation = self.unless_stopped(checkpoint, lambda: False, keep_rows=keep_rows)
        assert evaluation
        return evaluation

    def unless_stopped(
        self, checkpoint: Checkpoint, should_stop: Callable[[], bool], *, keep_rows: bool = False
    ) -> Evaluation | None:
        """Scores a checkpoint, or returns None if `should_stop` comes to hold on any worker.

        It is asked after each batch, and once it holds it must go on holding.
        """
        if self._precise_bn:
            statistics = self._precise_bn(self._network.weights_of(checkpoint), should_stop)
            precise = {PRECISE + name: value for name, value in statistics.items()}
            checkpoint = dataclasses.replace(checkpoint, values={**checkpoint.values, **precise})
        scoring = self._score_without_gaps(checkpoint, should_stop, keep_rows=keep_rows)
        if scoring is None:
            return None
        self._review_unreadable(checkpoint.step, scoring.unreadable)
        record = self._make_record(checkpoint, scoring)
        if not self._config.eval.pictures or not self._cluster.is_chief:
            return Evaluation(record, scoring.predictions(), checkpoint, pictures={})
        pictures = _draw(scoring)
        return Evaluation(record, scoring.predictions(), checkpoint, pictures, scoring.analysis())

    def check_files(self, files: EvaluationFiles) -> None:
        """Refuses now what `write_files` could not write."""
        if files.report and (obstacle := self._task._report_obstacle()):
            raise InputError(f"This evaluation has no --report. {obstacle}")

    def write_files(self, evaluation: Evaluation, files: EvaluationFiles) -> None:
        """Writes the prediction for each example and the report, whichever are wanted.

        If the evaluation did not keep its rows, this takes another pass.
        """
        rows = evaluation.predictions or self(evaluation.checkpoint, keep_rows=True).predictions
        if files.predictions:
            with files.predictions.writing() as draft:
                self._task.write_predictions(rows, self.split, draft)
            log.info(f"The predictions are in {files.predictions.path}")
        if files.report:
            write_report(self._task._analyze(rows, self.split), files.report)

    def misfit(self, checkpoint: Checkpoint) -> str:
        """Says why a checkpoint is not of this model, or nothing if it is."""
        try:
            self._network.weights_of(checkpoint)
        except InputError as error:
            return str(error)
        return ""

    def needed_weights(self) -> set[str]:
        """Returns the names of the weights that a score depends on."""
        frozen = self._features.backbone.weight_names if self._features else ()
        return self._predictor.needed_weights().union(frozen)

    def check_metric(self) -> None:
        """Finds a wrong scorer or a mistyped `eval.metric` now, and not hours from now."""
        scoring = Scoring(self._task, self.split, self._layer_metrics)
        if self._config.eval.metric == SCORE:
            return
        batch = self._first_batch()
        if not batch or self._metrics_of_one(batch):
            return
        # The score may need every index, as a query needs its gallery. Only the metrics' names
        # matter, so the batch is repeated to stand for the whole split.
        for repetition in _repeated(batch, len(self.split)):
            scoring.add(repetition)
        self._metrics(scoring)

    def describe_metric(self) -> str:
        """Returns the plan's line on what picks best/, such as "Best: the highest top1".

        Only a user's scorer knows the name of its first metric. So if that name decides the
        direction, this scores one batch with the initial weights.
        """
        ranking = Ranking(self._config.eval.metric, self._config.eval.mode)
        if ranking.metric != SCORE or ranking.mode != "auto":
            return ranking.describe([])
        headline = spec_of(self._config.task).headline
        if headline:
            return f"Best: the highest {headline}"
        batch = self._first_batch()
        metrics = self._metrics_of_one(batch) if batch else {}
        if not metrics:
            return (
                "Best: by the task's first metric, the lowest if it is named as a loss or an "
                "error, and otherwise the highest. To be sure, set eval.mode."
            )
        return ranking.describe([metrics])

    def close(self) -> None:
        """Stops loading."""
        self._predictor.close()
        if self._features:
            self._features.close()
        if self._precise_bn:
            self._precise_bn.close()

    def _first_batch(self) -> PredictedBatch | None:
        """Predicts this worker's first readable batch, if it has one, with the initial weights."""
        batches = self._predictor.batches(self._network.initial_weights())
        return next((batch for batch in batches if batch.rows), None)

    def _metrics_of_one(self, batch: PredictedBatch) -> dict[str, float]:
        """Returns the metrics of a single batch, or none if that fails."""
        scoring = Scoring(self._task, self.split, self._layer_metrics)
        try:
            with warnings.catch_warnings(action="ignore"):
                scoring.add(copy.deepcopy(batch))  # A scorer may write to the arrays.
                return self._metrics(scoring)
        except Exception:  # A user's score may need more than a batch, as an AUC needs two classes.
            return {}

    def _score_without_gaps(
        self, checkpoint: Checkpoint, should_stop: Callable[[], bool], *, keep_rows: bool
    ) -> Scoring | None:
        """Scores the split, and again if it lacks an example that was only away for a while."""
        weights = self._network.weights_of(checkpoint)
        for _ in range(_MAX_PASSES):
            if self._features and not self._features.fill(weights, should_stop):
                return None
            scoring = Scoring(self._task, self.split, self._layer_metrics, keep_rows=keep_rows)
            if not self._predictor.whole_split(weights, scoring.add, should_stop):
                return None
            returned = self._readable_now(scoring.unreadable)
            if not returned:
                return scoring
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

    def _make_record(self, checkpoint: Checkpoint, scoring: Scoring) -> Record:
        metrics = self._metrics(scoring)
        unreadable = list(scoring.unreadable)
        # A task may count the examples itself, if they are not its rows.
        examples = int(metrics.pop("examples", scoring.examples))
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

    def _metrics(self, scoring: Scoring) -> dict[str, float]:
        """Returns the task's metrics, led by "score", which repeats the first of them."""
        metrics = scoring.metrics()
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


def score_weights(task: Task, source: str, devices: str, files: EvaluationFiles) -> Record:
    """Scores weights that belong to no run, and returns the record.

    Args:
        task: gives the model and the data.
        source: the weights, as `init.weights` names them.
        devices: as `--devices` names them.
        files: those to write besides.
    """
    settled = task._keys_from_data() | task._keys_from_weights(source, stored=None)
    if task.config.bn.precise_batches is None:
        settled["bn.precise_batches"] = 0  # The file's statistics stand.
    config = with_values(task.config, settled)
    task.config = config
    patience.configure(config)
    choose_kernels(config)
    cluster = Cluster(claim_devices(devices))
    network = Network(task, config)
    check_model(network.model)
    from_source = load_weights(source, network.model, config)
    log.info(f"Weights from {source}:\n{from_source.summary()}")
    weights = network.initial_weights()
    for name, value in from_source.loaded.items():
        weights[name] = np.asarray(value, weights[name].dtype)

    with contextlib.closing(Evaluator(task, network, cluster, config)) as evaluator:
        evaluator.check_files(files)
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
        evaluation = evaluator(Checkpoint(step=0, values=values), keep_rows=bool(files))
        if files:
            evaluator.write_files(evaluation, files)
    return evaluation.record


def _draw(scoring: Scoring) -> Arrays:
    try:
        return scoring.pictures()
    except (UnreadableError, OSError) as error:  # The data went after the last prediction.
        log.warning("This evaluation has no pictures: %s", error)
        return {}


def _repeated(batch: PredictedBatch, count: int) -> Iterator[PredictedBatch]:
    """Yields copies of a batch whose indices run from 0 to `count`."""
    size = len(batch.rows["index"])
    for start in range(0, count, size):
        indices = np.arange(start, min(start + size, count))
        rows = {name: column[indices - start] for name, column in batch.rows.items()}
        yield dataclasses.replace(batch, rows=rows | {"index": indices})


def _wants_precise_bn(task: Task, config: ConfigDict) -> bool:
    if config.bn.precise_batches is None:
        return task._precise_bn_by_default()
    return config.bn.precise_batches > 0
