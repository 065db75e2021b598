"""A transformer's operations with their gradients written out, in fewer passes over memory."""

import math
from typing import Any

import tensorflow as tf


def layer_norm(x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Computes gamma * n + beta, with n = (x - mean) / deviation along each row.

    With g = gamma * upstream, the gradient of x is (g - mean(g) - n * mean(g * n)) / deviation.
    """

    @tf.custom_gradient
    def normalize(x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> tuple[tf.Tensor, Any]:
        centred = x - tf.reduce_mean(x, axis=1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), axis=1, keepdims=True)
        inverse_deviation = tf.math.rsqrt(variance + epsilon)
        normalized = centred * inverse_deviation

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            aligned = upstream * normalized
            averaging = gamma[:, None] / x.shape[1]
            residual = upstream * gamma - upstream @ averaging - normalized * (aligned @ averaging)
            gamma_gradient = tf.reduce_sum(aligned, axis=0)
            return residual * inverse_deviation, gamma_gradient, tf.reduce_sum(upstream, axis=0)

        return tf.nn.bias_add(normalized * gamma, beta), gradients

    return normalize(x, gamma, beta)


@tf.custom_gradient
def gelu(x: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """Computes x * cdf(x) for the standard normal, whose derivative is cdf(x) + x * pdf(x)."""
    scaled = x * -math.sqrt(0.5)
    cdf = 0.5 * tf.math.erfc(scaled)

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        return upstream * (cdf - scaled * tf.exp(-tf.square(scaled)) * math.pi**-0.5)

    return x * cdf, gradient


@tf.custom_gradient
def attend(queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """Computes softmax(Q K') V over the last two axes."""
    weights = tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True))
    attended = weights @ values

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
        # The softmax's sum over all keys equals this much shorter one (Dao et al., 2022).
        baseline = tf.reduce_sum(upstream * attended, axis=-1, keepdims=True)
        of_logits = (tf.matmul(upstream, values, transpose_b=True) - baseline) * weights
        of_keys = tf.matmul(of_logits, queries, transpose_a=True)
        return of_logits @ keys, of_keys, tf.matmul(weights, upstream, transpose_a=True)

    return attended, gradients
