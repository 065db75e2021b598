"""Sums up points in the cells of a grid on the ground, and reads boxes from a map of that grid.

A detector's map has a place for each two by two cells. A place describes a box by 10 values, with
s the distance between places:

    3  offsets      (centre - place) / s, where a place lies at half of the grid's height
    3  sizes        log((length, height, width) / s)
    2  axis         the cosine and the sine of twice the yaw
    2  direction    those of the yaw itself

The axis alone fixes the box. Front and back often look alike, so they must not blur it.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tftrain.geometry import CENTRE, SIZE, YAW, X, Y, Z
from tftrain.layers import placement

CELLS_PER_PLACE = 2
VALUE_SIZES = (3, 3, 2, 2)
SIDE_MULTIPLE = 8  # The detector halves the grid three times.

_LAYERS = 10  # Of height.
_MAX_LOG_SIZE = 7.0
_COUNT_SCALE = 0.25


@dataclasses.dataclass(frozen=True)
class Grid:
    """Square cells in the frame of `tftrain.geometry`. Rows run along z, and columns along x.

    Attributes:
        low: The least x, y and z.
        height: How far it reaches along y.
        cell: A cell's side.
    """

    low: tuple[float, float, float]
    height: float
    cell: float
    rows: int
    columns: int

    @classmethod
    def covering(cls, low: Sequence[float], high: Sequence[float], cell: float) -> "Grid":
        """Returns the smallest grid that a detector can take between two corners."""
        width, height, depth = np.subtract(high, low).tolist()
        rows = SIDE_MULTIPLE * math.ceil(depth / cell / SIDE_MULTIPLE)
        columns = SIDE_MULTIPLE * math.ceil(width / cell / SIDE_MULTIPLE)
        return cls((low[0], low[1], low[2]), height, cell, rows, columns)

    def window(self, side: int) -> "Grid":
        """Returns a square of so many cells a side, with its middle above the origin."""
        start = -side * self.cell / 2
        return dataclasses.replace(self, low=(start, self.low[1], start), rows=side, columns=side)

    @property
    def step(self) -> float:
        """The distance between the places of a detector's map."""
        return self.cell * CELLS_PER_PLACE

    def places(self) -> np.ndarray:
        """Returns the xyz of a map's places, row by row, as [places, 3]."""
        shape = (self.rows // CELLS_PER_PLACE, self.columns // CELLS_PER_PLACE)
        z, x = (np.indices(shape).reshape(2, -1) + 0.5) * self.step
        y = np.full_like(x, self.height / 2)
        return (np.column_stack([x, y, z]) + self.low).astype(np.float32)


def channel_count(features: int) -> int:
    """Returns how many values `rasterize` gives a cell, for points with so many features."""
    return _LAYERS + 3 + features


def rasterize(points: tf.Tensor, grid: Grid) -> tf.Tensor:
    """Maps points [batch, n, 3 + features] to float32 [batch, rows, columns, channels].

    A cell gets the mean height of its points in each layer, the logarithm of their number, their
    mean position within it, and their mean features. Points outside the grid are left out, and so
    is padding, whose x, y and z are all 0.
    """
    # Column by column, since broadcasting along so short an axis is slow.
    xyz = tf.unstack(points[..., :3], axis=-1)
    features = tf.unstack(points[..., 3:], axis=-1) if points.shape[-1] > 3 else []
    counts = (xyz[X] != 0) | (xyz[Y] != 0) | (xyz[Z] != 0)
    cell_sizes = (grid.cell, grid.height / _LAYERS, grid.cell)
    indices = []
    fractions = []
    for axis, cells in enumerate((grid.columns, _LAYERS, grid.rows)):
        scaled = (xyz[axis] - grid.low[axis]) / cell_sizes[axis]
        counts &= (scaled >= 0) & (scaled < cells)
        indices.append(tf.cast(scaled, tf.int32))
        fractions.append(scaled - tf.floor(scaled))
    column, layer, row = indices

    batch_size = tf.shape(points)[0]
    cell_count = batch_size * grid.rows * grid.columns
    cell = (tf.range(batch_size)[:, None] * grid.rows + row) * grid.columns + column
    # A height is from 0.5 to 1.5, so that 0 is left for an empty layer.
    _, heights = _means([fractions[Y] + 0.5], counts, cell * _LAYERS + layer, cell_count * _LAYERS)
    positions = [2 * fractions[X] - 1, 2 * fractions[Z] - 1]
    number, means = _means(positions + features, counts, cell, cell_count)
    others = tf.stack([_COUNT_SCALE * tf.math.log(number + 1), *means], -1)
    channels = tf.concat([tf.reshape(heights[0], [-1, _LAYERS]), others], -1)
    return tf.reshape(channels, [-1, grid.rows, grid.columns, channel_count(len(features))])


def _means(
    columns: list[tf.Tensor], counts: tf.Tensor, bins: tf.Tensor, bin_count: tf.Tensor
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Returns how many of the points that count are in each bin, and their mean in each column."""
    bins = tf.reshape(tf.where(counts, bins, bin_count), [-1])  # One more bin takes the others.

    def sum_by_bin(column: tf.Tensor) -> tf.Tensor:
        terms = tf.reshape(column, [-1])
        if placement.is_exporting():  # ONNX has only this form, which is slower here.
            return tf.tensor_scatter_nd_add(tf.zeros([bin_count + 1]), bins[:, None], terms)[:-1]
        return tf.math.unsorted_segment_sum(terms, bins, bin_count + 1)[:-1]

    number = sum_by_bin(tf.cast(counts, tf.float32))
    divisor = tf.maximum(number, 1)
    return number, [sum_by_bin(column) / divisor for column in columns]


def encode(boxes: tf.Tensor, places: tf.Tensor, step: float) -> tf.Tensor:
    """Returns the values [..., 10] by which places [..., 3] describe boxes [..., 7]."""
    yaw = boxes[..., YAW:]
    offsets = (boxes[..., CENTRE] - places) / step
    sizes = tf.math.log(boxes[..., SIZE] / step)
    return tf.concat(
        [offsets, sizes, tf.cos(2 * yaw), tf.sin(2 * yaw), tf.cos(yaw), tf.sin(yaw)], -1
    )


def decode(values: tf.Tensor, places: tf.Tensor, step: float) -> tf.Tensor:
    """Returns the boxes [..., 7] that places [..., 3] describe by values [..., 10]."""
    offsets, sizes, axis, direction = tf.split(values, VALUE_SIZES, -1)
    yaw = tf.atan2(axis[..., 1:], axis[..., :1]) / 2
    is_forwards = direction[..., :1] * tf.cos(yaw) + direction[..., 1:] * tf.sin(yaw) >= 0
    yaw = tf.where(is_forwards, yaw, yaw - math.pi * tf.sign(yaw + 1e-30))
    size = step * tf.exp(tf.clip_by_value(sizes, -_MAX_LOG_SIZE, _MAX_LOG_SIZE))
    return tf.concat([places + step * offsets, size, yaw], -1)


def peaks(
    logits: tf.Tensor, values: tf.Tensor, grid: Grid, count: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Reads a map at the `count` best places that score at least as high as their neighbours.

    Args:
        logits: [batch, map's rows, map's columns, classes].
        values: Likewise, with 10 channels.
        grid: The grid that the map is of.
        count: How many to take, if the map has that many places.

    Returns:
        The boxes [batch, count, 7], and their scores [batch, count, classes].
    """
    places = grid.places()
    best = tf.reduce_max(logits, -1, keepdims=True)
    is_peak = best >= tf.nn.max_pool2d(best, 3, 1, "SAME")
    scores = tf.reshape(
        tf.where(is_peak, tf.sigmoid(logits), 0.0), [-1, len(places), logits.shape[-1]]
    )
    _, chosen = tf.math.top_k(tf.reduce_max(scores, -1), min(count, len(places)))
    values = tf.gather(
        tf.reshape(values, [-1, len(places), sum(VALUE_SIZES)]), chosen, batch_dims=1
    )
    boxes = decode(values, tf.gather(places, chosen), grid.step)
    return boxes, tf.gather(scores, chosen, batch_dims=1)
