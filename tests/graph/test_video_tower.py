"""The video task's tower, traced with open sizes as multigrid needs it on GPUs."""

import math

import numpy as np
import pytest
import tensorflow as tf

from tests.configs import make_config
from tftrain.engine.network import Network
from tftrain.engine.step.tower import Tower
from tftrain.loading.batches import BN_GROUPS, SEEDS
from tftrain.tasks import make_task

OPEN_SPECS = {
    "clip": tf.TensorSpec([None, None, None, None, 3], tf.uint8),
    "label": tf.TensorSpec([None], tf.int64),
    BN_GROUPS: tf.TensorSpec([None], tf.float32),
    SEEDS: tf.TensorSpec([None, 2], tf.int32),
}


@pytest.mark.parametrize(
    ("precision", "xla", "norm"),
    [("bfloat16", True, "batch"), ("float16", False, "batch"), ("float32", False, "group")],
)
def test_it_runs_on_open_shapes_in_each_mode(precision, xla, norm):
    config = make_config(
        "video/small", train__precision=precision, train__xla=xla, model__norm=norm, model__width=2
    )
    task = make_task(config)
    task.classes = list("abcd")
    network = Network(task, config)
    batch = {
        "clip": np.random.default_rng(0).integers(0, 256, (4, 2, 8, 8, 3), np.uint8),
        "label": np.arange(4),
        BN_GROUPS: np.zeros(2, np.float32),
        SEEDS: np.ones((1, 2), np.int32),
    }
    loss_scale = 8.0
    momentum = 0.0
    inputs = (network.initial_weights(), batch, loss_scale, momentum)
    traced = Tower(task, network, config).traced(OPEN_SPECS)
    result = traced.function(*tf.nest.map_structure(tf.constant, inputs))
    assert result.is_finite()
    assert np.abs(result.gradients).max() > 0
    assert result.scalars[0].numpy() == pytest.approx(math.log(4), abs=0.1)
