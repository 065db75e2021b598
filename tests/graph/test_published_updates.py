"""The fine-tuning recipes for video, against the update rules of the libraries that they follow."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.configs import make_config
from tftrain.engine.step.fused_optimizer import FusedOptimizer
from tftrain.schedules import Schedule

MOMENTUM = 0.9
DECAY = 0.005
STEPS = [0, 1, 2499, 2500, 2501, 7500, 9999]  # On both sides of VMZ's drops.
# Each variable's shape, and whether both libraries decay it.
VARIABLES = {
    "backbone/stem/conv/kernel": ((2, 2), True),
    "backbone/stem/conv_norm/gamma": ((2,), True),
    "backbone/stem/conv_norm/beta": ((2,), False),
    "head/kernel": ((2, 2), True),
    "head/bias": ((2,), False),
}


def vmz_update(step, velocity, gradient):
    """Returns the change and the velocity under Caffe2's Nesterov, at 2e-4 for each of 8 GPUs."""
    rate = 2e-4 * 8 * 0.1 ** (step // (2 * 40_000 // 32))
    new_velocity = MOMENTUM * velocity + rate * gradient
    return MOMENTUM * velocity - (1 + MOMENTUM) * new_velocity, new_velocity


def mxnet_update(step, velocity, gradient):
    new_velocity = MOMENTUM * velocity - 1e-4 * gradient
    return new_velocity, new_velocity


@pytest.mark.parametrize(
    ("recipe", "update"), [("r2plus1d_34_hmdb51", vmz_update), ("r2plus1d_34_ucf101", mxnet_update)]
)
def test_a_recipe_moves_each_kind_of_weight_as_its_source_does(recipe, update):
    config = make_config(f"video/{recipe}")
    trained = {
        name: keras.Variable(np.zeros(shape), dtype="float32")
        for name, (shape, _) in VARIABLES.items()
    }
    optimizer = FusedOptimizer(config, trained)
    assert config.optimizer.weight_decay == DECAY
    assert optimizer.l2_decayed == {name for name, (_, decays) in VARIABLES.items() if decays}

    schedule = Schedule(config, examples=9537)
    weights = {name: tf.Variable(weight.numpy()) for name, weight in trained.items()}
    initial = optimizer.initial_values({name: each.numpy() for name, each in weights.items()})
    state = {name: tf.Variable(value) for name, value in initial.items()}
    expected = 0.0
    velocity = 0.0
    for step in STEPS:
        gradients = {name: tf.ones_like(weight) for name, weight in weights.items()}
        rate = tf.cast(schedule.learning_rate(step), tf.float32)
        optimizer.apply(gradients, rate, weights, state)
        change, velocity = update(step, velocity, gradient=1.0)
        expected += change
    for name, weight in weights.items():
        assert_allclose(weight.numpy(), expected, rtol=1e-5, err_msg=name)
