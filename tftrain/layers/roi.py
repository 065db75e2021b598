"""ROI align, and the stage of a video network that runs on each box of a clip."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from typing_extensions import override

from tftrain.layers.normalization import masked_batch_statistics
from tftrain.layers.shapes import Shape, Size, dimensions

_SAMPLES = 2  # Per cell and axis.


def roi_align(features: tf.Tensor, boxes: tf.Tensor, grid: int) -> tf.Tensor:
    """Cuts each box from each time step, with pixel centres at halves (He et al., 2017).

    Each cell of a box's grid is the mean of 2 x 2 bilinear samples. That is linear in the features
    and separable, so it is two matrix products and needs no gather:

        cell[i, j] = sum over h, w of row_weights[i, h] * column_weights[j, w] * features[h, w].

    Args:
        features: [batch, time, height, width, channels].
        boxes: [batch, boxes, 4] as left, top, right and bottom, from 0 to 1.
        grid: the number of cells along each side of a box.

    Returns:
        [batch, boxes, time, grid, grid, channels].
    """
    left, top, right, bottom = tf.unstack(boxes, 4, axis=-1)
    _, _, height, width, _ = dimensions(features)
    row_weights = tf.cast(_sampling_weights(top, bottom, height, grid), features.dtype)
    column_weights = tf.cast(_sampling_weights(left, right, width, grid), features.dtype)
    strips = tf.einsum("bnih,bthwc->bntiwc", row_weights, features)
    return tf.einsum("bnjw,bntiwc->bntijc", column_weights, strips)


def _sampling_weights(start: tf.Tensor, stop: tf.Tensor, size: Size, grid: int) -> tf.Tensor:
    """Returns how much each pixel along one axis adds to each cell, [batch, boxes, grid, size].

    `start` and `stop` are the boxes' edges, [batch, boxes]. A sample at the position p takes
    max(0, 1 - |p - k|) of pixel k, and one beyond the outermost centre takes that pixel whole.
    """
    length = tf.cast(size, tf.float32)
    sample_count = grid * _SAMPLES
    fractions_of_box = tf.reshape(tf.range(0.5, sample_count) / sample_count, [grid, _SAMPLES, 1])
    start = start[:, :, None, None, None]
    stop = stop[:, :, None, None, None]
    fractions_of_map = start + fractions_of_box * (stop - start)  # [batch, boxes, grid, samples, 1]
    positions = tf.clip_by_value(fractions_of_map * length - 0.5, 0, length - 1)
    pixels = tf.cast(tf.range(size), tf.float32)
    sample_weights = tf.nn.relu(1 - tf.abs(positions - pixels))
    return tf.reduce_mean(sample_weights, axis=-2)


@keras.saving.register_keras_serializable("tftrain")
class BoxStage(keras.Layer):
    """Cuts out each box's features by ROI align, puts them through `blocks`, and averages them.

    It takes the features and the boxes of `roi_align`, and a mask [batch, boxes] that is 0 for
    padding. It returns [batch, boxes, channels]. Padding is blanked, and is left out of batch
    statistics.
    """

    def __init__(self, blocks: Sequence[keras.Model], grid: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.blocks = list(blocks)
        self.grid = grid

    @override
    def build(self, input_shape: Sequence[Shape]) -> None:
        """Adds nothing, since the blocks come built."""

    @override
    def call(self, inputs: Sequence[tf.Tensor], *, training: bool | None = None) -> tf.Tensor:
        features, boxes, box_mask = inputs
        boxes = tf.where(box_mask[..., None] > 0, boxes, 0.0)
        box_features = roi_align(features, boxes, self.grid)
        batch, box_count, frames, *_ = dimensions(box_features)
        # To the blocks, each box is an example.
        x = tf.reshape(box_features, [-1, frames, self.grid, self.grid, features.shape[-1]])
        with masked_batch_statistics(tf.reshape(box_mask > 0, [-1])):
            for block in self.blocks:
                x = block(x, training=training)
        pooled = tf.reduce_mean(x, axis=(1, 2, 3))
        return tf.reshape(pooled, [batch, box_count, x.shape[-1]])

    @override
    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        _, boxes_shape, _ = input_shape
        return (*boxes_shape[:2], self.blocks[-1].output_shape[-1])

    @override
    def get_config(self) -> dict[str, Any]:
        blocks = keras.saving.serialize_keras_object(list(self.blocks))
        return super().get_config() | {"blocks": blocks, "grid": self.grid}

    @classmethod
    @override
    def from_config(cls, config: dict[str, Any]) -> "BoxStage":
        blocks = keras.saving.deserialize_keras_object(config["blocks"])
        return cls(**(config | {"blocks": blocks}))
