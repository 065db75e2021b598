"""Pooling for video stems and for linear probes."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tftrain.layers.shapes import dimensions


@keras.saving.register_keras_serializable("tftrain")
class FramePool(keras.Layer):
    """The ResNet stem's max-pool on each frame of a clip that has no negative values.

    It is a 2D pool, as the convolutions around it are on the CPU.
    """

    def call(self, x: tf.Tensor) -> tf.Tensor:
        batch, frames, *image = dimensions(x)
        padded = tf.pad(tf.reshape(x, [-1, *image]), [[0, 0], [1, 1], [1, 1], [0, 0]])
        y = tf.nn.max_pool2d(padded, 3, 2, "VALID")
        return tf.reshape(y, [batch, frames, *dimensions(y)[1:]])

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        sides = (side and (side + 1) // 2 for side in input_shape[2:4])
        return (*input_shape[:2], *sides, input_shape[4])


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
