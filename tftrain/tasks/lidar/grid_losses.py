"""The grid detector's four losses. `layers.grid` defines the places of a map, and their values.

A place belongs to the box whose Gaussian is highest there, and that height is its closeness. The
Gaussian lies along the box, and is 1 at the place that is nearest to the centre.

    class    |t - p|^2 times the cross-entropy of the score p (Li et al., 2020), where the target t
             is the closeness for the class of the place's box, and 0 for the others
    offset   the L1 loss of the offsets
    size     that of the sizes
    angle    that of the axis, and a part of that of the direction

`class` is divided by the sum of the targets. The others are means over the boxes, in each of which
a place weighs by its closeness.
"""

import math

import tensorflow as tf

from tftrain.geometry import LENGTH, WIDTH, YAW, X, Z
from tftrain.layers.grid import VALUE_SIZES, Grid, encode
from tftrain.task import Tensors

_DEVIATIONS_PER_SIDE = 6
_MIN_DEVIATION = 0.6  # In steps between places.
# The place nearest to a centre is at most half a diagonal away, unless that is off the map.
_MAX_NEAREST_EXPONENT = 0.5 / (2 * _MIN_DEVIATION**2)
_MIN_CLOSENESS = 0.1  # A place with less is never a peak, and need not know its box.
_DIRECTION_WEIGHT = 0.25
_FAR = 1e9


def grid_losses(
    outputs: Tensors, boxes: tf.Tensor, labels: tf.Tensor, grid: Grid
) -> tuple[Tensors, Tensors]:
    """Returns the four losses, and the metric "boxes": those on the map, per scan.

    Args:
        outputs: Those of `models.grid_detector`.
        boxes: The true boxes, [batch, m, 7].
        labels: Their classes, [batch, m], with -1 for padding.
        grid: The grid that the model was given.
    """
    places = tf.constant(grid.places())
    logits = tf.reshape(outputs["logits"], [-1, places.shape[0], outputs["logits"].shape[-1]])
    values = tf.reshape(outputs["values"], [-1, places.shape[0], sum(VALUE_SIZES)])
    boxes = tf.where(labels[..., None] >= 0, boxes, 1.0)  # Padding's size has no logarithm.

    exponents = _exponents(boxes, labels, grid)  # [batch, m, places]
    owners = tf.argmin(exponents, 1, tf.int32)
    closeness = tf.exp(-tf.reduce_min(exponents, 1))

    owners_labels = tf.gather(labels, owners, batch_dims=1)
    targets = tf.one_hot(owners_labels, logits.shape[-1]) * closeness[..., None]
    entropies = tf.nn.sigmoid_cross_entropy_with_logits(targets, logits)
    class_losses = tf.square(targets - tf.sigmoid(logits)) * entropies
    losses = {"class": tf.reduce_sum(class_losses) / tf.maximum(tf.reduce_sum(targets), 1)}

    weights = _weights(closeness, owners, labels.shape[1])
    box_count = tf.reduce_sum(weights)
    wanted = encode(tf.gather(boxes, owners, batch_dims=1), places, grid.step)
    errors = tf.reduce_sum(weights[..., None] * tf.abs(values - wanted), (0, 1))
    parts = tf.split(errors / tf.maximum(box_count, 1), VALUE_SIZES)
    offset, size, axis, direction = map(tf.reduce_sum, parts)
    losses |= {"offset": offset, "size": size, "angle": axis + _DIRECTION_WEIGHT * direction}
    return losses, {"boxes": box_count / tf.cast(tf.shape(labels)[0], tf.float32)}


def _exponents(boxes: tf.Tensor, labels: tf.Tensor, grid: Grid) -> tf.Tensor:
    """Returns minus the logarithm of each box's Gaussian at each place, [batch, m, places]."""
    places = grid.places()
    dx = places[:, X] - boxes[..., X, None]
    dz = places[:, Z] - boxes[..., Z, None]
    cos = tf.cos(boxes[..., YAW:])
    sin = tf.sin(boxes[..., YAW:])
    exponents = 0.0
    for side, along_x, along_z in ((LENGTH, cos, -sin), (WIDTH, sin, cos)):
        deviation = boxes[..., side, None] / _DEVIATIONS_PER_SIDE
        scale = math.sqrt(0.5) / tf.maximum(deviation, _MIN_DEVIATION * grid.step)
        exponents += tf.square(dx * (along_x * scale) + dz * (along_z * scale))
    at_nearest = tf.minimum(tf.reduce_min(exponents, -1, keepdims=True), _MAX_NEAREST_EXPONENT)
    return exponents + tf.where(labels[..., None] >= 0, -at_nearest, _FAR)


def _weights(closeness: tf.Tensor, owners: tf.Tensor, box_slots: int) -> tf.Tensor:
    """Returns each place's share of its box, [batch, places]. A box on the map has 1 in all."""
    weights = tf.where(closeness >= _MIN_CLOSENESS, closeness, 0.0)
    totals = tf.matmul(weights[:, None], tf.one_hot(owners, box_slots))[:, 0]
    return weights / tf.maximum(tf.gather(totals, owners, batch_dims=1), 1)
