"""One replica's step: towers, one all-reduce, and an update that is applied whole or not at all."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.engine.step.optimizer import Optimizer
from tftrain.engine.step.packing import clip, norm_of, pack, size_of, unpack
from tftrain.engine.step.state import GOOD_STEPS, LOSS_SCALE, State
from tftrain.engine.step.tower import Tower, TowerResult, TracedTower
from tftrain.rundir.checkpoint import AVERAGE, MODEL
from tftrain.task import Tensors

_MAX_LOSS_SCALE = 2.0**24


class Report(NamedTuple):
    """What a step tells the host. Each tensor costs a copy from the device, so there are two."""

    values: tf.Tensor  # float32, in the order of `Replica.report_names`.
    towers_finite: tf.Tensor  # bool [towers]


class Replica:
    """The work of one device in a training step, which `strategy.run` traces for each device."""

    def __init__(
        self,
        tower: Tower,
        traced: TracedTower,
        optimizer: Optimizer,
        state: State,
        config: ConfigDict,
    ) -> None:
        self._tower = tower
        self._traced = traced
        self._layout = traced.layout
        self._optimizer = optimizer
        self._state = state
        self._train = config.train
        # Sums of a few float32 values are all but exact in float64, so their order is no matter.
        self._sum_type = tf.float64 if config.train.deterministic else tf.float32
        self._weight_decay = config.optimizer.weight_decay
        self._status_names = ["applied", "news", "grad_norm"]
        if LOSS_SCALE in state.variables:
            self._status_names.append("loss_scale")
        self.report_names = [*self._layout.scalar_names, *self._status_names]

    def __call__(
        self, towers: Tensors, lr: tf.Tensor, momentum: tf.Tensor, news: tf.Tensor
    ) -> Report:
        """Takes one step.

        Args:
            towers: this replica's examples, as arrays [towers, tower size, ...].
            lr: the learning rate.
            momentum: batch norm's momentum.
            news: 1 if this worker has something to tell the others, or else 0.
        """
        variables = self._state.section(MODEL)
        weights = {name: variable.read_value() for name, variable in variables.items()}
        loss_scale = tf.convert_to_tensor(self._state.variables.get(LOSS_SCALE, 1.0))

        def compute(batch: Tensors) -> TowerResult:
            if self._tower.synchronized:  # Its all-reduces must be traced in each replica.
                result, _ = self._tower.compute(weights, batch, loss_scale)
                return result
            return self._traced(weights, batch, loss_scale, momentum)

        sums, towers_finite = self._sum_towers(compute, towers)
        mean, news = self._mean_of_replicas(sums, news)

        gradients = self._add_l2(mean.gradients, weights)
        norm = norm_of(gradients)
        # The norm is finite only if every entry is, so it stands in for the gradient.
        finite = mean._replace(gradients=norm[None]).is_finite()
        tf.cond(finite, lambda: self._update(gradients, norm, mean.statistics, lr), lambda: None)
        if LOSS_SCALE in self._state.variables:
            self._adjust_loss_scale(loss_scale, finite)

        applied = tf.cast(finite, tf.float32)
        status = {"applied": applied, "news": news, "grad_norm": norm, "loss_scale": loss_scale}
        status_values = tf.stack([status[name] for name in self._status_names])
        return Report(tf.concat([mean.scalars, status_values], 0), towers_finite)

    def _sum_towers(
        self, compute: Callable[[Tensors], TowerResult], towers: Tensors
    ) -> tuple[TowerResult, tf.Tensor]:
        """Returns the sums over this replica's towers, and which towers were finite."""
        count = next(iter(towers.values())).shape[0]

        def run(number: Any) -> tuple[TowerResult, tf.Tensor]:
            result = compute({name: tensor[number] for name, tensor in towers.items()})
            widened = TowerResult(*(tf.cast(vector, self._sum_type) for vector in result))
            return widened, result.is_finite()

        def add_one(number: tf.Tensor, sums: TowerResult, finite: tf.Tensor) -> tuple[Any, ...]:
            result, is_finite = run(number)
            sums = tf.nest.map_structure(tf.add, sums, result)
            return number + 1, sums, tf.where(tf.range(count) == number, is_finite, finite)

        # Graph rewrites differ inside and outside a loop, and with them the rounding. So a
        # deterministic run loops even over a single tower.
        if self._tower.synchronized or (count == 1 and not self._train.deterministic):
            result, is_finite = run(0)
            return result, is_finite[None]
        zeros = TowerResult(
            scalars=tf.zeros(len(self._layout.scalar_names), self._sum_type),
            gradients=tf.zeros(size_of(self._layout.gradient_shapes), self._sum_type),
            statistics=tf.zeros(size_of(self._layout.statistic_shapes), self._sum_type),
        )
        _, sums, finite = tf.while_loop(
            lambda number, *_: number < count,
            add_one,
            (0, zeros, tf.ones(count, tf.bool)),
            parallel_iterations=1,  # One tower's activations at a time.
        )
        return sums, finite

    def _mean_of_replicas(
        self, sums: TowerResult, news: tf.Tensor
    ) -> tuple[TowerResult, tf.Tensor]:
        """The step's one all-reduce. Returns the mean over all towers, and anybody's news."""
        vectors = list(sums)
        if tf.distribute.get_strategy().num_replicas_in_sync > 1:
            pieces = [*vectors, tf.cast(news[None], self._sum_type)]
            total = tf.distribute.get_replica_context().all_reduce("SUM", tf.concat(pieces, 0))
            *vectors, news = tf.split(total, [piece.shape[0] for piece in pieces])
        towers = self._train.batch_size // self._train.tower_size
        if towers > 1:
            vectors = [vector / towers for vector in vectors]
        mean = TowerResult(*(tf.cast(vector, tf.float32) for vector in vectors))
        return mean, tf.cast(tf.reshape(news, ()), tf.float32)

    def _add_l2(self, gradients: tf.Tensor, weights: Tensors) -> tf.Tensor:
        """L2 decay is part of the gradient, so it comes before clipping."""
        decayed = self._optimizer.l2_decayed
        if not decayed:
            return gradients
        decayed_or_zero = {
            name: weights[name] if name in decayed else tf.zeros(shape)
            for name, shape in self._layout.gradient_shapes.items()
        }
        return gradients + self._weight_decay * pack(decayed_or_zero)

    def _update(
        self, gradients: tf.Tensor, norm: tf.Tensor, statistics: tf.Tensor, lr: tf.Tensor
    ) -> None:
        """Moves the weights, then the statistics, then the averages of both."""
        if self._train.clip_norm and not self._train.clip_per_tower:
            gradients = clip(gradients, norm, self._train.clip_norm)
        weights = self._state.section(MODEL)
        named_gradients = unpack(gradients, self._layout.gradient_shapes)
        self._optimizer.apply(named_gradients, lr, weights, self._state.variables)
        for name, value in unpack(statistics, self._layout.statistic_shapes).items():
            weight = weights[name]
            if not weight.dtype.is_floating:  # A counter, of which the towers give the rise.
                value = tf.cast(weight, tf.int64) + tf.cast(tf.round(value), tf.int64)
            weight.assign(tf.cast(value, weight.dtype), read_value=False)
        share = tf.constant(1 - self._train.ema, tf.float32)
        for name, average in self._state.section(AVERAGE).items():
            average.assign_add(share * (weights[name] - average), read_value=False)

    def _adjust_loss_scale(self, loss_scale: tf.Tensor, finite: tf.Tensor) -> None:
        """Halves the scale after an overflow, and doubles it after enough good steps in a row.

        All replicas decide from the same reduced gradient, so they keep one scale.
        """
        good_steps = self._state.variables[GOOD_STEPS]
        streak = good_steps + 1
        is_due_to_grow = streak >= self._train.loss_scale_every
        growth = tf.where(is_due_to_grow, 2.0, 1.0)
        factor = tf.where(finite, growth, 0.5)
        adjusted = tf.clip_by_value(loss_scale * factor, 1, _MAX_LOSS_SCALE)
        self._state.variables[LOSS_SCALE].assign(adjusted)
        good_steps.assign(tf.where(finite & ~is_due_to_grow, streak, tf.zeros_like(streak)))
