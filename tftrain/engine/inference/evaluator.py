"""Scores a checkpoint, with every example counted once."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from tftrain.config import with_values
from tftrain.console import log
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.distribute.devices import claim_devices
from tftrain.engine.inference.precise_bn import PreciseBatchNorm
from tftrain.engine.inference.runner import Predictor, in_order
from tftrain.engine.network import Network
from tftrain.errors import InputError, abbreviate, suggestion
from tftrain.rundir import files
from tftrain.rundir.checkpoint import MODEL, PRECISE, Checkpoint
from tftrain.rundir.records import Record
from tftrain.task import Arrays, Task
from tftrain.weights.sources import load_weights

_MAX_NAMED = 100  # Unreadable examples named in one record.


@dataclasses.dataclass(frozen=True)
class Evaluation:
    record: Record
    predictions: Arrays
    checkpoint: Checkpoint  # As it was scored, so with its precise statistics.
    pictures: Arrays


class Evaluator:
    """The trainer and the daemon both score through this, so they give the same numbers."""

    def __init__(self, task: Task, network: Network, cluster: Cluster, config: ConfigDict) -> None:
        self._task = task
        self._network = network
        self._cluster = cluster
        self._config = config
        self.split = task.open_split("eval")
        self._predictor = Predictor(task, self.split, network, cluster, config)
        batches = config.bn.precise_batches
        precise = network.live_batch_norms and (
            task._precise_bn_by_default() if batches is None else batches
        )
        self._precise = PreciseBatchNorm(task, network, cluster, config) if precise else None

    def __call__(
        self, checkpoint: Checkpoint, stop: Callable[[], bool] = lambda: False
    ) -> Evaluation | None:
        """Returns None if `stop` asked for it on any worker."""
        if self._precise:
            statistics = self._precise(self._network.weights_of(checkpoint), stop)
            extra = {PRECISE + name: value for name, value in statistics.items()}
            checkpoint = dataclasses.replace(checkpoint, values={**checkpoint.values, **extra})
        parts, unreadable = self._predictor(self._network.weights_of(checkpoint), lambda _: stop())
        everyone = self._cluster.gather((parts, unreadable, stop()))
        if any(stopped for _, _, stopped in everyone):
            return None
        unreadable = dict(sorted(item for _, theirs, _ in everyone for item in theirs.items()))
        for reason in unreadable.values():
            log.warning("Left out of the evaluation: %s", reason)
        predictions = in_order([part for parts, _, _ in everyone for part in parts])
        record = {"step": checkpoint.step, "epoch": checkpoint.meta.get("epoch")}
        metrics = self._score(predictions)
        record["examples"] = int(metrics.pop("examples", len(predictions["index"])))
        record |= metrics | {"unreadable": len(unreadable)}
        if unreadable:
            names = [self.split.name(index) for index in list(unreadable)[:_MAX_NAMED]]
            record["unreadable_examples"] = names
        draws = self._config.eval.pictures and self._cluster.is_chief
        pictures = self._task.draw(predictions, self.split) if draws else {}
        return Evaluation(record, predictions, checkpoint, pictures)

    def write_predictions(self, evaluation: Evaluation, folder: Path) -> None:
        with files.writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._task.write_predictions(evaluation.predictions, self.split, folder)
        log.info(f"The predictions are in {folder}")

    def needed_weights(self) -> set[str]:
        return self._predictor.sweep.needed_weights()

    def check_metric(self) -> None:
        """Finds a mistyped `eval.metric` now, and not at the first evaluation, hours from now."""
        if self._config.eval.metric == "score":
            return
        parts, _ = self._predictor(self._network.initial_weights(), is_enough=bool)
        if parts:
            rows = np.arange(len(self.split))
            repeated = {name: x[rows % len(x)] for name, x in parts[0].items()}
            self._score(repeated | {"index": rows})

    def close(self) -> None:
        self._predictor.close()
        if self._precise:
            self._precise.close()

    def _score(self, predictions: Arrays) -> dict[str, float]:
        metrics = {k: float(v) for k, v in self._task.score(predictions, self.split).items()}
        if not metrics:
            raise InputError("Task.score must return at least one named metric.")
        metrics = {"score": next(iter(metrics.values()))} | metrics
        wanted = self._config.eval.metric
        if wanted not in metrics:
            raise InputError(
                f"eval.metric is {wanted!r}, which the task does not report."
                f"{suggestion(wanted, metrics)} It reports {abbreviate(metrics, 20)}."
            )
        return metrics


def score_weights(task: Task, source: str, devices: str, predictions: Path | None) -> Record:
    settled = task._keys_from_data()
    if task.config.bn.precise_batches is None:
        settled["bn.precise_batches"] = 0  # The file's statistics stand.
    config = with_values(task.config, settled)
    task.config = config
    cluster = Cluster(claim_devices(devices))
    network = Network(task, config)
    found = load_weights(source, network.model, config)
    log.info(f"Weights from {source}:\n{found.report()}")
    weights = network.initial_weights()
    # A head that only training uses may be missing. A score from random weights would mislead.
    with contextlib.closing(Evaluator(task, network, cluster, config)) as evaluator:
        needed = evaluator.needed_weights() - network.constants
        if absent := [name for name in weights if name in needed and name not in found.loaded]:
            raise InputError(
                f"{source} has nothing that fits {abbreviate(absent)}, so a score would be of "
                "random "
                "weights. Check the model.* keys; for a head of other classes, set data.classes."
            )
        weights |= {name: np.asarray(x, weights[name].dtype) for name, x in found.loaded.items()}
        evaluation = evaluator(Checkpoint(0, {MODEL + name: x for name, x in weights.items()}))
        assert evaluation
        if predictions:
            evaluator.write_predictions(evaluation, predictions)
    return evaluation.record
