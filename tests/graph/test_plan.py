"""The figures in the lines that open a run's log."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests import toy
from tests.configs import make_config
from tests.steps import make_setup
from tftrain.config import resolve
from tftrain.engine.training.plan import describe_plan
from tftrain.engine.training.work import multiply_adds
from tftrain.tasks.fit.task import FitTask


def test_the_plan_of_a_partly_frozen_model():
    config = make_config(
        train__trainable="head",
        optimizer__lr=0.5,
        optimizer__lr_multipliers="head/bias=2",
        data__threads=3,
    )
    assert describe_plan(make_setup(toy.Toy(config), devices=2)).splitlines() == [
        "Devices: 2 CPU (float32, deterministic)",
        "Step: 16 examples in 4 towers of 4; 6 steps, 2.4 epochs",
        "Schedule: sgd, constant; "
        "0.5 at step 1, 0.5 at step 2, 0.5 at step 3, 0.5 at step 4, 0.5 at step 6",
        "Data: 40 train examples",
        "Loading: 3 threads, up to 4 GB ahead",
        # The layers are dense from 5 to 6, batch norm, and dense from 6 to 3.
        f"Model: {18 + 3} trainable and {30 + 6 + 24} frozen parameters; "
        f"{30 + 18} multiply-adds per example",
        "Frozen: body/, norm/",
        "Rate x2: head/bias (1 variables, 3 parameters)",
    ]


def test_multiply_adds_of_each_kind_of_product():
    def count(function, *shapes):
        specs = [tf.TensorSpec(shape) for shape in shapes]
        traced = tf.function(function, autograph=False).get_concrete_function(*specs)
        return multiply_adds(traced.graph)

    def convolve(image, kernel):
        return tf.nn.conv2d(image, kernel, 1, "VALID")

    def convolve_depthwise(image, kernel):
        return tf.nn.depthwise_conv2d(image, kernel, [1, 1, 1, 1], "VALID")

    def multiply_transposed(left, right):
        return tf.matmul(left, right, transpose_b=True)

    assert count(convolve, [1, 4, 4, 5], [3, 3, 5, 7]) == (2 * 2 * 7) * (3 * 3 * 5)
    assert count(convolve_depthwise, [1, 4, 4, 5], [3, 3, 5, 2]) == (2 * 2 * 10) * (3 * 3)
    assert count(multiply_transposed, [2, 3], [5, 3]) == (2 * 5) * 3
    assert count(multiply_transposed, [7, 2, 3], [7, 5, 3]) == (7 * 2 * 5) * 3


@pytest.mark.parametrize(
    ("width", "stated", "expected"),
    [
        (2, {}, (100, 100, 512)),
        (2, {"log.every": "7", "eval.batch_size": "3"}, (7, 7, 3)),
        (2**12, {}, (3, 20, 96)),  # A step has 32 * 2**24 multiply-adds, and a little more.
        (2, {"train.eager": "true"}, (1, 20, 32)),
    ],
)
def test_a_smaller_compiled_model_gets_more_work_in_each_call(width, stated, expected):
    model = keras.Sequential([keras.layers.Dense(width, kernel_initializer="ones") for _ in "12"])
    model.compile("sgd", "mse")
    data = {"train": (np.ones((4, 1)), np.ones((4, 1)))}
    config = make_setup(FitTask(resolve({"task": "fit"}, stated), model, data)).config
    assert (config.train.steps_per_call, config.log.every, config.eval.batch_size) == expected
