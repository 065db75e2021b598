"""Scores a checkpoint, with every example counted once."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.data.loaders import load_padded
from tftrain.engine.cluster import Cluster
from tftrain.engine.multigrid import is_multigrid
from tftrain.engine.network import Network
from tftrain.engine.precise_bn import PreciseBatchNorm
from tftrain.engine.sweep import Sweep
from tftrain.errors import InputError, RunError, some, suggestion
from tftrain.rundir import files
from tftrain.rundir.checkpoint import PRECISE, Checkpoint
from tftrain.rundir.records import Record
from tftrain.task import Arrays, Task, Tensors
from tftrain.weights.warm_start import match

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
        self.split = split = task.open_split("eval")
        self._size = size = config.eval.batch_size or config.train.tower_size
        self._sweep = Sweep(
            self._predict,
            lambda number: load_padded(split, config.seed, size, number),
            math.ceil(len(split) / size),
            network,
            cluster,
            config,
        )
        batches = config.bn.precise_batches
        precise = network.live_batch_norms and (
            is_multigrid(config) if batches is None else batches
        )
        self._precise = PreciseBatchNorm(task, network, cluster, config) if precise else None

    def __call__(
        self, checkpoint: Checkpoint, stop: Callable[[], bool] = lambda: False
    ) -> Evaluation | None:
        """Returns None if `stop` asked for it on any worker."""
        if self._precise:
            statistics = self._precise(self._weights(checkpoint), stop)
            extra = {PRECISE + name: value for name, value in statistics.items()}
            checkpoint = dataclasses.replace(checkpoint, values={**checkpoint.values, **extra})
        parts, unreadable = self._predict_own(self._weights(checkpoint), stop)
        everyone = self._cluster.gather((parts, unreadable, stop()))
        if any(stopped for _, _, stopped in everyone):
            return None
        unreadable = dict(sorted(item for _, theirs, _ in everyone for item in theirs.items()))
        for reason in unreadable.values():
            log.warning("Left out of the evaluation: %s", reason)
        predictions = _in_order([part for parts, _, _ in everyone for part in parts])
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
        return self._sweep.needed_weights()

    def check_metric(self) -> None:
        """Finds a mistyped `eval.metric` now, and not at the first evaluation, hours from now."""
        if self._config.eval.metric == "score":
            return
        parts, _ = self._predict_own(self._network.first_weights(), lambda: False, most=1)
        if parts:
            rows = np.arange(len(self.split))
            repeated = {name: x[rows % len(x)] for name, x in parts[0].items()}
            self._score(repeated | {"index": rows})

    def close(self) -> None:
        self._sweep.close()
        if self._precise:
            self._precise.close()

    def _weights(self, checkpoint: Checkpoint) -> dict[str, Any]:
        found = match(self._network.weights, checkpoint.inference_weights())
        if found.missing or found.other_shape or found.unused:
            raise InputError(
                f"The checkpoint of step {checkpoint.step} is of another model than the config's. "
                f"Check the model.* keys.\n{found.report()}"
            )
        return found.loaded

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

    def _predict_own(
        self, weights: Mapping[str, Any], stop: Callable[[], bool], most: float = math.inf
    ) -> tuple[list[Arrays], dict[int, str]]:
        parts: list[Arrays] = []
        unreadable: dict[int, str] = {}
        for source, outputs in self._sweep(weights):
            unreadable |= source.unreadable
            if source.indices:
                real = {name: value[: len(source.indices)] for name, value in outputs.items()}
                parts.append(real | {"index": np.array(source.indices)})
            if stop() or len(parts) >= most:
                break
        return parts, unreadable

    def _score(self, predictions: Arrays) -> dict[str, float]:
        metrics = {k: float(v) for k, v in self._task.score(predictions, self.split).items()}
        if not metrics:
            raise InputError("Task.score must return at least one named metric.")
        metrics = {"score": next(iter(metrics.values()))} | metrics
        wanted = self._config.eval.metric
        if wanted not in metrics:
            raise InputError(
                f"eval.metric is {wanted!r}, which the task does not report."
                f"{suggestion(wanted, metrics)} It reports {some(metrics, 20)}."
            )
        return metrics


def _in_order(parts: list[Arrays]) -> Arrays:
    if not parts:
        raise RunError("No evaluation example can be read any more. Is the data still there?")
    parts.sort(key=lambda part: part["index"][0])
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
