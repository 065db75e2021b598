"""Pooling for backbones and for linear probes."""

import functools
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tftrain import internals
from tftrain.layers.shapes import dimensions


@keras.saving.register_keras_serializable("tftrain")
class MaxPool(keras.Layer):
    """Halves an image, or each frame of a clip.

    A window of 3 is padded with zeros on both sides, and so is for inputs with no negative values.
    """

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = size

    def call(self, x: tf.Tensor) -> tf.Tensor:
        *leading, height, width, channels = dimensions(x)
        images = tf.reshape(x, [-1, height, width, channels])
        if self.size == 3:
            images = tf.pad(images, [[0, 0], [1, 1], [1, 1], [0, 0]])
        if internals.under_xla():  # Its own pool's gradient cannot be deterministic.
            ends = [side - self.size + 1 for side in dimensions(images)[1:3]]
            places = np.ndindex(self.size, self.size)
            taps = (images[:, i : i + ends[0] : 2, j : j + ends[1] : 2] for i, j in places)
            y = functools.reduce(tf.maximum, taps)
        else:
            y = tf.nn.max_pool2d(images, self.size, 2, "VALID")
        y = tf.reshape(y, [*leading, *dimensions(y)[1:]])
        return tf.ensure_shape(y, self.compute_output_shape(x.shape))

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        sides = (side and (side + self.size - 2) // 2 for side in input_shape[-3:-1])
        return (*input_shape[:-3], *sides, input_shape[-1])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"size": self.size}


@keras.saving.register_keras_serializable("tftrain")
class GridPool(keras.Layer):
    """Averages [batch, height, width, channels] over the windows of a given pool.

    The pool is stated for maps of side `reference`. On other maps its windows scale along, so the
    grid, and with it the probe's size, stays as it is.
    """

    def __init__(
        self, reference: int, kernel: int, stride: int, padding: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.pool = {"reference": reference, "kernel": kernel, "stride": stride, "padding": padding}

    def call(self, x: tf.Tensor) -> tf.Tensor:
        rows, columns = (tf.cast(self._windows(side), x.dtype) for side in x.shape[1:3])
        return tf.einsum("jw,niwc->nijc", columns, tf.einsum("ih,nhwc->niwc", rows, x))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        grid = (len(self._windows(side)) for side in input_shape[1:3])
        return (input_shape[0], *grid, input_shape[3])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | dict(self.pool)

    def _windows(self, side: int) -> np.ndarray:
        """One row of weights per distinct window. Padding counts for nothing."""
        reference, kernel, stride, padding = self.pool.values()
        starts = range(-padding, reference + padding - kernel + 1, stride)
        spans = {
            (s * side // reference, math.ceil((s + kernel) * side / reference)) for s in starts
        }
        places = np.arange(side)
        weights = np.array([(start <= places) & (places < stop) for start, stop in sorted(spans)])
        return (weights / weights.sum(1, keepdims=True)).astype(np.float32)
