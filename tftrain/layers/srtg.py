"""Squeeze and recursion temporal gates (Stergiou and Poppe, 2020)."""

from typing import Any

import keras
import tensorflow as tf


def cycle_consistent(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """For sequences [batch, time, channels], whether each step finds its own in the other."""

    def distances(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.square(x[:, :, None] - y[:, None]), -1)

    def one_way(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        soft_neighbours = tf.nn.softmax(-distances(x, y)) @ y
        nearest = tf.argmin(distances(soft_neighbours, y), -1, tf.int32)
        return tf.reduce_all(nearest == tf.range(tf.shape(x)[1]), -1)

    a, b = tf.cast(a, tf.float32), tf.cast(b, tf.float32)
    return one_way(a, b) & one_way(b, a)


@keras.saving.register_keras_serializable("tftrain")
class SRTG(keras.Layer):
    """Scales [batch, time, height, width, channels] by what two LSTMs make of its mean over space.

    With `gate`, a clip whose LSTM output is not cycle-consistent with that mean passes unchanged.
    """

    def __init__(self, gate: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.gate = gate

    def build(self, input_shape: tuple[int, ...]) -> None:
        channels = input_shape[-1]
        # cuDNN's LSTM cannot be compiled by XLA, and these sequences are short.
        self.lstm1, self.lstm2 = (
            keras.layers.LSTM(
                channels, return_sequences=True, use_cudnn=False, dtype=self.dtype_policy
            )
            for _ in range(2)
        )
        for lstm in (self.lstm1, self.lstm2):
            lstm.build((None, None, channels))

    def call(self, x: tf.Tensor) -> tf.Tensor:
        squeezed = tf.reduce_mean(x, (2, 3))
        recurrent = self.lstm2(self.lstm1(squeezed))
        if self.gate:
            is_open = cycle_consistent(squeezed, recurrent)[:, None, None]
            recurrent = tf.where(is_open, recurrent, tf.ones_like(recurrent))
        return x * recurrent[:, :, None, None]

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"gate": self.gate}
