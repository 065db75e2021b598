"""Update rules, weight decay and rate multipliers, on flat named state."""

import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.config.rules import lr_multipliers
from tftrain.errors import InputError, some

UPDATES = "optimizer/updates"

Variables = Mapping[str, tf.Variable]


class Optimizer:
    """Keras's optimizers reduce across replicas by themselves and name their slots by build order.

    So the rules stand here, on TensorFlow's fused kernels, and the tests hold them to Keras's.
    """

    def __init__(self, config: ConfigDict, trained: Mapping[str, Any]) -> None:
        """`trained` maps names to the model's Keras variables."""
        self._settings = settings = config.optimizer
        self._trained = trained
        self._is_sgd = settings.name in ("sgd", "sgdw")
        self._decay_is_l2 = settings.name in ("sgd", "adam")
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
        self._decayed = set(trained) - spared if settings.weight_decay else set()

    def first_values(self) -> dict[str, np.ndarray]:
        values = {UPDATES: np.array(0, np.int64)}
        for name, weight in self._trained.items():
            values |= {slot: np.zeros(weight.shape, weight.dtype) for slot in self._slots(name)}
        return values

    def add_l2(
        self, gradients: dict[str, tf.Tensor], weights: Mapping[str, tf.Tensor]
    ) -> dict[str, tf.Tensor]:
        """L2 decay is part of the gradient, so it comes before clipping."""
        names = [name for name in gradients if self._decay_is_l2 and name in self._decayed]
        decay = self._settings.weight_decay
        return gradients | {name: gradients[name] + decay * weights[name] for name in names}

    def apply(
        self, gradients: Mapping[str, tf.Tensor], lr: tf.Tensor, weights: Variables, state: Variables
    ) -> None:
        """Updates this replica's copy of the weights and of the slots in `state`."""
        count = tf.cast(state[UPDATES] + 1, tf.float32)
        state[UPDATES].assign_add(1)
        powers = (self._settings.beta1**count, self._settings.beta2**count)
        for name, gradient in gradients.items():
            weight, slots = weights[name], [state[slot] for slot in self._slots(name)]
            rate = lr * self._factors[name] if name in self._factors else lr
            decoupled = name in self._decayed and not self._decay_is_l2
            decay = self._settings.weight_decay if decoupled else 0
            if self._settings.name == "lamb":
                self._lamb(weight, gradient, rate, slots, powers, decay)
            else:
                if decay:
                    weight.assign_sub(rate * decay * weight)
                if self._is_sgd:
                    self._sgd(weight, gradient, rate, slots)
                else:
                    self._adam(weight, gradient, rate, slots, powers)
            if constraint := self._trained[name].constraint:
                weight.assign(constraint(weight.read_value()))

    def _slots(self, name: str) -> list[str]:
        if not self._is_sgd:
            return [f"optimizer/first_moment/{name}", f"optimizer/second_moment/{name}"]
        # The two conventions hold different quantities, so one must never be read as the other.
        slot = "velocity" if self._settings.lr_in_velocity else "momentum"
        return [f"optimizer/{slot}/{name}"] if self._settings.momentum else []

    def _sgd(
        self, weight: tf.Variable, gradient: tf.Tensor, rate: tf.Tensor, slots: list[tf.Variable]
    ) -> None:
        if not slots:
            weight.assign_sub(rate * gradient)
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
            momentum=settings.momentum,
            use_nesterov=settings.nesterov,
        )

    def _adam(
        self,
        weight: tf.Variable,
        gradient: tf.Tensor,
        rate: tf.Tensor,
        slots: list[tf.Variable],
        powers: tuple[tf.Tensor, tf.Tensor],
    ) -> None:
        tf.raw_ops.ResourceApplyAdam(
            var=weight.handle,
            m=slots[0].handle,
            v=slots[1].handle,
            beta1_power=powers[0],
            beta2_power=powers[1],
            lr=rate,
            beta1=self._settings.beta1,
            beta2=self._settings.beta2,
            epsilon=self._settings.epsilon,
            grad=gradient,
        )

    def _lamb(
        self,
        weight: tf.Variable,
        gradient: tf.Tensor,
        rate: tf.Tensor,
        slots: list[tf.Variable],
        powers: tuple[tf.Tensor, tf.Tensor],
        decay: float,
    ) -> None:
        """As in You et al. (2020): the decay is inside the step that the trust ratio scales."""
        settings = self._settings
        first = settings.beta1 * slots[0] + (1 - settings.beta1) * gradient
        second = settings.beta2 * slots[1] + (1 - settings.beta2) * tf.square(gradient)
        step = first / (1 - powers[0]) / (tf.sqrt(second / (1 - powers[1])) + settings.epsilon)
        if decay:
            step += decay * weight
        weight_norm, step_norm = tf.norm(weight), tf.norm(step)
        trust = tf.where((weight_norm > 0) & (step_norm > 0), weight_norm / step_norm, 1.0)
        slots[0].assign(first)
        slots[1].assign(second)
        weight.assign_sub(rate * trust * step)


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
                f"Their names look like: {some(names, 3)}."
            )
        taken = set(groups[pattern])
        left = [name for name in left if name not in taken]
    return groups
