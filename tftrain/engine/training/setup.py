"""Builds all that training needs, and so finds bad input before anything is written."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.config import Flat, with_values
from tftrain.config.loading import with_one_loader
from tftrain.config.rules import check_combinations
from tftrain.config.task_spec import per_host_names
from tftrain.console import log
from tftrain.data.bulk import StreamedSplit
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.inference.evaluator import Evaluator
from tftrain.engine.inference.features import FeatureSplit
from tftrain.engine.inference.frozen import find_frozen_backbone
from tftrain.engine.kernels import choose_kernels
from tftrain.engine.network import Network, specs_of
from tftrain.engine.step.launcher import Step
from tftrain.engine.step.state import State
from tftrain.engine.step.tower import Tower
from tftrain.engine.training.feed import Feed
from tftrain.engine.training.update_rule import keras_curve, make_optimizer
from tftrain.engine.training.work import pace_for
from tftrain.errors import InputError
from tftrain.loading.batches import SeededTowers, TowerLoader
from tftrain.loading.loaders import Loaders
from tftrain.rundir.examples import summarize
from tftrain.rundir.run import RunManifest
from tftrain.task import Arrays, Split, Task, open_split


class TrainingSetup:
    """The parts of a run that follow from its config alone.

    Making one opens the data, builds the model and traces it. It has two effects outside itself:
    the task gets the settled config, and the whole process gets the run's choice of kernels.

    Args:
        task: what to train.
        cluster: where to train it.
        first_step: where the run will probably start. Nothing earlier is loaded.
        stored_xla: what an earlier start of this run made of an automatic `train.xla`.
        from_weights: the task's `_keys_from_weights`, if the caller has them.

    Attributes:
        config: the config that the run stores, in which nothing is left open.
        features: what training reads in place of the split, if a frozen backbone's features are
            cached. The owner fills and closes it.
        feature_obstacle: why they are not, if the backbone is frozen.
        towers: loads any tower of any step, in this process.
        template: the arrays of one tower from `towers`.
        traced_tower: the tower's graph for the shapes that the config states.
        loaders: the threads or processes that load the training steps. The owner closes them.
        evaluator: the inline evaluator, if `eval.every` asks for one. The owner closes it.
        manifest: what the run's config.json is to hold.
    """

    def __init__(
        self,
        task: Task,
        cluster: Cluster,
        *,
        first_step: int = 0,
        stored_xla: bool | None = None,
        from_weights: Flat | None = None,
    ) -> None:
        if from_weights is None:
            from_weights = task._keys_from_weights(task.config.init.weights, stored=None)
        if from_weights:
            task.config = with_values(task.config, from_weights)
            check_combinations(task.config)
        choose_kernels(task.config)
        self.task = task
        self.cluster = cluster
        self.split = _open_training_split(task)
        self.network = Network(task, task.config)

        is_xla_automatic = task.config.train.xla is None and stored_xla is None
        self.config = _settled_config(task, self.network, cluster, stored_xla=stored_xla)
        task.config = self.config
        self.schedule = task._schedule_for(self.config, len(self.split))
        self.optimizer = make_optimizer(self.config, self.network)
        self.schedule.curve = keras_curve(self.config, self.optimizer)

        self.features: FeatureSplit | None = None
        backbone, self.feature_obstacle = find_frozen_backbone(task, self.network)
        if backbone:
            self.features = FeatureSplit(
                self.split, backbone, self.network, cluster, self.config, training=True
            )

        if isinstance(self.split, StreamedSplit):
            first_step = 0  # It cannot go back, if the run turns out to start earlier.
        fixed_towers = self._fixed_shape_towers()
        fixed_template = self._first_tower(fixed_towers, first_step)
        self.tower = self._make_tower(fixed_template, may_drop_xla=is_xla_automatic)
        self.tower.check(specs_of(fixed_template))
        self.traced_tower = self.tower.traced(specs_of(fixed_template))

        if pace := pace_for(self.traced_tower.graph, fixed_template, self.config):
            self.config = task.config = with_values(self.config, pace)

        varying_loader = task._varying_tower_loader(self.split, self.schedule)
        if varying_loader:
            self.towers = dataclasses.replace(fixed_towers, loader=varying_loader)
            self.template = self._first_tower(self.towers, first_step)
        else:
            self.towers = fixed_towers
            self.template = fixed_template

        data = (with_one_loader(self.config) if self.features else self.config).data
        self.loaders = Loaders(self.towers.loader.split, data, cluster.devices, for_training=True)
        self.evaluator = self._checked_evaluator()
        self.manifest = self._manifest()

    @property
    def changing(self) -> list[str]:
        """The weights that training moves: by their gradient, or as statistics."""
        assigned = self.traced_tower.layout.statistic_shapes
        return list(dict.fromkeys([*self.network.trained, *assigned]))

    def make_state(self, values: Mapping[str, Any]) -> State:
        """Puts the values that training starts from on the devices.

        They take the place of the model's initial weights, unless a user's code may read those.
        """
        if not self.task._user_may_hold_model:
            self.network.drop_initial_weights()
        return State(self.cluster.strategy, values)

    def make_feed(self, first_step: int) -> Feed:
        """Starts to load this worker's towers, from that step on. The caller closes the feed."""
        if isinstance(self.split, StreamedSplit):
            self.split.skip_to(int(self.schedule.consumed(first_step)))
        steps_per_call = self.config.train.steps_per_call
        return Feed(
            self.cluster, self.towers, self.template, first_step, self.loaders, steps_per_call
        )

    def make_step(self, state: State, towers_spec: list[dict[str, tf.TensorSpec]]) -> Step:
        """Returns the training step that updates `state`."""
        devices = self.cluster.devices
        return Step(self.tower, self.optimizer, state, self.config, devices, towers_spec)

    def identity(self) -> dict[str, object]:
        """Returns what must be equal on all workers. Their data may lie under different paths."""
        manifest = self.manifest
        per_host = per_host_names()
        values = {name: value for name, value in manifest.values.items() if name not in per_host}
        return values | {
            "classes": manifest.classes,
            "examples": manifest.splits,
            "devices": self.cluster.devices,
        }

    def _fixed_shape_towers(self) -> SeededTowers:
        config = self.config
        train = config.train
        loader = TowerLoader(
            self.features or self.split,
            config.seed,
            train.batch_size,
            train.tower_size,
            config.data.shuffle_block,
        )
        return SeededTowers(loader, config.seed, len(self.network.seeds))

    def _first_tower(self, towers: SeededTowers, step: int) -> Arrays:
        """Loads the first of this worker's own towers, since a host reads no others."""
        towers_per_worker = towers.loader.towers // self.cluster.size
        return towers(step, self.cluster.index * towers_per_worker).arrays

    def _make_tower(self, example: Arrays, *, may_drop_xla: bool) -> Tower:
        """Returns the tower. If XLA cannot compile it, an automatic `train.xla` is turned off."""
        head = self.features.backbone.head if self.features else None
        tower = Tower(self.task, self.network, self.config, example, head)
        obstacle = tower.xla_obstacle(example)
        if not obstacle:
            return tower
        if not may_drop_xla:
            raise InputError(f"{obstacle} Set train.xla=false.")
        log.info(f"{obstacle} So this run does not use it.")
        self.config = with_values(self.config, {"train.xla": False})
        self.task.config = self.config
        return Tower(self.task, self.network, self.config, example, head)

    def _checked_evaluator(self) -> Evaluator | None:
        if not self.config.eval.every:
            return None
        evaluator = Evaluator(self.task, self.network, self.cluster, self.config)
        evaluator.check_metric()
        return evaluator

    def _manifest(self) -> RunManifest:
        splits = {"train": summarize(self.split)}
        if self.evaluator:
            splits["eval"] = summarize(self.evaluator.split)
        classes = [str(name) for name in self.task.classes]
        return RunManifest(self.config.to_dict(), classes, self.schedule.steps, splits)


def _open_training_split(task: Task) -> Split:
    split = open_split(task, "train")
    if not len(split):
        raise InputError("The training split is empty. Check data.root and data.train.")
    return split


def _settled_config(
    task: Task, network: Network, cluster: Cluster, *, stored_xla: bool | None
) -> ConfigDict:
    """Returns the task's config, with the keys filled in that depend on the data or the devices.

    An automatic `train.xla` is decided for good, since XLA changes dropout masks and rounding.
    """
    from_data = task._keys_from_data()
    train = task.config.train
    if train.xla is not None:
        xla = train.xla
    elif stored_xla is not None:
        xla = stored_xla
    else:
        xla = _suits_xla(network, cluster)
    towers = train.batch_size // train.tower_size
    if network.synchronized and (xla or towers != cluster.replicas):
        raise InputError(
            "Synchronised batch norm (bn.sync, or a layer's synchronized=True) needs "
            f"train.xla=false and one tower per device; here {towers} towers meet "
            f"{cluster.replicas} devices. Change train.tower_size or --devices, or turn it off."
        )
    return with_values(task.config, from_data | {"train.xla": xla})


def _suits_xla(network: Network, cluster: Cluster) -> bool:
    return cluster.devices.kind == "GPU" and not network.synchronized
