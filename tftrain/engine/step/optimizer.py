"""Update rules, weight decay and rate multipliers, on flat named state."""

import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.config.rules import lr_multipliers
from tftrain.errors import InputError, abbreviate

UPDATES = "optimizer/updates"

Variables = Mapping[str, tf.Variable]
Slots = Sequence[tf.Variable]
Numbers = Mapping[str, tf.Tensor]


class Optimizer:
    """Keras's optimizers reduce across replicas by themselves and name their slots by build order.

    So the rules stand here, on TensorFlow's fused kernels, and the tests hold them to Keras's.
    """

    def __init__(self, config: ConfigDict, trained: Mapping[str, Any]) -> None:
        """`trained` maps names to the model's Keras variables."""
        self._settings = settings = config.optimizer
        self._trained = trained
        self._is_sgd = settings.name in ("sgd", "sgdw")
        factors = lr_multipliers(config)
        self.groups = _group(trained, list(factors), "optimizer.lr_multipliers")
        self._factors = {n: factors[p] for p, names in self.groups.items() for n in names}
        spared = {
            name
            for pattern in settings.no_decay
            for name in _group(trained, [pattern], "optimizer.no_decay")[pattern]
        }
        if not settings.decay_norm_and_bias:
            spared |= {name for name, weight in trained.items() if len(weight.shape) < 2}
        decayed = set(trained) - spared if settings.weight_decay else set()
        # The step adds L2 decay to the gradient, before it clips.
        self.l2_decayed = decayed if settings.name in ("sgd", "adam") else set()
        self._decoupled = decayed - self.l2_decayed

    def initial_values(self) -> dict[str, np.ndarray]:
        values = {UPDATES: np.array(0, np.int64)}
        for name, weight in self._trained.items():
            values |= {slot: np.zeros(weight.shape, weight.dtype) for slot in self._slots(name)}
        return values

    def apply(
        self,
        gradients: Mapping[str, tf.Tensor],
        lr: tf.Tensor,
        weights: Variables,
        state: Variables,
    ) -> None:
        """Updates this replica's copy of the weights and of the slots in `state`."""
        settings = self._settings
        count = tf.cast(state[UPDATES].assign_add(1), tf.float32)
        names = ("momentum", "beta1", "beta2", "epsilon", "weight_decay")
        numbers = {name: tf.constant(settings[name], tf.float32) for name in names}
        numbers |= {f"{name}_power": numbers[name] ** count for name in ("beta1", "beta2")}
        rates = {factor: lr * factor for factor in {1.0, *self._factors.values()}}
        for name, gradient in gradients.items():
            weight, slots = weights[name], [state[slot] for slot in self._slots(name)]
            rate = rates[self._factors.get(name, 1.0)]
            decays = name in self._decoupled
            if settings.name == "lamb":
                _lamb(weight, gradient, rate, slots, numbers, decays)
            else:
                if decays:
                    _descend(weight, rate * numbers["weight_decay"], weight.read_value())
                if self._is_sgd:
                    self._sgd(weight, gradient, rate, slots, numbers)
                else:
                    _adam(weight, gradient, rate, slots, numbers)
            if constraint := self._trained[name].constraint:
                weight.assign(constraint(weight.read_value()))

    def _slots(self, name: str) -> list[str]:
        if not self._is_sgd:
            return [f"optimizer/first_moment/{name}", f"optimizer/second_moment/{name}"]
        # The two conventions hold different quantities, so one must never be read as the other.
        slot = "velocity" if self._settings.lr_in_velocity else "momentum"
        return [f"optimizer/{slot}/{name}"] if self._settings.momentum else []

    def _sgd(
        self,
        weight: tf.Variable,
        gradient: tf.Tensor,
        rate: tf.Tensor,
        slots: Slots,
        numbers: Numbers,
    ) -> None:
        if not slots:
            _descend(weight, rate, gradient)
            return
        ops, settings = tf.raw_ops, self._settings
        kernel = (
            ops.ResourceApplyKerasMomentum if settings.lr_in_velocity else ops.ResourceApplyMomentum
        )
        kernel(
            var=weight.handle,
            accum=slots[0].handle,
            lr=rate,
            grad=gradient,
            momentum=numbers["momentum"],
            use_nesterov=settings.nesterov,
        )


def _descend(weight: tf.Variable, rate: tf.Tensor, direction: tf.Tensor) -> None:
    tf.raw_ops.ResourceApplyGradientDescent(var=weight.handle, alpha=rate, delta=direction)


def _adam(
    weight: tf.Variable, gradient: tf.Tensor, rate: tf.Tensor, slots: Slots, numbers: Numbers
) -> None:
    names = ("beta1", "beta2", "beta1_power", "beta2_power", "epsilon")
    tf.raw_ops.ResourceApplyAdam(
        var=weight.handle,
        m=slots[0].handle,
        v=slots[1].handle,
        lr=rate,
        grad=gradient,
        **{name: numbers[name] for name in names},
    )


def _lamb(
    weight: tf.Variable,
    gradient: tf.Tensor,
    rate: tf.Tensor,
    slots: Slots,
    numbers: Numbers,
    decays: bool,
) -> None:
    """As in You et al. (2020): the decay is inside the step that the trust ratio scales."""
    value = weight.read_value()
    first = slots[0].assign_add((1 - numbers["beta1"]) * (gradient - slots[0]))
    second = slots[1].assign_add((1 - numbers["beta2"]) * (tf.square(gradient) - slots[1]))
    spread = tf.sqrt(second / (1 - numbers["beta2_power"])) + numbers["epsilon"]
    step = first / (1 - numbers["beta1_power"]) / spread
    if decays:
        step += numbers["weight_decay"] * value
    weight_norm, step_norm = tf.norm(value), tf.norm(step)
    trust = tf.where((weight_norm > 0) & (step_norm > 0), weight_norm / step_norm, 1.0)
    _descend(weight, rate * trust, step)


def _group(names: Iterable[str], patterns: Sequence[str], key: str) -> dict[str, list[str]]:
    """Gives each name to the first pattern that matches its start. `*` matches anything."""
    left = list(names)
    groups = {}
    for pattern in patterns:
        groups[pattern] = [name for name in left if fnmatch.fnmatchcase(name, pattern + "*")]
        if not groups[pattern]:
            raise InputError(
                f"{key} has the pattern {pattern!r}, which matches no trained variable"
                f"{' that an earlier pattern has left' if len(groups) > 1 else ''}. "
                f"Their names look like: {abbreviate(names, 3)}."
            )
        taken = set(groups[pattern])
        left = [name for name in left if name not in taken]
    return groups
