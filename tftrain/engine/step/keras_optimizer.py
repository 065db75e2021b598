"""Any Keras optimizer, with its variables in the run's flat state."""

import contextlib
import functools
import hashlib
import warnings
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from typing_extensions import override

from tftrain import internals
from tftrain.engine.step.optimizer import Optimizer, Variables
from tftrain.errors import InputError, abbreviate
from tftrain.rundir.checkpoint import AVERAGE

_DIGEST_LENGTH = 8  # Hexadecimal digits.


class KerasOptimizer(Optimizer):
    """Runs a Keras optimizer's own `apply` on one replica's copy of the state.

    It gets the mean gradient of all towers, so its clipping is that of the whole batch. Its rate
    comes from the host, like that of the built-in rules.

    Args:
        optimizer: one that has been built already goes on from its present state.
        weights: all of the model's weights, by name.
        trained: the names of those that it is to update.

    Attributes:
        optimizer: as given.
    """

    moves_unreached = False
    reduces_in_replicas = True

    def __init__(
        self, optimizer: keras.Optimizer, weights: Mapping[str, keras.Variable], trained: list[str]
    ) -> None:
        self.optimizer = optimizer
        self._weights = weights
        self._trained = trained
        self._names = {id(weight): name for name, weight in weights.items()}
        if optimizer.built:
            self._check_built_for_trained()

    @override
    def initial_values(self, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        if not self.optimizer.built:
            for name in self._trained:  # A slot may start as a copy of its weight.
                self._weights[name].assign(weights[name])
            trained = [self._weights[name] for name in self._trained]
            with tf.device(trained[0].value.device):  # Where `model.fit` would need them.
                self.optimizer.build(trained)
        return {name: np.asarray(slot.numpy()) for name, slot in self._slots().items()}

    @override
    def apply(
        self,
        gradients: Mapping[str, tf.Tensor],
        lr: tf.Tensor,
        weights: Variables,
        state: Variables,
    ) -> None:
        optimizer = self.optimizer
        names = self._optimized_names()
        stand_ins = [(self._weights[name], weights[name]) for name in names]
        stand_ins += [(slot, state[name]) for name, slot in self._slots().items()]
        with contextlib.ExitStack() as stack:
            stack.enter_context(internals.redirected([optimizer, *rules_of(optimizer)], stand_ins))
            for rule in rules_of(optimizer):
                rate = lr if rule is optimizer else lr * _own_rate(rule)
                stack.enter_context(internals.replaced_rate(rule, rate))
                if _is_plain_adam(rule):
                    fused = functools.partial(_fused_adam_step, rule)
                    stack.enter_context(internals.replaced_method(rule, "update_step", fused))
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "Gradients do not exist")  # The tower has warned.
            optimizer.apply(
                [self._as_expected(name, gradients.get(name)) for name in names],
                [self._weights[name] for name in names],
            )

    def take_state(self, values: Mapping[str, Any]) -> None:
        """Puts the slots of a checkpoint into the optimizer's own variables."""
        for name, slot in self._slots().items():
            slot.assign(values[name])

    def _as_expected(self, name: str, gradient: tf.Tensor | None) -> tf.Tensor | None:
        """The optimizer takes a gradient to have its weight's type, and to be of a scaled loss."""
        if gradient is None:
            return None
        return self.optimizer.scale_loss(tf.cast(gradient, self._weights[name].dtype))

    def _optimized_names(self) -> list[str]:
        return [self._names[id(weight)] for weight in internals.optimized_weights(self.optimizer)]

    def _slots(self) -> dict[str, keras.Variable]:
        """Returns the optimizer's variables under their names in the state, but for its rates.

        Keras tells slots apart only by their order. So the names hold a digest of the rule and
        the weights, and a checkpoint's slots are never taken for those of another weight.
        """
        rules = rules_of(self.optimizer)
        rates = {id(internals.given_rate(rule)) for rule in (self.optimizer, *rules)}
        averages = {
            id(average): AVERAGE + self._names[id(weight)]
            for rule in rules
            for weight, average in internals.moving_averages(rule)
        }
        slots = [slot for slot in self.optimizer.variables if id(slot) not in rates]
        layout = [type(rule).__name__ for rule in rules] + self._optimized_names()
        layout += [str(tuple(slot.shape)) for slot in slots]
        digest = hashlib.sha256("\0".join(layout).encode()).hexdigest()[:_DIGEST_LENGTH]
        prefix = f"optimizer/{type(self.optimizer).__name__}-{digest}/"
        return {
            averages.get(id(slot), f"{prefix}{number}"): slot for number, slot in enumerate(slots)
        }

    def _check_built_for_trained(self) -> None:
        known = {id(weight) for weight in internals.optimized_weights(self.optimizer)}
        unknown = [name for name in self._trained if id(self._weights[name]) not in known]
        if unknown or not known <= self._names.keys():
            what = abbreviate(unknown) or "this model alone"
            raise InputError(
                f"The optimizer has been used before, and was not built for {what}. "
                "Compile the model with a new optimizer."
            )


def rules_of(optimizer: keras.Optimizer) -> list[keras.Optimizer]:
    """Returns the optimizers inside a MultiOptimizer, or else the one itself."""
    if isinstance(optimizer, keras.optimizers.MultiOptimizer):
        return list(optimizer.optimizers)
    return [optimizer]


def _is_plain_adam(optimizer: keras.Optimizer) -> bool:
    is_stock = type(optimizer) in (keras.optimizers.Adam, keras.optimizers.AdamW)
    return is_stock and not optimizer.amsgrad and "update_step" not in vars(optimizer)


def _fused_adam_step(
    adam: keras.optimizers.Adam, gradient: tf.Tensor, weight: tf.Variable, rate: tf.Tensor
) -> None:
    """Computes Keras's formula in one pass over the weight, where Keras takes a dozen."""
    first_moment, second_moment = internals.adam_moments(adam, weight)
    settings = (adam.iterations + 1, rate, adam.beta_1, adam.beta_2, adam.epsilon)
    step, rate, beta1, beta2, epsilon = (keras.ops.cast(each, weight.dtype) for each in settings)
    internals.apply_kernel(
        tf.raw_ops.ResourceApplyAdam,
        var=weight,
        m=first_moment,
        v=second_moment,
        lr=rate,
        grad=gradient,
        beta1=beta1,
        beta2=beta2,
        beta1_power=beta1**step,
        beta2_power=beta2**step,
        epsilon=epsilon,
    )


def _own_rate(optimizer: keras.Optimizer) -> Any:
    """Returns an inner optimizer's rate. As a variable, it would tie the step to one device."""
    rate = internals.given_rate(optimizer)
    if isinstance(rate, keras.Variable):
        with tf.init_scope():
            return float(rate.numpy())
    return tf.cast(optimizer.learning_rate, tf.float32)
