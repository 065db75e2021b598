"""From the feature maps of clips to those of the boxes in them, and back to a row per clip."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tftrain.layers.normalization import counting_only
from tftrain.layers.shapes import dimensions

Shape = tuple[int | None, ...]

_SAMPLES = 2  # Per cell and axis.


def roi_align(features: tf.Tensor, boxes: tf.Tensor, grid: int) -> tf.Tensor:
    """Cuts each box from each time step, with pixel centres at halves (He et al., 2017).

    Bilinear sampling is linear and separable, so it is two matrix products and needs no gather.

    Args:
        features: [batch, time, height, width, channels].
        boxes: [batch, boxes, 4] as left, top, right and bottom, from 0 to 1.
        grid: the side of the result, [batch, boxes, time, grid, grid, channels].
    """
    left, top, right, bottom = tf.unstack(boxes, 4, axis=-1)
    _, _, height, width, _ = dimensions(features)
    rows = tf.cast(_weights(top, bottom, height, grid), features.dtype)
    columns = tf.cast(_weights(left, right, width, grid), features.dtype)
    strips = tf.einsum("bnih,bthwc->bntiwc", rows, features)
    return tf.einsum("bnjw,bntiwc->bntijc", columns, strips)


def _weights(start: tf.Tensor, stop: tf.Tensor, size: Any, grid: int) -> tf.Tensor:
    """How much each pixel along one axis adds to each cell, [batch, boxes, grid, size]."""
    length = tf.cast(size, tf.float32)
    shares = tf.reshape(tf.range(0.5, grid * _SAMPLES) / (grid * _SAMPLES), [grid, _SAMPLES, 1])
    start, stop = (x[:, :, None, None, None] for x in (start, stop))
    places = tf.clip_by_value((start + shares * (stop - start)) * length - 0.5, 0, length - 1)
    pixels = tf.cast(tf.range(size), tf.float32)
    return tf.reduce_mean(tf.nn.relu(1 - tf.abs(places - pixels)), -2)


@keras.saving.register_keras_serializable("tftrain")
class BoxStage(keras.Layer):
    """Puts each box's stack of features through `blocks`, and averages: [batch, boxes, channels].

    It takes the features, the boxes, and [batch, boxes] with 0 for padding. Padding is blanked,
    and is left out of batch statistics.
    """

    def __init__(self, blocks: Sequence[keras.Model], grid: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.blocks = list(blocks)
        self.grid = grid

    def build(self, input_shape: Sequence[Shape]) -> None:
        """The blocks come built."""

    def call(self, inputs: Sequence[tf.Tensor], training: bool | None = None) -> tf.Tensor:
        features, boxes, real = inputs
        stacks = roi_align(features, tf.where(real[..., None] > 0, boxes, 0.0), self.grid)
        batch, count, frames, *_ = dimensions(stacks)
        x = tf.reshape(stacks, [-1, frames, self.grid, self.grid, features.shape[-1]])
        with counting_only(tf.reshape(real > 0, [-1])):
            for block in self.blocks:
                x = block(x, training=training)
        return tf.reshape(tf.reduce_mean(x, (1, 2, 3)), [batch, count, x.shape[-1]])

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return (*input_shape[1][:2], self.blocks[-1].output_shape[-1])

    def get_config(self) -> dict[str, Any]:
        blocks = keras.saving.serialize_keras_object(list(self.blocks))
        return super().get_config() | {"blocks": blocks, "grid": self.grid}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "BoxStage":
        return cls(**config | {"blocks": keras.saving.deserialize_keras_object(config["blocks"])})
