"""A run's model with the weights of one checkpoint. It needs none of the run's data."""

import contextlib
import sys
from pathlib import Path

import keras
from tqdm import tqdm

from tftrain.console import log
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.inference.runner import Predictor, in_order
from tftrain.engine.network import Network
from tftrain.errors import InputError
from tftrain.rundir.run import RunDir
from tftrain.rundir.store import CheckpointStore
from tftrain.task import Task


class RestoredModel:
    def __init__(self, task: Task, run: RunDir, which: str) -> None:
        """`which` is "best", which falls back to the latest, or "latest", or a step."""
        if which == "best" and not (run.best / "meta.json").exists():
            which = "latest"
        stored = CheckpointStore(run).read(which)
        log.info(f"Using step {stored.step}{'' if which.isdecimal() else f', the {which}'}.")
        task.classes = run.read().classes
        self.task, self.step = task, stored.step
        self.network = Network(task, task.config)
        self.weights = self.network.weights_of(stored)

    def model(self) -> keras.Model:
        for name, weight in self.network.weights.items():
            weight.assign(self.weights[name])
        return self.network.model

    def predict(self, source: Path, output: Path, cluster: Cluster) -> None:
        task, split = self.task, self.task.open_inputs(source)
        predictor = Predictor(task, split, self.network, cluster, task.config)
        bar = tqdm(total=len(predictor.sweep.numbers), file=sys.stdout, disable=None, leave=False)

        def advance(_parts: object) -> None:
            bar.update()

        with contextlib.closing(predictor), bar:
            parts, unreadable = predictor(self.weights, advance)
        for reason in unreadable.values():
            log.warning("No prediction: %s", reason)
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
            task.write_answers(in_order(parts), split, output)
        except OSError as error:
            raise InputError(f"Cannot write {output}: {error.strerror}. Change --output.") from None
        count = f"{len(split) - len(unreadable):,} of {len(split):,} {task.unit}"
        log.info(f"The predictions for {count} are in {output}")
