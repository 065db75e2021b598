"""One replica's step: towers, one all-reduce, and an update that is applied whole or not at all."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.engine.step.optimizer import Optimizer
from tftrain.engine.step.packing import pack, unpack
from tftrain.engine.step.state import GOOD_STEPS, LOSS_SCALE, State
from tftrain.engine.step.tower import Tower, TowerResult, clip, norm_of
from tftrain.rundir.checkpoint import AVERAGE, MODEL
from tftrain.task import Tensors

_MAX_LOSS_SCALE = 2.0**24


class Replica:
    def __init__(
        self, tower: Tower, optimizer: Optimizer, state: State, config: ConfigDict
    ) -> None:
        self._state = state
        self._tower = tower
        self._optimizer = optimizer
        self._train = config.train
        self._synchronized = tower.synchronized
        # Sums of a few float32 values are all but exact in float64, so their order is no matter.
        self._sum_type = tf.float64 if config.train.deterministic else tf.float32
        self._weight_decay = config.optimizer.weight_decay

    def __call__(
        self, traced: Any, towers: Tensors, lr: tf.Tensor, momentum: tf.Tensor, news: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the step's report, and which of this replica's towers were finite."""
        weights = {name: v.read_value() for name, v in self._state.section(MODEL).items()}
        scale = tf.convert_to_tensor(self._state.variables.get(LOSS_SCALE, 1.0))

        def compute(batch: Tensors) -> TowerResult:
            if self._synchronized:  # Its all-reduces must be traced in each replica.
                return self._tower.compute(weights, batch, scale)
            return traced(weights, batch, scale, momentum)

        sizes = [x.shape[0] for x in traced.structured_outputs]
        total, towers_finite = self._sum_towers(compute, towers, sizes)
        mean, news = self._mean_of_replicas(total, news)

        gradients = self._add_l2(mean.gradients, weights)
        norm = norm_of(gradients)
        # The norm is finite only if every entry is, so it stands in for the gradient.
        finite = mean._replace(gradients=norm[None]).is_finite()
        tf.cond(finite, lambda: self._update(gradients, norm, mean.statistics, lr), lambda: None)
        if LOSS_SCALE in self._state.variables:
            self._adjust_loss_scale(scale, finite)
        own = tf.stack([tf.cast(finite, tf.float32), news, norm, scale])
        return tf.concat([own, mean.scalars], 0), towers_finite

    def _sum_towers(
        self, compute: Callable[[Tensors], TowerResult], towers: Tensors, sizes: list[int]
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Returns the sums over this replica's towers, and which towers were finite."""
        count = next(iter(towers.values())).shape[0]

        def run(number: Any) -> tuple[list[tf.Tensor], tf.Tensor]:
            result = compute({name: tensor[number] for name, tensor in towers.items()})
            return [tf.cast(x, self._sum_type) for x in result], result.is_finite()

        def add_one(number: tf.Tensor, sums: list[tf.Tensor], finite: tf.Tensor) -> tuple[Any, ...]:
            result, is_finite = run(number)
            sums = [total + x for total, x in zip(sums, result, strict=True)]
            return number + 1, sums, tf.where(tf.range(count) == number, is_finite, finite)

        # Graph rewrites differ inside and outside a loop, and with them the rounding. So a
        # deterministic run loops even over a single tower.
        if self._synchronized or (count == 1 and not self._train.deterministic):
            result, is_finite = run(0)
            return result, is_finite[None]
        _, sums, finite = tf.while_loop(
            lambda number, *_: number < count,
            add_one,
            (0, [tf.zeros(size, self._sum_type) for size in sizes], tf.ones(count, tf.bool)),
            parallel_iterations=1,  # One tower's activations at a time.
        )
        return sums, finite

    def _mean_of_replicas(
        self, sums: list[tf.Tensor], news: tf.Tensor
    ) -> tuple[TowerResult, tf.Tensor]:
        """The step's one all-reduce. Returns the mean over all towers, and anybody's news."""
        if tf.distribute.get_strategy().num_replicas_in_sync > 1:
            packed = tf.concat([*sums, tf.cast(news[None], self._sum_type)], 0)
            packed = tf.distribute.get_replica_context().all_reduce("SUM", packed)
            *sums, news = tf.split(packed, [*(x.shape[0] for x in sums), 1])
        towers = self._train.batch_size // self._train.tower_size
        mean = TowerResult(*(tf.cast(x / towers if towers > 1 else x, tf.float32) for x in sums))
        return mean, tf.cast(tf.reshape(news, ()), tf.float32)

    def _add_l2(self, gradients: tf.Tensor, weights: Tensors) -> tf.Tensor:
        """L2 decay is part of the gradient, so it comes before clipping."""
        if not (decayed := self._optimizer.l2_decayed):
            return gradients
        shapes = self._tower.gradients.items()
        pulled = {
            name: weights[name] if name in decayed else tf.zeros(size) for name, size in shapes
        }
        return gradients + self._weight_decay * pack(pulled)

    def _update(
        self, gradients: tf.Tensor, norm: tf.Tensor, statistics: tf.Tensor, lr: tf.Tensor
    ) -> None:
        if self._train.clip_norm and not self._train.clip_per_tower:
            gradients = clip(gradients, norm, self._train.clip_norm)
        weights = self._state.section(MODEL)
        self._optimizer.apply(
            unpack(gradients, self._tower.gradients), lr, weights, self._state.variables
        )
        for name, value in unpack(statistics, self._tower.statistics).items():
            if not weights[name].dtype.is_floating:
                value = tf.cast(weights[name], tf.int64) + tf.cast(tf.round(value), tf.int64)
            weights[name].assign(tf.cast(value, weights[name].dtype), read_value=False)
        share = tf.constant(1 - self._train.ema, tf.float32)
        for name, average in self._state.section(AVERAGE).items():
            average.assign_add(share * (weights[name] - average), read_value=False)

    def _adjust_loss_scale(self, scale: tf.Tensor, finite: tf.Tensor) -> None:
        """All replicas decide from the same reduced gradient, so they keep one scale."""
        good_steps = self._state.variables[GOOD_STEPS]
        streak = (good_steps + 1) * tf.cast(finite, tf.int64)
        factor = tf.where(finite, tf.where(streak >= self._train.loss_scale_every, 2.0, 1.0), 0.5)
        self._state.variables[LOSS_SCALE].assign(
            tf.clip_by_value(scale * factor, 1, _MAX_LOSS_SCALE)
        )
        good_steps.assign(streak * tf.cast(factor == 1, tf.int64))
