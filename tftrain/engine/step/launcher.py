"""Starts training steps on all replicas, and reads their outcomes."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.engine.step.optimizer import Optimizer
from tftrain.engine.step.replica import Replica
from tftrain.engine.step.state import LOSS_SCALE, State
from tftrain.engine.step.tower import Tower
from tftrain.errors import RunError
from tftrain.task import Tensors

Inputs = tuple[float, float, bool]  # The learning rate, the batch-norm momentum, and any news.


@dataclasses.dataclass(frozen=True)
class Outcome:
    scalars: dict[str, float]  # "loss", "loss/NAME", "metric/NAME", "grad_norm", "loss_scale".
    applied: bool
    has_news: bool  # Whether any worker has something to tell the others.
    failed_towers: list[int]  # Which of this process's towers, from 0, were not finite.


class Step:
    def __init__(
        self, tower: Tower, optimizer: Optimizer, state: State, config: ConfigDict, towers_spec: Any
    ) -> None:
        """Sizes that `towers_spec` leaves open may vary from step to step, with no new trace."""
        self._strategy = state.strategy
        self._state = state
        self._tower = tower
        self._train = config.train
        self._replica = Replica(tower, optimizer, state, config)
        signature = [towers_spec, tf.TensorSpec([3], tf.float32)]
        self._function = tf.function(self._all_replicas, signature, autograph=False)
        stacked = tf.nest.map_structure(
            lambda x: tf.TensorSpec([None, *x.shape], x.dtype), signature
        )
        self._loop = tf.function(self._several, stacked, autograph=False)

    def launch(
        self, towers: list[list[Tensors]], inputs: list[Inputs]
    ) -> Callable[[], list[Outcome]]:
        """Starts a step for each item. Only the function that it returns waits for the devices.

        An item of `towers` holds, for each local replica, arrays [its towers, tower size, ...].
        """
        with self._explaining_memory():
            if self._train.steps_per_call > 1:
                results = self._loop(self._stack(towers), tf.constant(np.array(inputs, "f")))
            else:
                results = self._function(towers[0], tf.constant(np.array(inputs[0], "f")))

        def outcomes() -> list[Outcome]:
            with self._explaining_memory():
                reports, finite = (x.numpy().reshape(len(inputs), -1) for x in results)
            return list(map(self._outcome, reports.tolist(), finite))

        return outcomes

    def _outcome(self, report: list[float], finite: np.ndarray) -> Outcome:
        applied, news, norm, scale, *values = report
        scalars = dict(zip(self._tower.scalars, values, strict=True)) | {"grad_norm": norm}
        if LOSS_SCALE in self._state.variables:
            scalars["loss_scale"] = scale
        return Outcome(scalars, bool(applied), news > 0, np.flatnonzero(~finite).tolist())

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

    def _stack(self, towers: list[list[Tensors]]) -> list[Tensors]:
        stacked = []
        for steps in zip(*towers, strict=True):
            with tf.device(next(iter(steps[0].values())).device):
                stacked.append({name: tf.stack([x[name] for x in steps]) for name in steps[0]})
        return stacked

    def _several(self, towers: list[Tensors], inputs: tf.Tensor) -> list[tf.Tensor]:
        count = tf.shape(inputs)[0]

        def step(number: tf.Tensor, logs: list[tf.TensorArray]) -> tuple[Any, ...]:
            results = self._all_replicas(
                *tf.nest.map_structure(lambda x: x[number], (towers, inputs))
            )
            return number + 1, [log.write(number, x) for log, x in zip(logs, results, strict=True)]

        start = (0, [tf.TensorArray(tf.float32, count), tf.TensorArray(tf.bool, count)])
        _, logs = tf.while_loop(lambda n, _: n < count, step, start, parallel_iterations=1)
        return [log.stack() for log in logs]

    def _all_replicas(
        self, towers: list[Tensors], inputs: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        local = self._strategy.experimental_local_results
        traced = self._tower.traced(
            {k: tf.TensorSpec(x.shape[1:], x.dtype) for k, x in towers[0].items()}
        )
        lr, momentum, news = tf.unstack(inputs)

        @tf.autograph.experimental.do_not_convert
        def replica(own_towers: Tensors) -> tuple[tf.Tensor, tf.Tensor]:
            return self._replica(traced, own_towers, lr, momentum, news)

        dealt = self._strategy.experimental_distribute_values_from_function(
            lambda context: towers[context.replica_id_in_sync_group % len(towers)]
        )
        with self._tower.momentum(momentum):
            report, finite = self._strategy.run(replica, args=(dealt,))
        return local(report)[0], tf.concat(list(local(finite)), 0)
