"""Compares a layer with a reference, in its outputs and its gradients."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.testing import assert_allclose


class Pass(NamedTuple):
    """The results of one forward and backward pass."""

    output: tf.Tensor
    input_gradient: tf.Tensor
    weight_gradients: list


def random_inputs(shape):
    return tf.constant(np.random.default_rng(0).normal(size=shape), tf.float32)


def upstream_gradient(shape):
    """Random, since a uniform one would hide an output that is in the wrong position."""
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def run_pass(function, x, weights=()):
    with tf.GradientTape() as tape:
        tape.watch(x)
        output = function(x)
        loss = tf.reduce_sum(output * upstream_gradient(output.shape))
    input_gradient, *weight_gradients = tape.gradient(loss, [x, *weights])
    return Pass(output, tf.convert_to_tensor(input_gradient), weight_gradients)


def assert_all_close(actual, expected):
    """Compares two passes, or any other two structures of arrays."""
    for ours, theirs in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
