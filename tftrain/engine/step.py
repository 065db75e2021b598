"""The training step: towers, one all-reduce, and an update that is applied whole or not at all."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.engine.optimizer import Optimizer
from tftrain.engine.state import GOOD_STEPS, LOSS_SCALE, State
from tftrain.engine.tower import Tensors, Tower, TowerResult
from tftrain.errors import RunError
from tftrain.rundir.checkpoint import AVERAGE, MODEL

_MAX_LOSS_SCALE = 2.0**24


@dataclasses.dataclass(frozen=True)
class Outcome:
    scalars: dict[str, float]  # "loss", "loss/NAME", "metric/NAME", "grad_norm", "loss_scale".
    applied: bool
    has_news: bool  # Whether any worker has something to tell the others.
    failed_towers: list[int]  # Which of this process's towers, from 0, were not finite.


class Step:
    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        state: State,
        tower: Tower,
        optimizer: Optimizer,
        config: ConfigDict,
        synchronized: bool,
    ) -> None:
        self._strategy = strategy
        self._state = state
        self._tower = tower
        self._optimizer = optimizer
        self._train = config.train
        self._synchronized = synchronized
        # Sums of a few float32 values are all but exact in float64, so their order is no matter.
        self._sum_type = tf.float64 if config.train.deterministic else tf.float32
        self._names: list[str] = []
        self._function = tf.function(self._all_replicas, autograph=False)

    def __call__(self, towers: Any, lr: float, momentum: float, has_news: bool = False) -> Outcome:
        """`towers` holds, for each replica, arrays of shape [its towers, tower size, ...]."""
        try:
            report, finite = self._function(towers, tf.constant([lr, momentum, has_news], "float32"))
            applied, news, *scalars = report.numpy().tolist()
        except tf.errors.ResourceExhaustedError as error:
            raise RunError(
                f"The device ran out of memory with train.tower_size={self._train.tower_size}. "
                "Lower it, and keep train.batch_size. That changes the run, since batch norm and "
                "dropout work per tower, so a run with checkpoints also needs --allow_changes."
            ) from error
        failed = [] if applied else np.flatnonzero(~np.concatenate(finite)).tolist()
        return Outcome(dict(zip(self._names, scalars, strict=True)), bool(applied), news > 0, failed)

    def _all_replicas(self, towers: Any, inputs: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        local = self._strategy.experimental_local_results
        first = local(towers)[0]
        traced = self._tower.traced({k: tf.TensorSpec(x.shape[1:], x.dtype) for k, x in first.items()})
        lr, momentum, news = tf.unstack(inputs)

        @tf.autograph.experimental.do_not_convert
        def replica(own_towers: Tensors) -> tuple[tf.Tensor, tf.Tensor]:
            return self._one_replica(traced, own_towers, lr, momentum, news)

        with self._tower.momentum(momentum):
            report, finite = self._strategy.run(replica, args=(towers,))
        return local(report)[0], list(local(finite))

    def _one_replica(
        self, traced: Any, towers: Tensors, lr: tf.Tensor, momentum: tf.Tensor, news: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        weights = {name: v.read_value() for name, v in self._state.section(MODEL).items()}
        scale = tf.convert_to_tensor(self._state.variables.get(LOSS_SCALE, 1.0))

        def compute(batch: Tensors) -> TowerResult:
            if self._synchronized:  # Its all-reduces must be traced in each replica.
                return self._tower.compute(weights, batch, scale)
            return traced(weights, batch, scale, momentum)

        like = traced.structured_outputs
        sums, towers_finite = self._sum_towers(compute, towers, like)
        sums, news = _all_reduce((sums, tf.cast(news, self._sum_type)))
        mean = tf.nest.map_structure(self._mean, sums, like)

        gradients = self._optimizer.add_l2(mean.gradients, weights)
        norm = tf.linalg.global_norm(list(gradients.values()))
        finite = _all_finite([mean.loss, norm, *mean.statistics.values()])
        update = functools.partial(self._update, gradients, norm, mean.statistics, lr)
        tf.cond(finite, update, lambda: None)

        scalars = {"loss": mean.loss}
        scalars |= {f"loss/{name}": value for name, value in mean.losses.items()}
        scalars |= {f"metric/{name}": value for name, value in mean.metrics.items()}
        scalars["grad_norm"] = norm
        if LOSS_SCALE in self._state.variables:
            scalars["loss_scale"] = scale
            self._adjust_loss_scale(scale, finite)
        self._names = list(scalars)
        flags = [tf.cast(finite, tf.float32), tf.cast(news, tf.float32)]
        return tf.stack([*flags, *scalars.values()]), towers_finite

    def _sum_towers(
        self, compute: Callable[[Tensors], TowerResult], towers: Tensors, like: TowerResult
    ) -> tuple[TowerResult, tf.Tensor]:
        """Returns the sums over this replica's towers, and which towers were finite."""
        count = next(iter(towers.values())).shape[0]
        widen = functools.partial(tf.nest.map_structure, lambda x: tf.cast(x, self._sum_type))

        def run(number: Any) -> tuple[TowerResult, tf.Tensor]:
            result = compute({name: tensor[number] for name, tensor in towers.items()})
            norm = tf.linalg.global_norm(list(result.gradients.values()))
            return result, _all_finite([result.loss, norm, *result.statistics.values()])

        def add_one(number: tf.Tensor, sums: TowerResult, finite: tf.Tensor) -> tuple[Any, ...]:
            result, is_finite = run(number)
            sums = tf.nest.map_structure(tf.add, sums, widen(result))
            return number + 1, sums, tf.where(tf.range(count) == number, is_finite, finite)

        # Graph rewrites differ inside and outside a loop, and with them the rounding. So a
        # deterministic run loops even over a single tower.
        if self._synchronized or (count == 1 and not self._train.deterministic):
            result, is_finite = run(0)
            return widen(result), is_finite[None]
        zeros = tf.nest.map_structure(lambda x: tf.zeros(x.shape, self._sum_type), like)
        _, sums, finite = tf.while_loop(
            lambda number, *_: number < count,
            add_one,
            (0, zeros, tf.ones(count, tf.bool)),
            parallel_iterations=1,  # One tower's activations at a time.
        )
        return sums, finite

    def _mean(self, total: tf.Tensor, like: Any) -> tf.Tensor:
        mean = total / (self._train.batch_size // self._train.tower_size)
        return tf.cast(mean if like.dtype.is_floating else tf.round(mean), like.dtype)

    def _update(
        self, gradients: Tensors, norm: tf.Tensor, statistics: Tensors, lr: tf.Tensor
    ) -> None:
        if self._train.clip_norm and not self._train.clip_per_tower:
            factor = self._train.clip_norm / tf.maximum(norm, self._train.clip_norm)
            gradients = {name: gradient * factor for name, gradient in gradients.items()}
        weights = self._state.section(MODEL)
        self._optimizer.apply(gradients, lr, weights, self._state.variables)
        for name, value in statistics.items():
            weights[name].assign(value)
        for name, average in self._state.section(AVERAGE).items():
            average.assign_add((1 - self._train.ema) * (weights[name] - average))

    def _adjust_loss_scale(self, scale: tf.Tensor, finite: tf.Tensor) -> None:
        """All replicas decide from the same reduced gradient, so they keep one scale."""
        good_steps = self._state.variables[GOOD_STEPS]
        streak = (good_steps + 1) * tf.cast(finite, tf.int64)
        factor = tf.where(finite, tf.where(streak >= self._train.loss_scale_every, 2.0, 1.0), 0.5)
        self._state.variables[LOSS_SCALE].assign(tf.clip_by_value(scale * factor, 1, _MAX_LOSS_SCALE))
        good_steps.assign(streak * tf.cast(factor == 1, tf.int64))


def _all_finite(tensors: Iterable[tf.Tensor]) -> tf.Tensor:
    values = [tf.reshape(tf.cast(x, tf.float32), [-1]) for x in tensors]
    return tf.reduce_all(tf.math.is_finite(tf.concat(values, 0)))


def _all_reduce(nested: Any) -> Any:
    """Sums across replicas, packed into one buffer so that it costs one round trip."""
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1:
        return nested
    parts = tf.nest.flatten(nested)
    packed = context.all_reduce("SUM", tf.concat([tf.reshape(x, [-1]) for x in parts], 0))
    pieces = tf.split(packed, [x.shape.num_elements() for x in parts])
    shaped = [tf.reshape(piece, x.shape) for piece, x in zip(pieces, parts, strict=True)]
    return tf.nest.pack_sequence_as(nested, shaped)
