"""Batch norm against Keras's, the groups of group norm, and the normalisation of pixels."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.graph.layer_checks import assert_all_close, random_inputs, run_pass
from tests.steps import take_steps, worked_task
from tftrain import runtime
from tftrain.layers import placement
from tftrain.layers.normalization import (
    BatchNorm,
    NormalizePixels,
    make_norm,
    masked_batch_statistics,
)


def ours_and_stock(shape, **settings):
    """Returns our batch norm and Keras's, with the same random weights."""
    ours = BatchNorm(**settings)
    stock = keras.layers.BatchNormalization(**settings)
    ours.build(shape)
    stock.build(shape)
    rng = np.random.default_rng(0)
    ours.set_weights([rng.uniform(0.5, 2, shape[-1]) for _ in ours.weights])
    stock.set_weights(ours.get_weights())
    return ours, stock


def fused_kernel_input(graph):
    (fused,) = (op for op in graph.get_operations() if op.type == "FusedBatchNormV3")
    return fused.inputs[0]


def layer_pass(layer, x, *, training):
    return run_pass(functools.partial(layer, training=training), x, layer.trainable_weights)


@pytest.mark.quick
@pytest.mark.parametrize("affine", [True, False], ids=["affine", "plain"])
@pytest.mark.parametrize(
    "shape", [(6, 5), (3, 4, 5), (3, 4, 4, 8), (2, 3, 4, 4, 5), (1, 1, 1, 1, 5)], ids=str
)
def test_batch_norm_matches_stock_in_outputs_gradients_and_statistics(shape, affine):
    x = 2 + 3 * random_inputs(shape)
    ours, stock = ours_and_stock(shape, momentum=0.7, epsilon=0.01, scale=affine, center=affine)
    for training in (True, False):
        expected = layer_pass(stock, x, training=training)
        assert_all_close(layer_pass(ours, x, training=training), expected)
        assert_all_close(ours.get_weights(), stock.get_weights())


@pytest.mark.parametrize("on_cpu", [True, False], ids=["cpu", "gpu"])
def test_grouped_batch_norm_equals_stock_on_each_group(monkeypatch, on_cpu):
    monkeypatch.setattr(placement, "on_cpu", lambda: on_cpu)
    x = random_inputs((6, 2, 3, 3, 5))
    ours, stock = ours_and_stock(x.shape, momentum=0)
    ours.groups = tf.constant(3)

    def stock_on_each_group(x):
        return tf.concat([stock(group, training=True) for group in tf.split(x, 3)], axis=0)

    expected = run_pass(stock_on_each_group, x, stock.trainable_weights)
    assert_all_close(layer_pass(ours, x, training=True), expected)
    groups = np.reshape(x, (3, -1, 5))
    assert_allclose(ours.moving_mean, groups.mean(axis=1).mean(axis=0), atol=1e-6)
    assert_allclose(ours.moving_variance, groups.var(axis=1).mean(axis=0), rtol=1e-5)


def test_masked_examples_stay_out_of_the_statistics():
    x = random_inputs((4, 3, 3, 5))
    example_mask = np.array([True, False, True, False])
    ours, stock = ours_and_stock(x.shape)
    with masked_batch_statistics(tf.constant(example_mask)):
        output = ours(x, training=True)
    assert_all_close(output[example_mask], stock(x[example_mask], training=True))
    assert_all_close(ours.get_weights(), stock.get_weights())


class MaskedNorm(keras.Layer):
    """Normalises the rows whose first value is positive. The others are padding."""

    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(3)
        self.norm = BatchNorm(momentum=0.5)

    def call(self, x):
        is_real = x[:, 0] > 0
        with masked_batch_statistics(is_real):
            return tf.where(is_real[:, None], tf.sin(self.norm(self.dense(x))), 0.0)


def test_synchronized_statistics_leave_out_the_padding_of_every_replica():
    """One device takes Keras's own masked statistics, of the whole batch."""
    rows = np.random.default_rng(0).uniform(1, 3, (8, 2))
    rows[[1, 4, 5, 7], 0] = -9  # Three rows of one tower are left, and one of the other.

    def layers():
        return [MaskedNorm()]

    (synchronized,) = take_steps(worked_task(rows, layers, bn__sync=True), devices=2)
    (whole,) = take_steps(worked_task(rows, layers, train__tower_size=8))
    assert_all_close(synchronized.state, whole.state)


def test_the_mask_ends_with_its_block():
    x = random_inputs((2, 5))
    ours, stock = ours_and_stock(x.shape)
    with masked_batch_statistics(tf.constant([True, False])):
        pass
    assert_all_close(ours(x, training=True), stock(x, training=True))


@pytest.mark.parametrize(
    ("channels", "groups"), [(3, 1), (8, 2), (45, 9), (64, 16), (230, 23), (512, 32), (37, 1)]
)
def test_group_norm_takes_up_to_32_equal_groups_of_4_channels_or_more(channels, groups):
    assert make_norm("group", channels, 1e-5, "norm").groups == groups


def test_pixels_are_normalised_by_the_layers_weights():
    layer = NormalizePixels(mean=(0, 0.5, 1), deviation=(1, 0.25, 2))
    pixels = np.uint8([[255, 0, 51]])
    assert_allclose(layer(pixels), [[1, -2, -0.4]], rtol=1e-6)
    layer.mean.assign([0, 0, 0])
    assert_allclose(layer(pixels), [[1, 0, 0.1]], rtol=1e-6)


def test_batch_norm_keeps_bfloat16_where_the_processor_has_it(monkeypatch):
    monkeypatch.setattr(runtime, "has_bfloat16", lambda: True)
    x = tf.cast(2 + 3 * random_inputs((4, 6, 6, 5)), tf.bfloat16)
    ours, stock = ours_and_stock(x.shape, momentum=0.7, dtype="mixed_bfloat16")

    def in_float32(layer):
        def apply(x):
            return tf.cast(layer(tf.cast(x, tf.bfloat16), training=True), tf.float32)

        return run_pass(apply, tf.cast(x, tf.float32), layer.trainable_weights)

    passes = [tf.nest.flatten(in_float32(layer)) for layer in (ours, stock)]
    for actual, expected in zip(*passes, strict=True):
        assert_allclose(actual, expected, atol=2**-7 * np.abs(expected).max())
    assert_all_close(ours.get_weights(), stock.get_weights())
    graph = tf.function(lambda x: ours(x, training=True)).get_concrete_function(x).graph
    assert fused_kernel_input(graph).dtype == tf.bfloat16


@pytest.mark.parametrize(
    ("policy", "onednn", "channels", "in_kernel"),
    [
        ("float32", True, 45, 48),
        ("float32", True, 24, 24),
        ("float32", True, 1, 1),
        ("float32", False, 45, 45),
        ("mixed_bfloat16", True, 24, 32),
    ],
)
def test_onednn_gets_whole_registers_of_channels(monkeypatch, policy, onednn, channels, in_kernel):
    monkeypatch.setattr(runtime, "has_bfloat16", lambda: True)
    monkeypatch.setattr(runtime, "uses_onednn", lambda: onednn)
    shape = (None, 3, None, channels)
    norm, _ = ours_and_stock(shape, dtype=policy)
    train = tf.function(lambda x: norm(x, training=True))
    graph = train.get_concrete_function(tf.TensorSpec(shape)).graph
    assert fused_kernel_input(graph).shape[-1] == in_kernel
    assert graph.outputs[0].shape.as_list() == list(shape)
