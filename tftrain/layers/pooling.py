"""Pooling for backbones, for embeddings and for linear probes."""

import functools
import itertools
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from typing_extensions import override

from tftrain import internals
from tftrain.layers.shapes import Shape, dimensions

_STRIDE = 2


@keras.saving.register_keras_serializable("tftrain")
class MaxPool(keras.Layer):
    """Halves an image, or each frame of a clip, by the maximum over windows of side 2 or 3.

    A window of 3 is padded with zeros on both sides, and so is for inputs with no negative values.
    """

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = size

    @override
    def call(self, x: tf.Tensor) -> tf.Tensor:
        *leading, height, width, channels = dimensions(x)
        images = tf.reshape(x, [-1, height, width, channels])
        if self.size == 3:
            images = tf.pad(images, [[0, 0], [1, 1], [1, 1], [0, 0]])
        if internals.under_xla():  # The gradient of XLA's own pooling cannot be deterministic.
            y = _max_of_slices(images, self.size)
        else:
            y = tf.nn.max_pool2d(images, self.size, _STRIDE, "VALID")
        y = tf.reshape(y, [*leading, *dimensions(y)[1:]])
        return tf.ensure_shape(y, self.compute_output_shape(x.shape))

    @override
    def compute_output_shape(self, input_shape: Shape) -> Shape:
        *leading, height, width, channels = input_shape
        return (*leading, self._pooled_side(height), self._pooled_side(width), channels)

    @override
    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"size": self.size}

    def _pooled_side(self, side: int | None) -> int | None:
        """An odd side rounds down with a window of 2, and up with the padded window of 3."""
        return None if side is None else (side + self.size - 2) // _STRIDE


def _max_of_slices(images: tf.Tensor, size: int) -> tf.Tensor:
    """Pools without padding, as the maximum of one strided slice for each pixel of the window."""
    _, height, width, _ = dimensions(images)
    row_starts = height - size + 1
    column_starts = width - size + 1
    slices = (
        images[:, row : row + row_starts : _STRIDE, column : column + column_starts : _STRIDE]
        for row, column in np.ndindex(size, size)
    )
    return functools.reduce(tf.maximum, slices)


@keras.saving.register_keras_serializable("tftrain")
class StripePool(keras.Layer):
    """Averages [batch, height, width, channels] over horizontal stripes, from top to bottom.

    The result is [batch, stripes, channels]. A row that a border runs through counts for both.
    """

    def __init__(self, stripes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stripes = stripes

    @override
    def call(self, x: tf.Tensor) -> tf.Tensor:
        rows = tf.reduce_mean(x, axis=2)
        borders = np.arange(self.stripes + 1) * x.shape[1] / self.stripes
        means = [
            tf.reduce_mean(rows[:, math.floor(top) : math.ceil(bottom)], axis=1)
            for top, bottom in itertools.pairwise(borders)
        ]
        return tf.stack(means, axis=1)

    @override
    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.stripes, input_shape[-1]

    @override
    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"stripes": self.stripes}


@keras.saving.register_keras_serializable("tftrain")
class GridPool(keras.Layer):
    """Averages [batch, height, width, channels] over a grid of windows.

    `kernel`, `stride` and `padding` state the windows for maps of side `reference`. On other maps
    the windows scale along, so the grid, and with it the probe's size, stays as it is.
    """

    def __init__(
        self, reference: int, kernel: int, stride: int, padding: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.reference = reference
        self.kernel_size = kernel
        self.stride = stride
        self.padding = padding

    @override
    def call(self, x: tf.Tensor) -> tf.Tensor:
        _, height, width, _ = x.shape
        row_weights = tf.cast(self._window_weights(height), x.dtype)
        column_weights = tf.cast(self._window_weights(width), x.dtype)
        strips = tf.einsum("ih,nhwc->niwc", row_weights, x)
        return tf.einsum("jw,niwc->nijc", column_weights, strips)

    @override
    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        batch, height, width, channels = input_shape
        return batch, len(self._window_weights(height)), len(self._window_weights(width)), channels

    @override
    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "reference": self.reference,
            "kernel": self.kernel_size,
            "stride": self.stride,
            "padding": self.padding,
        }

    def _window_weights(self, side: int) -> np.ndarray:
        """Returns each pixel's weight in each distinct window along one axis, [windows, side].

        Padding counts for nothing.
        """
        last_start = self.reference + self.padding - self.kernel_size
        spans = set()
        for start in range(-self.padding, last_start + 1, self.stride):
            scaled_start = start * side // self.reference
            scaled_stop = math.ceil((start + self.kernel_size) * side / self.reference)
            spans.add((scaled_start, scaled_stop))
        pixels = np.arange(side)
        covered = np.array([(start <= pixels) & (pixels < stop) for start, stop in sorted(spans)])
        return (covered / covered.sum(axis=1, keepdims=True)).astype(np.float32)
