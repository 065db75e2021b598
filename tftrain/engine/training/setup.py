"""Builds all that training needs, and so finds bad input before anything is written."""

import dataclasses
import hashlib
from typing import Any

import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.config import with_values
from tftrain.config.task_spec import per_host_names
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.inference.evaluator import Evaluator
from tftrain.engine.network import Network, specs_of
from tftrain.engine.step.launcher import Step
from tftrain.engine.step.optimizer import Optimizer
from tftrain.engine.step.state import State
from tftrain.engine.step.tower import Tower
from tftrain.errors import InputError
from tftrain.loading.batches import SeededTowers, TowerLoader
from tftrain.loading.processes import LoaderProcesses
from tftrain.rundir.run import RunManifest
from tftrain.task import Split, Task


class TrainingSetup:
    """The parts of a run that follow from its config alone."""

    def __init__(
        self, task: Task, cluster: Cluster, *, first_step: int = 0, stored_xla: bool | None = None
    ) -> None:
        """`first_step` is where the run will probably start: nothing earlier is loaded."""
        config = task.config
        self.cluster = cluster
        self.task = task
        if config.train.deterministic:
            tf.config.experimental.enable_op_determinism()
        self.split = task.open_split("train")
        if not len(self.split):
            raise InputError("The training split is empty. Check data.root and data.train.")
        self.network = network = Network(task, config)
        # The task goes on with the config that the run stores, in which nothing is left open.
        settled = task._keys_from_data() | {
            "train.xla": _uses_xla(config, network, cluster, stored_xla)
        }
        config = with_values(config, settled)
        task.config = config
        self.config = config
        self.schedule = task._schedule_for(config, len(self.split))
        trained = {name: network.weights[name] for name in network.trained}
        self.optimizer = Optimizer(config, trained)
        loader = TowerLoader(
            self.split, config.seed, config.train.batch_size, config.train.tower_size
        )
        self.towers = SeededTowers(loader, config.seed, len(network.seeds))
        self.template = self.towers(
            first_step, cluster.index * loader.towers // cluster.size
        ).arrays
        self.tower = Tower(task, network, config)
        self.tower.check(specs_of(self.template))
        self.traced_tower = self.tower.traced(specs_of(self.template))
        varying_loader = task._varying_tower_loader(self.split, self.schedule)
        if varying_loader:
            self.towers = dataclasses.replace(self.towers, loader=varying_loader)
            self.template = self.towers(first_step, 0).arrays
        # No process starts before the first job.
        self.workers = (
            LoaderProcesses(self.split, config.data.processes) if config.data.processes else None
        )
        self.evaluator = Evaluator(task, network, cluster, config) if config.eval.every else None
        splits = {"train": _summarize(self.split)}
        if self.evaluator:
            self.evaluator.check_metric()
            splits["eval"] = _summarize(self.evaluator.split)
        classes = [str(name) for name in task.classes]
        self.description = RunManifest(config.to_dict(), classes, self.schedule.steps, splits)

    @property
    def changing(self) -> list[str]:
        """The weights that training moves: by their gradient, or as statistics."""
        return [*self.network.trained, *self.tower.statistics]

    def training_towers(self) -> SeededTowers:
        """Returns the loader for the training steps, which uses `data.processes` if it is set."""
        if self.workers:
            self.towers.loader.run = self.workers
        return self.towers

    def make_step(self, state: State, towers_spec: Any) -> Step:
        """Returns the training step that updates `state`."""
        return Step(self.tower, self.optimizer, state, self.config, towers_spec)

    def identity(self) -> dict[str, object]:
        """What must be equal on all workers. Their data may be mounted in different places."""
        description = self.description
        per_host = per_host_names()
        values = {k: v for k, v in description.values.items() if k not in per_host}
        devices = dataclasses.astuple(self.cluster.devices)
        return values | {
            "classes": description.classes,
            "examples": description.splits,
            "devices": devices,
        }


def _uses_xla(config: ConfigDict, network: Network, cluster: Cluster, stored: bool | None) -> bool:
    """Decides an automatic `train.xla` for good, since XLA changes dropout masks and rounding."""
    xla = stored if config.train.xla is None else config.train.xla
    if xla is None:
        xla = cluster.devices.kind == "GPU" and not network.synchronized
    towers = config.train.batch_size // config.train.tower_size
    if network.synchronized and (xla or towers != cluster.replicas):
        raise InputError(
            "Synchronised batch norm (bn.sync, or a layer's synchronized=True) needs "
            f"train.xla=false and one tower per device; here {towers} towers meet "
            f"{cluster.replicas} devices. Change train.tower_size or --devices, or turn it off."
        )
    return xla


def _summarize(split: Split) -> dict[str, object]:
    digest = hashlib.sha256()
    for index in range(len(split)):
        digest.update(split.identity(index).encode(errors="surrogateescape") + b"\0")
    return {"examples": len(split), "digest": digest.hexdigest()[:32]}
