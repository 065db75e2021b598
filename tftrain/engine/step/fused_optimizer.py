"""The five built-in update rules, on TensorFlow's fused kernels."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.config.rules import lr_multipliers
from tftrain.engine.step.optimizer import Optimizer, Variables, decayed_names, group, layer_factors
from tftrain.internals import apply_kernel

UPDATES = "optimizer/updates"  # The number of steps that were applied.

Slots = Sequence[tf.Variable]


class _Coefficients(NamedTuple):
    """The optimizer's settings as float32 tensors, made once for all the weights of an update."""

    momentum: tf.Tensor
    beta1: tf.Tensor
    beta2: tf.Tensor
    beta1_power: tf.Tensor  # beta1 ** t in update number t, for the bias correction.
    beta2_power: tf.Tensor
    epsilon: tf.Tensor
    weight_decay: tf.Tensor


class FusedOptimizer(Optimizer):
    """Applies SGD, Adam or LAMB to the `trained` weights.

    Beside Keras's rules, which the tests hold them to, these are quicker to trace and to run. They
    also take rate multipliers, and name each slot after its weight. `all_names` includes the frozen
    weights, whose blocks count for `optimizer.layer_decay` too.
    """

    def __init__(
        self,
        config: ConfigDict,
        trained: Mapping[str, keras.Variable],
        all_names: Sequence[str] = (),
    ) -> None:
        settings = config.optimizer
        self._settings = settings
        self._trained = trained
        self._is_sgd = settings.name in ("sgd", "sgdw")
        multipliers = lr_multipliers(config)
        self.groups = group(trained, list(multipliers), "optimizer.lr_multipliers")
        self._multipliers = dict.fromkeys(trained, 1.0)
        for pattern, names in self.groups.items():
            self._multipliers |= dict.fromkeys(names, multipliers[pattern])
        if settings.layer_decay < 1:
            factors = layer_factors(all_names or list(trained), settings.layer_decay)
            self._multipliers = {
                name: own * factors[name] for name, own in self._multipliers.items()
            }
        decayed = decayed_names(trained, settings)
        self.l2_decayed = decayed if settings.name in ("sgd", "adam") else set()
        self._decoupled = decayed - self.l2_decayed

    @override
    def initial_values(self, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        values = {UPDATES: np.array(0, np.int64)}
        for name, weight in self._trained.items():
            for slot_name in self._slot_names(name):
                values[slot_name] = np.zeros(weight.shape, weight.dtype)
        return values

    @override
    def apply(
        self,
        gradients: Mapping[str, tf.Tensor],
        lr: tf.Tensor,
        weights: Variables,
        state: Variables,
    ) -> None:
        coefficients = self._coefficients(updates=state[UPDATES].assign_add(1))
        rates = {multiplier: lr * multiplier for multiplier in set(self._multipliers.values())}
        for name, gradient in gradients.items():
            weight = weights[name]
            slots = [state[slot_name] for slot_name in self._slot_names(name)]
            rate = rates[self._multipliers[name]]
            decays = name in self._decoupled
            if self._settings.name == "lamb":
                _lamb(weight, gradient, rate, slots, coefficients, decays=decays)
            else:
                if decays:
                    _descend(weight, rate * coefficients.weight_decay, weight.read_value())
                rule = self._sgd if self._is_sgd else _adam
                rule(weight, gradient, rate, slots, coefficients)
            constraint = self._trained[name].constraint
            if constraint:
                weight.assign(constraint(weight.read_value()))

    def _coefficients(self, updates: tf.Tensor) -> _Coefficients:
        settings = self._settings
        exponent = tf.cast(updates, tf.float32)
        beta1 = tf.constant(settings.beta1, tf.float32)
        beta2 = tf.constant(settings.beta2, tf.float32)
        return _Coefficients(
            momentum=tf.constant(settings.momentum, tf.float32),
            beta1=beta1,
            beta2=beta2,
            beta1_power=beta1**exponent,
            beta2_power=beta2**exponent,
            epsilon=tf.constant(settings.epsilon, tf.float32),
            weight_decay=tf.constant(settings.weight_decay, tf.float32),
        )

    def _slot_names(self, name: str) -> list[str]:
        if not self._is_sgd:
            return [f"optimizer/first_moment/{name}", f"optimizer/second_moment/{name}"]
        if not self._settings.momentum:
            return []
        # The two conventions hold different quantities, so one must never be read as the other.
        slot = "velocity" if self._settings.lr_in_velocity else "momentum"
        return [f"optimizer/{slot}/{name}"]

    def _sgd(
        self,
        weight: tf.Variable,
        gradient: tf.Tensor,
        rate: tf.Tensor,
        slots: Slots,
        coefficients: _Coefficients,
    ) -> None:
        if not slots:
            _descend(weight, rate, gradient)
            return
        if self._settings.lr_in_velocity:  # v = momentum * v - rate * g;  w += v
            kernel = tf.raw_ops.ResourceApplyKerasMomentum
        else:  # m = momentum * m + g;  w -= rate * m
            kernel = tf.raw_ops.ResourceApplyMomentum
        (accumulator,) = slots
        apply_kernel(
            kernel,
            var=weight,
            accum=accumulator,
            lr=rate,
            grad=gradient,
            momentum=coefficients.momentum,
            use_nesterov=self._settings.nesterov,
        )


def _descend(weight: tf.Variable, rate: tf.Tensor, direction: tf.Tensor) -> None:
    """w -= rate * direction"""
    apply_kernel(tf.raw_ops.ResourceApplyGradientDescent, var=weight, alpha=rate, delta=direction)


def _adam(
    weight: tf.Variable,
    gradient: tf.Tensor,
    rate: tf.Tensor,
    slots: Slots,
    coefficients: _Coefficients,
) -> None:
    first_moment, second_moment = slots
    apply_kernel(
        tf.raw_ops.ResourceApplyAdam,
        var=weight,
        m=first_moment,
        v=second_moment,
        lr=rate,
        grad=gradient,
        beta1=coefficients.beta1,
        beta2=coefficients.beta2,
        beta1_power=coefficients.beta1_power,
        beta2_power=coefficients.beta2_power,
        epsilon=coefficients.epsilon,
    )


def _lamb(
    weight: tf.Variable,
    gradient: tf.Tensor,
    rate: tf.Tensor,
    slots: Slots,
    coefficients: _Coefficients,
    *,
    decays: bool,
) -> None:
    """As in You et al. (2020): the decay is inside the step that the trust ratio scales.

    With Adam's bias-corrected moments m and v:
        step = m / (sqrt(v) + epsilon) + weight_decay * w
        w -= rate * |w| / |step| * step
    """
    value = weight.read_value()
    first_moment, second_moment = slots
    first = first_moment.assign_add((1 - coefficients.beta1) * (gradient - first_moment))
    second = second_moment.assign_add(
        (1 - coefficients.beta2) * (tf.square(gradient) - second_moment)
    )
    denominator = tf.sqrt(second / (1 - coefficients.beta2_power)) + coefficients.epsilon
    step = first / (1 - coefficients.beta1_power) / denominator
    if decays:
        step += coefficients.weight_decay * value
    weight_norm = tf.norm(value)
    step_norm = tf.norm(step)
    trust_ratio = tf.where((weight_norm > 0) & (step_norm > 0), weight_norm / step_norm, 1.0)
    _descend(weight, rate * trust_ratio, step)
