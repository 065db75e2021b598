"""The layers of a vision transformer that Keras lacks. Tokens are [batch, tokens, width]."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from typing_extensions import override

from tftrain.layers import cpu_tokens, placement
from tftrain.layers.shapes import Shape, dimensions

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
class Patches(keras.Layer):
    """Projects each patch of an image or a clip, as a convolution whose stride is its window.

    On the CPU it is one matrix product. With AVX2, oneDNN's gradient of so large a kernel takes
    as long as all the rest of a small transformer's step.

    Args:
        width: The length of a token.
        window: The size of a patch along each axis. It divides the input's.
    """

    def __init__(self, width: int, window: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width = width
        self.window = tuple(window)

    @override
    def build(self, input_shape: Any) -> None:
        if any(np.mod(input_shape[1:-1], self.window)):
            raise ValueError(f"Patches of {self.window} do not divide {input_shape[1:-1]}.")
        shape = (*self.window, input_shape[-1], self.width)
        self.kernel = self.add_weight(name="kernel", shape=shape, initializer="glorot_uniform")
        self.bias = self.add_weight(name="bias", shape=(self.width,), initializer="zeros")

    @override
    def call(self, x: tf.Tensor) -> tf.Tensor:
        if not placement.on_cpu():
            return keras.ops.conv(x, self.kernel, self.window) + self.bias
        grid = self.compute_output_shape(x.shape)[1:-1]
        split_sizes = [size for pair in zip(grid, self.window, strict=True) for size in pair]
        x = tf.reshape(x, [-1, *split_sizes, x.shape[-1]])
        last = x.shape.rank - 1
        x = tf.transpose(x, [0, *range(1, last, 2), *range(2, last, 2), last])
        weights = keras.ops.reshape(self.kernel, (-1, self.width))
        tokens = tf.reshape(x, [-1, weights.shape[0]]) @ weights + self.bias
        return tf.reshape(tokens, [-1, *grid, self.width])

    @override
    def compute_output_shape(self, input_shape: Any) -> Shape:
        batch, *size, _ = input_shape
        grid = [length // side for length, side in zip(size, self.window, strict=True)]
        return batch, *grid, self.width

    @override
    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"width": self.width, "window": self.window}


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

    There may be fewer queries than keys. Keras's MultiHeadAttention projects by einsum, which on
    the CPU misses the fused kernels.
    """

    def __init__(self, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = heads

    @override
    def call(self, inputs: Sequence[tf.Tensor], *, training: bool | None = None) -> tf.Tensor:
        _, count, width = inputs[0].shape
        head_width = width // self.heads

        def by_head(x: tf.Tensor) -> tf.Tensor:
            split = tf.reshape(x, (-1, x.shape[1], self.heads, head_width))
            return tf.transpose(split, (0, 2, 1, 3))

        queries, keys, values = inputs
        queries, keys, values = map(by_head, (queries * head_width**-0.5, keys, values))
        if _trains_on_cpu(self, training):
            attended = cpu_tokens.attend(queries, keys, values)
        else:
            attended = tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True)) @ values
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


@keras.saving.register_keras_serializable("tftrain")
class TokenNorm(keras.layers.LayerNormalization):
    """Keras's layer norm over the last axis, which trains on the CPU in half the passes."""

    def __init__(self, epsilon: float, **kwargs: Any) -> None:
        super().__init__(epsilon=epsilon, **kwargs)

    @override
    def call(self, inputs: tf.Tensor, *, training: bool | None = None) -> tf.Tensor:
        if not _trains_on_cpu(self, training):
            return super().call(inputs)
        rows = tf.reshape(inputs, [-1, inputs.shape[-1]])
        gamma, beta = (keras.ops.convert_to_tensor(each.value) for each in (self.gamma, self.beta))
        normalized = cpu_tokens.layer_norm(rows, gamma, beta, self.epsilon)
        return tf.reshape(normalized, dimensions(inputs))


@keras.saving.register_keras_serializable("tftrain")
class Gelu(keras.Layer):
    """Computes x * P(a standard normal < x)."""

    @override
    def call(self, x: tf.Tensor, *, training: bool | None = None) -> tf.Tensor:
        return cpu_tokens.gelu(x) if _trains_on_cpu(self, training) else keras.activations.gelu(x)

    @override
    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


def _trains_on_cpu(layer: keras.Layer, training: object) -> bool:
    """Elsewhere the plain forms do better, since XLA and oneDNN fuse them."""
    return bool(training) and placement.on_cpu() and layer.compute_dtype == "float32"


def _small_noise() -> keras.Initializer:
    return keras.initializers.TruncatedNormal(stddev=INITIAL_DEVIATION)
