"""The update rules against Keras's and NumPy, and which weights decay or take another rate."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.configs import make_config
from tests.steps import take_steps, worked_task
from tftrain import InputError
from tftrain.engine.step.fused_optimizer import FusedOptimizer

RATES = [0.1, 0.1, 0.02, 0.02, 0.3]
INITIAL = np.random.default_rng(0).normal(size=(3, 2)).astype(np.float32)
GRADIENTS = np.random.default_rng(1).normal(size=(len(RATES), 3, 2)).astype(np.float32)
UPDATES = list(zip(RATES, GRADIENTS, strict=True))


def our_weight(**settings):
    """Returns the weight after all `UPDATES`, under these `optimizer.*` keys."""
    config = make_config(**{f"optimizer__{name}": value for name, value in settings.items()})
    optimizer = FusedOptimizer(config, {"w": keras.Variable(INITIAL)})
    weights = {"w": tf.Variable(INITIAL)}
    initial = optimizer.initial_values({"w": INITIAL})
    slots = {name: tf.Variable(value) for name, value in initial.items()}
    for rate, gradient in UPDATES:
        optimizer.apply({"w": tf.constant(gradient)}, tf.constant(rate), weights, slots)
    return weights["w"].numpy()


@pytest.mark.parametrize(
    ("settings", "keras_name", "keras_options"),
    [
        ({"name": "sgd", "momentum": 0}, "SGD", {}),
        ({"name": "sgd", "lr_in_velocity": True}, "SGD", {"momentum": 0.9}),
        (
            {"name": "sgdw", "lr_in_velocity": True, "nesterov": True, "weight_decay": 0.3},
            "SGD",
            {"momentum": 0.9, "nesterov": True, "weight_decay": 0.3},
        ),
        ({"name": "adam", "beta1": 0.8, "epsilon": 0.01}, "Adam", {"beta_1": 0.8, "epsilon": 0.01}),
        ({"name": "adamw", "weight_decay": 0.3}, "AdamW", {"weight_decay": 0.3}),
        ({"name": "lamb"}, "Lamb", {}),
    ],
)
def test_rules_match_keras(settings, keras_name, keras_options):
    weight = keras.Variable(INITIAL)
    optimizer = getattr(keras.optimizers, keras_name)(**keras_options)
    for rate, gradient in UPDATES:
        optimizer.learning_rate = rate
        optimizer.apply([tf.constant(gradient)], [weight])
    assert_allclose(our_weight(**settings), weight.numpy(), atol=2e-5)


@pytest.mark.parametrize("nesterov", [False, True])
def test_momentum_without_the_rate_inside_matches_numpy(nesterov):
    weight = INITIAL
    momentum = 0
    for rate, gradient in UPDATES:
        momentum = 0.9 * momentum + gradient
        direction = gradient + 0.9 * momentum if nesterov else momentum
        weight = weight - rate * direction
    assert_allclose(our_weight(name="sgd", nesterov=nesterov), weight, atol=1e-5)


def test_lamb_decays_inside_the_trust_ratio():
    weight = INITIAL
    first = 0
    second = 0
    for count, (rate, gradient) in enumerate(UPDATES, 1):
        first = 0.9 * first + 0.1 * gradient
        second = 0.999 * second + 0.001 * gradient**2
        step = first / (1 - 0.9**count) / np.sqrt(second / (1 - 0.999**count)) + 0.3 * weight
        weight = weight - rate * np.linalg.norm(weight) / np.linalg.norm(step) * step
    assert_allclose(our_weight(name="lamb", weight_decay=0.3), weight, atol=2e-5)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [0.9, 0.9, 0]),
        ({"optimizer__name": "sgdw"}, [0.9, 0.9, 0]),
        ({"optimizer__decay_norm_and_bias": True}, [0.9, 0.9, -0.1]),
        ({"optimizer__no_decay": "b/"}, [0.9, 1, 0]),
        ({"optimizer__lr_multipliers": "*/bias=0.25,b=0.5"}, [0.9, 0.95, 0.75]),
    ],
)
def test_decay_exclusions_and_rate_multipliers(keys, expected):
    def layers():
        return [
            keras.layers.Dense(1, use_bias=False, kernel_initializer="ones", name="a"),
            keras.layers.Dense(1, kernel_initializer="ones", bias_initializer="ones", name="b"),
        ]

    # With inputs of 0, only the bias has a gradient, which is 1.
    (step,) = take_steps(worked_task([0, 0], layers, optimizer__weight_decay=0.1, **keys))
    values = [step.state[f"model/{name}"].item() for name in ("a/kernel", "b/kernel", "b/bias")]
    assert_allclose(values, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"no_decay": "bias"}, "no_decay has the pattern 'bias', which matches no trained"),
        ({"lr_multipliers": "*=2,w=3"}, "no trained variable that an earlier pattern has left"),
    ],
)
def test_a_pattern_that_matches_nothing_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        our_weight(weight_decay=0.1, **settings)
