"""The layers of a vision transformer that Keras lacks. Tokens are [batch, tokens, width]."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from typing_extensions import override

from tftrain.layers.shapes import Shape

INITIAL_DEVIATION = 0.02
_LONGEST_PERIOD = 10_000


def sinusoids(grid: Sequence[int], width: int) -> np.ndarray:
    """Returns the positions of Vaswani et al. (2017), for a grid's cells in row-major order."""
    channels = np.arange(width)
    frequencies = _LONGEST_PERIOD ** (-2 * (channels // 2) / width)
    angles = np.outer(np.arange(math.prod(grid)), frequencies)
    table = np.where(channels % 2, np.cos(angles), np.sin(angles))
    return table.reshape(*grid, width).astype(np.float32)


@keras.saving.register_keras_serializable("tftrain")
class Tokens(keras.Layer):
    """Adds to each cell of a map, [batch, *grid, width], its position, and lists the cells.

    The positions keep the grid's shape, so that a warm start can resize them to another.

    Args:
        has_class_token: Whether a learned token goes first.
        learns_positions: Whether the positions are trained. If not, they start as `sinusoids`.
    """

    def __init__(self, *, has_class_token: bool, learns_positions: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.has_class_token = has_class_token
        self.learns_positions = learns_positions

    @override
    def build(self, input_shape: Shape) -> None:
        shape: Any = input_shape[1:]
        self.positions = self.add_weight(
            name="positions",
            shape=shape,
            initializer=_small_noise() if self.learns_positions else "zeros",
            trainable=self.learns_positions,
        )
        if not self.learns_positions:
            self.positions.assign(sinusoids(shape[:-1], shape[-1]))
        if self.has_class_token:
            self.class_token = self.add_weight(
                name="class_token", shape=shape[-1:], initializer=_small_noise()
            )

    @override
    def call(self, cells: tf.Tensor) -> tf.Tensor:
        *grid, width = self.positions.shape
        tokens = keras.ops.reshape(cells + self.positions, (-1, math.prod(grid), width))
        if not self.has_class_token:
            return tokens
        first = keras.ops.zeros_like(tokens[:, :1]) + self.class_token
        return keras.ops.concatenate([first, tokens], axis=1)

    @override
    def compute_output_shape(self, input_shape: Any) -> Shape:
        batch, *grid, width = input_shape
        return batch, math.prod(grid) + self.has_class_token, width

    @override
    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "has_class_token": self.has_class_token,
            "learns_positions": self.learns_positions,
        }


@keras.saving.register_keras_serializable("tftrain")
class Attention(keras.Layer):
    """Computes softmax(Q K' / sqrt(d)) V for each head, from [Q, K, V]. It has no weights.

    Keras's MultiHeadAttention projects by einsum, which on the CPU misses the fused kernels.
    """

    def __init__(self, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = heads

    @override
    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        _, count, width = inputs[0].shape
        head_width = width // self.heads

        def by_head(x: tf.Tensor) -> tf.Tensor:
            return tf.transpose(tf.reshape(x, (-1, count, self.heads, head_width)), (0, 2, 1, 3))

        queries, keys, values = inputs
        logits = tf.matmul(by_head(queries * head_width**-0.5), by_head(keys), transpose_b=True)
        attended = tf.matmul(tf.nn.softmax(logits), by_head(values))
        return tf.reshape(tf.transpose(attended, (0, 2, 1, 3)), (-1, count, width))

    @override
    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return input_shape[0]

    @override
    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"heads": self.heads}


@keras.saving.register_keras_serializable("tftrain")
class LayerScale(keras.Layer):
    """Multiplies each channel by a learned factor (Touvron et al., 2021)."""

    @override
    def build(self, input_shape: Shape) -> None:
        self.gamma = self.add_weight(name="gamma", shape=input_shape[-1:], initializer="ones")

    @override
    def call(self, x: tf.Tensor) -> tf.Tensor:
        return x * self.gamma

    @override
    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


def _small_noise() -> keras.Initializer:
    return keras.initializers.TruncatedNormal(stddev=INITIAL_DEVIATION)
