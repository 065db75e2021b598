"""The transformer's own layers, against Keras's."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.graph.layer_checks import assert_all_close, random_inputs, run_pass
from tftrain.layers import placement
from tftrain.layers.tokens import Attention, Gelu, Patches, TokenNorm


def assert_same_in_training(ours, stock, x):
    rng = np.random.default_rng(0)
    passes = []
    for layer in (ours, stock):
        layer.build(x.shape)
    weights = [rng.uniform(-1, 1, weight.shape) for weight in stock.weights]
    for layer in (ours, stock):
        layer.set_weights(weights)
        passes.append(run_pass(functools.partial(layer, training=True), x, layer.weights))
    assert_all_close(*passes)


@pytest.mark.parametrize("on_cpu", [True, False], ids=["cpu", "gpu"])
@pytest.mark.parametrize(("size", "window"), [((6, 8), (3, 2)), ((4, 3, 12), (2, 3, 4))], ids=str)
def test_patches_are_a_convolution_whose_stride_is_its_window(monkeypatch, size, window, on_cpu):
    monkeypatch.setattr(placement, "on_cpu", lambda: on_cpu)
    stock = getattr(keras.layers, f"Conv{len(window)}D")(5, window, strides=window)
    assert_same_in_training(Patches(5, window), stock, random_inputs((2, *size, 3)))


@pytest.mark.parametrize("shape", [(3, 7), (2, 5, 7)], ids=str)
def test_token_norm_is_keras_layer_norm(shape):
    stock = keras.layers.LayerNormalization(epsilon=0.1)
    assert_same_in_training(TokenNorm(0.1), stock, 2 + 3 * random_inputs(shape))


def test_gelu_is_keras_gelu():
    assert_same_in_training(Gelu(), keras.layers.Activation("gelu"), 3 * random_inputs((4, 50)))


def test_attention_is_keras_dot_product_attention():
    def ours(x):
        return Attention(heads=2)(tf.unstack(x), training=True)

    def stock(x):
        by_head = tf.unstack(tf.reshape(x, (3, 2, 5, 2, 4)))
        return tf.reshape(keras.ops.dot_product_attention(*by_head), (2, 5, 8))

    x = random_inputs((3, 2, 5, 8))
    assert_all_close(run_pass(ours, x), run_pass(stock, x))
