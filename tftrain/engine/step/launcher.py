"""Starts training steps on all replicas, and reads their outcomes."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.engine.distribute.devices import Devices
from tftrain.engine.step.graphs import HOST, Reports, StepGraphs
from tftrain.engine.step.optimizer import Optimizer
from tftrain.engine.step.replica import Replica
from tftrain.engine.step.state import State
from tftrain.engine.step.tower import Tower
from tftrain.engine.step.update import Update
from tftrain.task import Tensors


class StepInputs(NamedTuple):
    """What the host tells a step, besides its examples."""

    lr: float
    bn_momentum: float
    has_news: bool  # Whether this worker has something to tell the others after the step.


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What became of one training step."""

    scalars: dict[str, float]  # "loss", "loss/NAME", "metric/NAME", "grad_norm", "loss_scale".
    applied: bool  # False if something was not finite, so that the weights stayed as they were.
    has_news: bool  # Whether any worker has something to tell the others.
    failed_towers: list[int]  # Which of this process's towers, from 0, were not finite.


class Step:
    """The training step of all of this process's replicas, which updates `state`.

    TensorFlow holds a call until its all-reduce has ended on the GPUs, which would then stand idle
    until Python has made the next call. So compiled steps on GPUs are staggered: a call finishes
    the step before, queues the towers of its own, and returns while they run.

    `towers_spec` describes, for each local replica, arrays [its towers, tower size, ...]. If it
    leaves sizes open, the CPU gets a graph for each shape that comes, since its layers choose their
    kernels by the shape.
    """

    def __init__(
        self,
        tower: Tower,
        optimizer: Optimizer,
        state: State,
        config: ConfigDict,
        devices: Devices,
        towers_spec: list[dict[str, tf.TensorSpec]],
    ) -> None:
        self._device_names = state.strategy.extended.worker_devices
        self._steps_per_call = config.train.steps_per_call
        is_compiled = config.train.xla and not tower.is_eager
        self._is_compiled_for_gpus = devices.has_own_memory and is_compiled
        self._tower = tower
        self._optimizer = optimizer
        self._state = state
        self._config = config
        self._graphs_by_spec: dict[frozenset[tuple[str, tf.TensorSpec]], StepGraphs] = {}
        has_open_sizes = not all(spec.shape.is_fully_defined() for spec in towers_spec[0].values())
        self._traces_each_shape = has_open_sizes and not devices.has_own_memory
        if not self._traces_each_shape:
            self._choose_graphs(towers_spec[0])
        # While a staggered step is unfinished, the list that is to get its reports.
        self._awaited: Reports | None = None

    def launch(
        self, towers: list[list[Tensors]], inputs: Sequence[StepInputs]
    ) -> Callable[[], list[Outcome]]:
        """Starts a step for each item of `towers` and `inputs`: up to `train.steps_per_call`.

        Returns:
            A function that waits for the devices, and gives each step's outcome. The state is
            that after the last step only once this has been called.
        """
        if self._traces_each_shape:
            self._choose_graphs(tf.nest.map_structure(tf.TensorSpec.from_tensor, towers[0][0]))
        rows = np.array(inputs, np.float32)
        with tf.device(HOST):  # On a GPU, even making a tensor waits for the work that it has.
            if self._steps_per_call > 1:
                reports = self._graphs.several(self._join_steps(towers), tf.constant(rows))
            elif self._is_compiled_for_gpus:
                reports = self._stagger(towers[0], tf.constant(rows[0]))
            else:
                reports = self._graphs.whole(towers[0], tf.constant(rows[0]))

        def outcomes() -> list[Outcome]:
            if not reports:  # It is staggered, and no other step has followed.
                self._awaited = None
                with tf.device(HOST):
                    self._graphs.finish()
                    reports.extend(self._graphs.finished_reports())
            per_replica = [report.numpy().reshape(len(rows), -1) for report in reports]
            return [self._outcome(step) for step in np.stack(per_replica, axis=1)]

        return outcomes

    def _choose_graphs(self, spec: dict[str, tf.TensorSpec]) -> None:
        """Has the coming steps take the graphs for one replica's towers of this kind."""
        key = frozenset(spec.items())
        if key not in self._graphs_by_spec:
            replica = self._make_replica(tf.nest.map_structure(_without_first_axis, spec))
            self._report_names = replica.report_names
            specs = [spec] * len(self._device_names)
            self._graphs_by_spec[key] = StepGraphs(replica, self._tower, self._state, specs)
        self._graphs = self._graphs_by_spec[key]

    def _make_replica(self, tower_spec: dict[str, tf.TensorSpec]) -> Replica:
        config = self._config
        traced = self._tower.traced(tower_spec)
        variables = self._state.copies[0]
        # TensorFlow keeps an int32 variable on the CPU, where XLA's code for a GPU cannot reach it.
        has_int32 = any(variable.dtype == tf.int32 for variable in variables.values())
        for_gpus = self._is_compiled_for_gpus
        compiled = for_gpus and not has_int32
        update = Update(traced.layout, self._optimizer, config, variables, compiled=compiled)
        return Replica(self._tower, traced, update, config, compiled_for_gpus=for_gpus)

    def _stagger(self, towers: list[Tensors], inputs: tf.Tensor) -> Reports:
        """Starts a step, and returns the list that will hold its reports once it is finished."""
        if self._awaited is None:
            self._graphs.start(towers, inputs)
        else:
            self._graphs.finish_and_start(towers, inputs)
            self._awaited.extend(self._graphs.finished_reports())
        self._awaited = []
        return self._awaited

    def _outcome(self, reports: np.ndarray) -> Outcome:
        """Reads a step's reports, [local replicas, values]. They differ only in their towers."""
        named, failures = np.split(reports, [len(self._report_names)], axis=1)
        scalars = dict(zip(self._report_names, named[0].tolist(), strict=True))
        applied = not scalars.pop("skipped")
        has_news = scalars.pop("news") > 0
        return Outcome(scalars, applied, has_news, np.flatnonzero(failures).tolist())

    def _join_steps(self, towers: list[list[Tensors]]) -> list[Tensors]:
        """Joins each replica's towers of several steps, on its device. No GPU can stack bytes."""
        joined = []
        for device, steps in zip(self._device_names, zip(*towers, strict=True), strict=True):
            with tf.device(device):
                joined.append(tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *steps))
        return joined


def _without_first_axis(spec: tf.TensorSpec) -> tf.TensorSpec:
    return tf.TensorSpec(spec.shape[1:], spec.dtype)
