"""A run's model with the weights of one checkpoint. It needs none of the run's data."""

import keras

from tftrain.console import log
from tftrain.engine.network import Network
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
        task._use_definition(run.at_hand(run.definition))
        self.task = task
        self.step = stored.step
        self.network = Network(task, task.config, device)
        self.weights = self.network.weights_of(stored)

    def model(self) -> keras.Model:
        """Returns the Keras model, with the checkpoint's weights in its variables."""
        self.network.load(self.weights)
        return self.network.model
