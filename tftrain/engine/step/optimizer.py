"""Update rules, weight decay and rate multipliers, on flat named state."""

import fnmatch
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.config.rules import lr_multipliers
from tftrain.errors import InputError, abbreviate
from tftrain.internals import apply_kernel

UPDATES = "optimizer/updates"  # The number of steps that were applied.

Variables = Mapping[str, tf.Variable]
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


class Optimizer:
    """Applies SGD, Adam or LAMB to the `trained` weights, on TensorFlow's fused kernels.

    Keras's optimizers reduce across replicas by themselves and name their slots by build order.
    So the rules stand here, and the tests hold them to Keras's.

    Attributes:
        groups: the names of the weights under each pattern of `optimizer.lr_multipliers`.
        l2_decayed: the weights whose decay the step must add to the gradient, before it clips.
    """

    def __init__(self, config: ConfigDict, trained: Mapping[str, keras.Variable]) -> None:
        settings = config.optimizer
        self._settings = settings
        self._trained = trained
        self._is_sgd = settings.name in ("sgd", "sgdw")
        multipliers = lr_multipliers(config)
        self.groups = _group(trained, list(multipliers), "optimizer.lr_multipliers")
        self._multipliers = dict.fromkeys(trained, 1.0)
        for pattern, names in self.groups.items():
            self._multipliers |= dict.fromkeys(names, multipliers[pattern])
        decayed = _decayed_names(trained, settings)
        self.l2_decayed = decayed if settings.name in ("sgd", "adam") else set()
        self._decoupled = decayed - self.l2_decayed

    def initial_values(self) -> dict[str, np.ndarray]:
        """Returns the optimizer's part of the state at step 0."""
        values = {UPDATES: np.array(0, np.int64)}
        for name, weight in self._trained.items():
            for slot_name in self._slot_names(name):
                values[slot_name] = np.zeros(weight.shape, weight.dtype)
        return values

    def apply(
        self,
        gradients: Mapping[str, tf.Tensor],
        lr: tf.Tensor,
        weights: Variables,
        state: Variables,
    ) -> None:
        """Updates this replica's copy of the weights and of the slots in `state`."""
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


def _decayed_names(trained: Mapping[str, keras.Variable], settings: ConfigDict) -> set[str]:
    excluded: set[str] = set()
    for pattern in settings.no_decay:  # One at a time, because these patterns may overlap.
        excluded.update(_group(trained, [pattern], "optimizer.no_decay")[pattern])
    if not settings.decay_norm_and_bias:
        excluded.update(name for name, weight in trained.items() if len(weight.shape) < 2)
    return set(trained) - excluded if settings.weight_decay else set()


def _group(names: Collection[str], patterns: Sequence[str], key: str) -> dict[str, list[str]]:
    """Gives each name to the first pattern that matches its start. `*` matches anything."""
    remaining = list(names)
    groups: dict[str, list[str]] = {}
    for pattern in patterns:
        matches = [name for name in remaining if fnmatch.fnmatchcase(name, pattern + "*")]
        if not matches:
            qualifier = " that an earlier pattern has left" if groups else ""
            raise InputError(
                f"{key} has the pattern {pattern!r}, which matches no trained variable{qualifier}. "
                f"Their names look like: {abbreviate(names, 3)}."
            )
        groups[pattern] = matches
        taken = set(matches)
        remaining = [name for name in remaining if name not in taken]
    return groups
