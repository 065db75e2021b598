"""The optimizer and the learning-rate schedule that a config names."""

import functools
import inspect
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule
from ml_collections import ConfigDict

from tftrain import internals
from tftrain.config.engine_keys import COMPILED, FUSED_RULES, KERAS_RULES
from tftrain.config.rules import keyword_arguments
from tftrain.engine.network import Network
from tftrain.engine.step.fused_optimizer import FusedOptimizer
from tftrain.engine.step.keras_optimizer import KerasOptimizer, rules_of
from tftrain.engine.step.optimizer import Optimizer, decayed_names
from tftrain.errors import InputError
from tftrain.references import find_callable, is_reference
from tftrain.schedules import Curve

_BLOCK_STEPS = 1000


def make_optimizer(config: ConfigDict, network: Network) -> Optimizer:
    """Returns the optimizer of `optimizer.name`, for the network's trained weights."""
    trained = {name: network.weights[name] for name in network.trained}
    if config.optimizer.name in FUSED_RULES:
        return FusedOptimizer(config, trained, list(network.weights))
    if config.optimizer.name == COMPILED:
        optimizer = _without_loss_scale(network.model.optimizer)
    else:
        optimizer = _from_config(config.optimizer, trained)
    if config.train.ema and any(rule.use_ema for rule in rules_of(optimizer)):
        raise InputError("train.ema and the optimizer's use_ema both keep an average. Use one.")
    return KerasOptimizer(optimizer, network.weights, network.trained)


def keras_curve(config: ConfigDict, optimizer: Optimizer) -> Curve | None:
    """Returns the rates of a Keras schedule, if the config names one or the optimizer has one."""
    name = config.schedule.name
    if isinstance(optimizer, KerasOptimizer):
        own = internals.given_rate(optimizer.optimizer)
        if isinstance(own, LearningRateSchedule):
            if name != "constant":
                raise InputError(
                    f"The optimizer has its own schedule, {type(own).__name__}, and schedule.name "
                    f"is {name}. Set schedule.name=constant, or give the optimizer a plain rate."
                )
            return _HostCurve(own)
    if not is_reference(name):
        return None
    arguments = keyword_arguments(config.schedule.arguments, "schedule.arguments")
    schedule = _call(find_callable(name, "schedule.name"), arguments, "schedule", name)
    if not isinstance(schedule, LearningRateSchedule):
        raise InputError(
            f"schedule.name is {name}, which returned {type(schedule).__name__}. It must return a "
            "keras.optimizers.schedules.LearningRateSchedule."
        )
    return _HostCurve(schedule)


class _HostCurve:
    """Evaluates a Keras schedule on the CPU, in blocks, since a call can outlast a small step."""

    def __init__(self, schedule: LearningRateSchedule) -> None:
        def rates_from(first: tf.Tensor) -> tf.Tensor:
            steps = tf.range(first, first + _BLOCK_STEPS)
            return tf.map_fn(
                lambda step: tf.cast(schedule(step), tf.float32),
                steps,
                fn_output_signature=tf.float32,
            )

        traced = tf.function(rates_from, [tf.TensorSpec((), tf.int64)])

        @functools.lru_cache(maxsize=2)
        def block(number: int) -> np.ndarray:
            with tf.device("CPU:0"):
                return traced(number * _BLOCK_STEPS).numpy()

        self._block = block

    def __call__(self, done: np.ndarray) -> np.ndarray:
        places = (divmod(int(step), _BLOCK_STEPS) for step in done.flat)
        rates = [self._block(number)[offset] for number, offset in places]
        return np.reshape(np.array(rates, np.float64), done.shape)


def _from_config(settings: ConfigDict, trained: dict[str, keras.Variable]) -> keras.Optimizer:
    name = settings.name
    if name in KERAS_RULES:
        make = getattr(keras.optimizers, KERAS_RULES[name])
    else:
        make = find_callable(name, "optimizer.name")
    arguments = keyword_arguments(settings.arguments, "optimizer.arguments")
    if "learning_rate" in inspect.signature(make).parameters:
        arguments.setdefault("learning_rate", settings.lr)
    if settings.weight_decay:
        if "weight_decay" in arguments:
            raise InputError("optimizer.arguments and optimizer.weight_decay both set the decay.")
        arguments["weight_decay"] = settings.weight_decay
    optimizer = _without_loss_scale(_call(make, arguments, "optimizer", name))
    if not isinstance(optimizer, keras.Optimizer):
        raise InputError(
            f"optimizer.name is {name}, which returned {type(optimizer).__name__}. It must return "
            "a Keras optimizer."
        )
    _check_rate(optimizer, settings)
    if settings.weight_decay:
        decayed = decayed_names(trained, settings)
        excluded = [weight for name, weight in trained.items() if name not in decayed]
        for rule in rules_of(optimizer):
            rule.exclude_from_weight_decay(excluded)
    return optimizer


def _check_rate(optimizer: keras.Optimizer, settings: ConfigDict) -> None:
    """The step feeds in `optimizer.lr`, which must not replace another rate unnoticed."""
    if isinstance(optimizer, keras.optimizers.MultiOptimizer):
        if settings.lr != 1:
            raise InputError(
                "The optimizers in a MultiOptimizer have their own rates, which optimizer.lr "
                f"would multiply by {settings.lr:g}. Set optimizer.lr=1."
            )
    elif not isinstance(internals.given_rate(optimizer), LearningRateSchedule):
        rate = float(optimizer.learning_rate)
        if not math.isclose(rate, settings.lr, rel_tol=1e-6):
            raise InputError(
                f"The optimizer was made with the rate {rate:g}, and optimizer.lr is "
                f"{settings.lr:g}. Set the rate by optimizer.lr, which a function of yours gets "
                "as its argument learning_rate."
            )


def _call(function: Any, arguments: dict[str, Any], section: str, name: str) -> Any:
    try:
        return function(**arguments)
    except (TypeError, ValueError) as error:
        given = ", ".join(f"{each}={value!r}" for each, value in arguments.items())
        raise InputError(f"{name}({given}) failed: {error}. Check {section}.arguments.") from error


def _without_loss_scale(optimizer: Any) -> Any:
    """The step scales the loss by itself, with one scale for all replicas."""
    is_wrapped = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    return optimizer.inner_optimizer if is_wrapped else optimizer
