"""Starts training steps on all replicas, and reads their outcomes."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.engine.step.optimizer import Optimizer
from tftrain.engine.step.replica import Replica, Report
from tftrain.engine.step.state import State
from tftrain.engine.step.tower import Tower
from tftrain.errors import RunError
from tftrain.task import Tensors

_INPUTS_SPEC = tf.TensorSpec([3], tf.float32)  # One vector, so that it takes one copy.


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
    """The training step of all of this process's replicas, as one graph that updates `state`.

    `towers_spec` describes, for each local replica, arrays [its towers, tower size, ...]. Sizes
    that it leaves open may vary from step to step, with no new trace.
    """

    def __init__(
        self,
        tower: Tower,
        optimizer: Optimizer,
        state: State,
        config: ConfigDict,
        towers_spec: list[dict[str, tf.TensorSpec]],
    ) -> None:
        self._strategy = state.strategy
        self._tower = tower
        self._train = config.train
        one_tower = tf.nest.map_structure(_without_first_axis, towers_spec[0])
        self._replica = Replica(tower, tower.traced(one_tower), optimizer, state, config)
        signature = [towers_spec, _INPUTS_SPEC]
        stacked_signature = tf.nest.map_structure(_with_open_first_axis, signature)
        self._run_one = tf.function(self._one_step, signature, autograph=False)
        self._run_several = tf.function(self._several_steps, stacked_signature, autograph=False)

    def launch(
        self, towers: list[list[Tensors]], inputs: Sequence[StepInputs]
    ) -> Callable[[], list[Outcome]]:
        """Starts a step for each item of `towers` and `inputs`: up to `train.steps_per_call`.

        Returns:
            A function that waits for the devices, and gives each step's outcome.

        Raises:
            RunError: a device ran out of memory. The returned function can raise it too.
        """
        rows = np.array(inputs, np.float32)
        with self._explaining_memory():
            if self._train.steps_per_call > 1:
                report = self._run_several(_stack_steps(towers), tf.constant(rows))
            else:
                report = self._run_one(towers[0], tf.constant(rows[0]))

        def outcomes() -> list[Outcome]:
            with self._explaining_memory():
                values = report.values.numpy().reshape(len(rows), -1)
                towers_finite = report.towers_finite.numpy().reshape(len(rows), -1)
            return list(map(self._outcome, values, towers_finite))

        return outcomes

    def _outcome(self, values: np.ndarray, towers_finite: np.ndarray) -> Outcome:
        scalars = dict(zip(self._replica.report_names, values.tolist(), strict=True))
        applied = scalars.pop("applied") > 0
        has_news = scalars.pop("news") > 0
        failed_towers = np.flatnonzero(~towers_finite).tolist()
        return Outcome(scalars, applied, has_news, failed_towers)

    @contextlib.contextmanager
    def _explaining_memory(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.ResourceExhaustedError as error:
            raise RunError(
                f"The device ran out of memory with train.tower_size={self._train.tower_size}. "
                "Lower it, and keep train.batch_size. That changes the run, since batch norm and "
                "dropout work per tower, so a run with checkpoints also needs --allow_changes. "
                "Or see train.recompute."
            ) from error

    def _one_step(self, towers: list[Tensors], inputs: tf.Tensor) -> Report:
        lr, momentum, news = tf.unstack(inputs)

        @tf.autograph.experimental.do_not_convert
        def replica_step(replica_towers: Tensors) -> Report:
            return self._replica(replica_towers, lr, momentum, news)

        # Replicas are numbered across all workers, and `towers` holds only this worker's.
        per_replica = self._strategy.experimental_distribute_values_from_function(
            lambda context: towers[context.replica_id_in_sync_group % len(towers)]
        )
        with self._tower.using_momentum(momentum):  # Synchronized towers are traced in here.
            reports = self._strategy.run(replica_step, args=(per_replica,))
        local_results = self._strategy.experimental_local_results
        return Report(
            values=local_results(reports.values)[0],  # They are the same on all replicas.
            towers_finite=tf.concat(list(local_results(reports.towers_finite)), 0),
        )

    def _several_steps(self, towers: list[Tensors], inputs: tf.Tensor) -> Report:
        """Loops on the device. The arguments and the report have a first axis for the step."""
        count = tf.shape(inputs)[0]

        def take_step(number: tf.Tensor, history: Report) -> tuple[Any, ...]:
            step_towers = tf.nest.map_structure(lambda stacked: stacked[number], towers)
            report = self._one_step(step_towers, inputs[number])
            values = history.values.write(number, report.values)
            towers_finite = history.towers_finite.write(number, report.towers_finite)
            return number + 1, Report(values, towers_finite)

        empty = Report(tf.TensorArray(tf.float32, count), tf.TensorArray(tf.bool, count))
        _, history = tf.while_loop(
            lambda number, _: number < count, take_step, (0, empty), parallel_iterations=1
        )
        return Report(history.values.stack(), history.towers_finite.stack())


def _stack_steps(towers: list[list[Tensors]]) -> list[Tensors]:
    """Stacks each replica's towers of several steps, on the device that holds them."""
    stacked = []
    for steps in zip(*towers, strict=True):
        any_tensor = next(iter(steps[0].values()))
        with tf.device(any_tensor.device):
            stacked.append(tf.nest.map_structure(lambda *tensors: tf.stack(tensors), *steps))
    return stacked


def _without_first_axis(spec: tf.TensorSpec) -> tf.TensorSpec:
    return tf.TensorSpec(spec.shape[1:], spec.dtype)


def _with_open_first_axis(spec: tf.TensorSpec) -> tf.TensorSpec:
    return tf.TensorSpec([None, *spec.shape], spec.dtype)
