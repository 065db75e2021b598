"""Squeeze and recursion temporal gates (Stergiou and Poppe, 2020)."""

from typing import Any

import keras
import tensorflow as tf
from typing_extensions import override

from tftrain import internals


@keras.saving.register_keras_serializable("tftrain")
class SRTG(keras.Layer):
    """Scales [batch, time, height, width, channels] by what two LSTMs make of its mean over space.

        squeezed = mean over height and width of x    [batch, time, channels]
        scales = lstm2(lstm1(squeezed))               [batch, time, channels]
        y[n, t, h, w, c] = x[n, t, h, w, c] * scales[n, t, c]

    With `gate`, a clip whose `squeezed` and `scales` are not cycle-consistent passes unchanged.
    """

    def __init__(self, *, gate: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.gate = gate

    @override
    def build(self, input_shape: tuple[int, ...]) -> None:
        channels = input_shape[-1]
        # Checkpoints know the two by these attributes' names.
        self.lstm1 = self._make_lstm(channels)
        self.lstm2 = self._make_lstm(channels)
        for lstm in (self.lstm1, self.lstm2):
            lstm.build((None, None, channels))

    @override
    def call(self, x: tf.Tensor) -> tf.Tensor:
        squeezed = tf.reduce_mean(x, axis=(2, 3))
        scales = _apply(self.lstm2, _apply(self.lstm1, squeezed))
        if self.gate:
            is_open = cycle_consistent(squeezed, scales)[:, None, None]
            scales = tf.where(is_open, scales, tf.ones_like(scales))
        return x * scales[:, :, None, None]

    @override
    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    @override
    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"gate": self.gate}

    def _make_lstm(self, channels: int) -> keras.layers.LSTM:
        # cuDNN's LSTM cannot be compiled by XLA, and these sequences are short.
        return keras.layers.LSTM(
            channels, return_sequences=True, use_cudnn=False, dtype=self.dtype_policy
        )


def _apply(lstm: keras.layers.LSTM, sequences: tf.Tensor) -> tf.Tensor:
    """Unrolls under XLA, where each turn of a gradient's loop makes a GPU wait for its host."""
    if not internals.under_xla() or sequences.shape[1] is None:
        return lstm(sequences)
    states = lstm.get_initial_state(tf.shape(sequences)[0])
    outputs = []
    for inputs in tf.unstack(sequences, axis=1):
        output, states = lstm.cell(inputs, states)
        outputs.append(output)
    return tf.stack(outputs, axis=1)


def cycle_consistent(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Whether each step of either sequence is matched to the same step of the other.

    The soft nearest neighbour of a[t] in b is the sum over s of softmax(-|a[t] - b[s]|^2) * b[s].
    The step is matched to the step of b that lies nearest to that neighbour.

    Args:
        a: [batch, time, channels].
        b: [batch, time, channels].

    Returns:
        Booleans, [batch].
    """
    a = tf.cast(a, tf.float32)
    b = tf.cast(b, tf.float32)
    return _matches_same_steps(a, b) & _matches_same_steps(b, a)


def _matches_same_steps(queries: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    soft_neighbours = tf.nn.softmax(-_squared_distances(queries, targets)) @ targets
    distances = _squared_distances(soft_neighbours, targets)
    matched_steps = tf.argmin(distances, axis=-1, output_type=tf.int32)
    steps = tf.range(tf.shape(queries)[1])
    return tf.reduce_all(matched_steps == steps, axis=-1)


def _squared_distances(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Returns |a[n, t] - b[n, s]|^2 as [n, t, s]."""
    return tf.reduce_sum(tf.square(a[:, :, None] - b[:, None]), axis=-1)
