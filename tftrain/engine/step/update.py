"""From the mean over all towers to the next state, which is taken whole or not at all."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.engine.step.optimizer import Optimizer, Variables
from tftrain.engine.step.packing import clip, norm_of, pack, unpack
from tftrain.engine.step.state import GOOD_STEPS, LOSS_SCALE
from tftrain.engine.step.tower import TowerLayout, TowerResult
from tftrain.rundir.checkpoint import AVERAGE, MODEL, section

_MAX_LOSS_SCALE = 2.0**24


class Update:
    """Applies a step's mean to one copy of the state, unless something in it is not finite.

    Args:
        layout: what is where in the mean.
        optimizer: the rule for the trained weights.
        config: the run's config.
        variables: any copy of the state.
        compiled: whether XLA compiles it. On a GPU that turns a launch for each variable into a
            few, and keeps the choice of whether to update on the device.

    Attributes:
        status_names: the meaning of each value that a call returns.
    """

    def __init__(
        self,
        layout: TowerLayout,
        optimizer: Optimizer,
        config: ConfigDict,
        variables: Variables,
        *,
        compiled: bool,
    ) -> None:
        self._layout = layout
        self._optimizer = optimizer
        self._train = config.train
        self._weight_decay = config.optimizer.weight_decay
        self._is_compiled = compiled
        self.status_names = ["skipped", "grad_norm"]
        if LOSS_SCALE in variables:
            self.status_names.append("loss_scale")
        is_traced_apart = compiled or optimizer.reduces_in_replicas
        self._function = self._trace(variables) if is_traced_apart else self._update

    def __call__(self, variables: Variables, mean: TowerResult, lr: tf.Tensor) -> tf.Tensor:
        """Updates the variables, and returns the status as a float32 vector."""
        return self._function(variables, mean, lr)

    def _trace(self, variables: Variables) -> Any:
        """Traces the update once, outside the replicas. As arguments, any copy's variables do."""
        mean = TowerResult(*(tf.TensorSpec([size]) for size in self._layout.sizes))
        function = tf.function(self._update, jit_compile=self._is_compiled, autograph=False)
        return function.get_concrete_function(variables, mean, tf.TensorSpec([]))

    def _update(self, variables: Variables, mean: TowerResult, lr: tf.Tensor) -> tf.Tensor:
        gradients = self._add_l2(mean.gradients, section(variables, MODEL))
        norm = norm_of(gradients)
        # The norm is finite only if every entry is, so it stands in for the gradient.
        finite = mean._replace(gradients=norm[None]).is_finite()

        def move() -> None:
            self._move(variables, gradients, norm, mean.statistics, lr)

        if self._is_compiled:
            _undo_unless(finite, move, variables)
        else:
            tf.cond(finite, move, lambda: None)

        status = [tf.cast(~finite, tf.float32), norm]
        if LOSS_SCALE in variables:
            loss_scale = variables[LOSS_SCALE].read_value()
            self._adjust_loss_scale(variables, loss_scale, finite)
            status.append(loss_scale)
        return tf.stack(status)

    def _add_l2(self, gradients: tf.Tensor, weights: Variables) -> tf.Tensor:
        """L2 decay is part of the gradient, so it comes before clipping."""
        decayed = self._optimizer.l2_decayed
        if not decayed:
            return gradients
        decayed_or_zero = {
            name: weights[name].read_value() if name in decayed else tf.zeros(shape)
            for name, shape in self._layout.gradient_shapes.items()
        }
        return gradients + self._weight_decay * pack(decayed_or_zero)

    def _move(
        self,
        variables: Variables,
        gradients: tf.Tensor,
        norm: tf.Tensor,
        statistics: tf.Tensor,
        lr: tf.Tensor,
    ) -> None:
        """Moves the statistics, then the weights, then the averages of both.

        A layer may assign to a weight that is also trained, and the optimizer goes on from there.
        """
        if self._train.clip_norm and not self._train.clip_per_tower:
            gradients = clip(gradients, norm, self._train.clip_norm)
        weights = section(variables, MODEL)
        for name, value in unpack(statistics, self._layout.statistic_shapes).items():
            weight = weights[name]
            if not weight.dtype.is_floating:  # A counter, of which the towers give the rise.
                value = tf.cast(weight, tf.int64) + tf.cast(tf.round(value), tf.int64)
            weight.assign(tf.cast(value, weight.dtype), read_value=False)
        named_gradients = unpack(gradients, self._layout.gradient_shapes)
        if not self._optimizer.moves_unreached:
            for name in self._layout.unreached:
                del named_gradients[name]
        self._optimizer.apply(named_gradients, lr, weights, variables)
        if self._train.ema:
            self._move_averages(weights, section(variables, AVERAGE))

    def _move_averages(self, weights: Variables, averages: Variables) -> None:
        share = tf.constant(1 - self._train.ema, tf.float32)
        for name, average in averages.items():
            average.assign_add(share * (weights[name] - average), read_value=False)

    def _adjust_loss_scale(
        self, variables: Variables, loss_scale: tf.Tensor, finite: tf.Tensor
    ) -> None:
        """Halves the scale after an overflow, and doubles it after enough good steps in a row.

        All replicas decide from the same reduced gradient, so they keep one scale.
        """
        good_steps = variables[GOOD_STEPS]
        streak = good_steps + 1
        is_due_to_grow = streak >= self._train.loss_scale_every
        growth = tf.where(is_due_to_grow, 2.0, 1.0)
        factor = tf.where(finite, growth, 0.5)
        adjusted = tf.clip_by_value(loss_scale * factor, 1, _MAX_LOSS_SCALE)
        variables[LOSS_SCALE].assign(adjusted)
        good_steps.assign(tf.where(finite & ~is_due_to_grow, streak, tf.zeros_like(streak)))


def _undo_unless(condition: tf.Tensor, change: Callable[[], None], variables: Variables) -> None:
    """Does what a branch would, for which even XLA has the host read the condition."""
    before = {name: variable.read_value() for name, variable in variables.items()}
    change()
    for name, variable in variables.items():
        chosen = tf.where(condition, variable.read_value(), before[name])
        variable.assign(chosen, read_value=False)
