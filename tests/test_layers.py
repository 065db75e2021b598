import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tftrain.layers import placement
from tftrain.layers.convolution import Conv
from tftrain.layers.normalization import BatchNorm


def outputs_and_gradients(function, layer, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
        loss = tf.reduce_sum(y * np.random.default_rng(1).normal(size=y.shape))
    return [y, *tape.gradient(loss, [x, *layer.trainable_weights]), *layer.get_weights()]


def assert_all_close(ours, stock):
    for mine, theirs in zip(ours, stock, strict=True):
        assert_allclose(mine, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("on_cpu", [True, False])
@pytest.mark.parametrize("sizes", [(4, 8, 6), (5, 7, 9)])
@pytest.mark.parametrize(
    ("kernel", "strides"),
    [
        ((1, 3, 3), (1, 1, 1)),
        ((1, 7, 7), (1, 2, 2)),
        ((3, 1, 1), (1, 1, 1)),
        ((3, 1, 1), (2, 1, 1)),
        ((1, 1, 1), (2, 2, 2)),
        ((3, 3, 3), (2, 2, 2)),
        ((3, 7, 7), (1, 2, 2)),
        ((3, 3), (2, 2)),
    ],
)
def test_conv_matches_stock_padding_and_convolution(monkeypatch, kernel, strides, sizes, on_cpu):
    monkeypatch.setattr(placement, "on_cpu", lambda: on_cpu)
    shape = (2, *sizes[-len(kernel) :], 3)
    x = tf.constant(np.random.default_rng(0).normal(size=shape), tf.float32)
    ours = Conv(4, kernel, strides)
    stock = getattr(keras.layers, f"Conv{len(kernel)}D")(4, kernel, strides, use_bias=False)
    pad = getattr(keras.layers, f"ZeroPadding{len(kernel)}D")([size // 2 for size in kernel])
    ours(x), stock(pad(x))
    stock.set_weights(ours.get_weights())
    expected = outputs_and_gradients(lambda x: stock(pad(x)), stock, x)
    assert_all_close(outputs_and_gradients(ours, ours, x), expected)
    any_size = tf.function(ours, input_signature=[tf.TensorSpec([None] * len(shape[1:]) + [3])])
    assert_allclose(any_size(x), expected[0], atol=1e-4)


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("shape", [(6, 5), (3, 4, 4, 5), (2, 3, 4, 4, 5), (1, 1, 1, 1, 5)])
def test_batch_norm_matches_stock_in_outputs_gradients_and_statistics(shape, affine):
    rng = np.random.default_rng(0)
    x = tf.constant(rng.normal(2, 3, shape), tf.float32)
    ours, stock = (
        kind(momentum=0.7, epsilon=0.01, scale=affine, center=affine)
        for kind in (BatchNorm, keras.layers.BatchNormalization)
    )
    ours.build(shape), stock.build(shape)
    ours.set_weights([rng.uniform(0.5, 2, 5) for _ in ours.weights])
    stock.set_weights(ours.get_weights())
    for training in (True, False):
        assert_all_close(
            outputs_and_gradients(lambda x, t=training: ours(x, training=t), ours, x),
            outputs_and_gradients(lambda x, t=training: stock(x, training=t), stock, x),
        )
