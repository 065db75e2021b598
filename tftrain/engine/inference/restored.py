"""A run's model with the weights of one checkpoint. It needs none of the run's data."""

import contextlib
import sys
from pathlib import Path

import keras
from tqdm import tqdm

from tftrain.console import log
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.inference.predictor import Predictor, merge_rows, merge_unreadable
from tftrain.engine.kernels import choose_kernels
from tftrain.engine.network import Network
from tftrain.loading import patience
from tftrain.rundir.destination import Destination
from tftrain.rundir.run import RunDir
from tftrain.rundir.store import CheckpointStore
from tftrain.task import Task


class RestoredModel:
    """A trained model, ready to predict or to be exported.

    Args:
        task: the run's task. It is given the classes that the run stored.
        run: the work directory.
        which: "best", which falls back to the latest, or "latest", or a step.
        device: where the model's own variables are made, or "" for TensorFlow's default.

    Attributes:
        task: as given.
        step: the checkpoint's step.
        network: the model, whose own variables hold the weights only after `model()`.
        weights: the checkpoint's weights for inference, by name.
    """

    def __init__(self, task: Task, run: RunDir, which: str, device: str = "CPU:0") -> None:
        store = CheckpointStore(run)
        if which == "best" and not store.has_best():
            which = "latest"
        stored = store.read(which)
        remark = "" if which.isdecimal() else f", the {which}"
        log.info(f"Using step {stored.step}{remark}.")
        task.classes = run.read().classes
        self.task = task
        self.step = stored.step
        self.network = Network(task, task.config, device)
        self.weights = self.network.weights_of(stored)

    def model(self) -> keras.Model:
        """Returns the Keras model, with the checkpoint's weights in its variables."""
        for name, weight in self.network.weights.items():
            weight.assign(self.weights[name])
        return self.network.model

    def predict(self, source: Path, output: Destination, cluster: Cluster) -> None:
        """Predicts the unlabelled examples in a file or folder, and writes the task's output."""
        task = self.task
        split = task.open_inputs(source)
        patience.configure(task.config)
        choose_kernels(task.config)
        predictor = Predictor(task, split, self.network, cluster, task.config)
        bar = tqdm(
            predictor.batches(self.weights),
            total=predictor.batch_count,
            file=sys.stdout,
            disable=None,  # Shown on a terminal only.
            leave=False,
        )
        with contextlib.closing(predictor), bar:
            batches = list(bar)
        unreadable = merge_unreadable(batches)
        for reason in unreadable.values():
            log.warning("No prediction: %s", reason)
        predictions = merge_rows(batches)
        with output.writing() as draft:
            task.write_answers(predictions, split, draft)
        count = f"{len(split) - len(unreadable):,} of {len(split):,} {task.unit}"
        log.info(f"The predictions for {count} are in {output.path}")
