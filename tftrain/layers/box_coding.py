"""Converts between boxes, as `tftrain.geometry` defines them, and the values that 3DSSD predicts.

A candidate at the point c describes a box by 30 values:

     3  offsets      centre - c
     3  half sizes   (length, height, width) / 2
    12  bin logits   one for each angle bin; bin k is centred on the yaw k w, where w = 2 pi / 12
    12  residuals    one for each bin: yaw / w - k

Encoding takes the nearest bin, so a true residual lies in [-1/2, 1/2). Decoding gives

    centre = c + offsets
    size   = max(2 half sizes, 0.1 m)
    yaw    = (k + residuals[k]) w, wrapped into [-pi, pi)
"""

import math
from typing import NamedTuple

import tensorflow as tf

from tftrain.geometry import CENTRE, CORNER_SIGNS, GROUND, LENGTH, SIZE, WIDTH, YAW, X, Z

ANGLE_BINS = 12
_BIN_WIDTH = 2 * math.pi / ANGLE_BINS
_MIN_SIZE = 0.1
_NO_SCORE = -1.0  # Marks a box that is out of the running.


class BoxValues(NamedTuple):
    """The parts of the 30 values that the model predicts."""

    offsets: tf.Tensor  # [..., 3]
    half_sizes: tf.Tensor  # [..., 3]
    bin_logits: tf.Tensor  # [..., 12]
    residuals: tf.Tensor  # [..., 12]


class BoxTargets(NamedTuple):
    """What those values should be."""

    offsets: tf.Tensor  # [..., 3]
    half_sizes: tf.Tensor  # [..., 3]
    bins: tf.Tensor  # [..., 12], one-hot.
    residual: tf.Tensor  # [...], that of the true bin.


def split_values(values: tf.Tensor) -> BoxValues:
    """Names the parts of values [..., 30]."""
    return BoxValues(*tf.split(values, [3, 3, ANGLE_BINS, ANGLE_BINS], -1))


def encode(boxes: tf.Tensor, candidates: tf.Tensor) -> BoxTargets:
    """Returns the targets of candidates [..., 3] for their boxes [..., 7]."""
    yaw_in_bins = boxes[..., YAW] / _BIN_WIDTH
    nearest_bin = tf.floor(yaw_in_bins + 0.5)
    bins = tf.one_hot(tf.cast(nearest_bin, tf.int32) % ANGLE_BINS, ANGLE_BINS)
    return BoxTargets(
        offsets=boxes[..., CENTRE] - candidates,
        half_sizes=boxes[..., SIZE] / 2,
        bins=bins,
        residual=yaw_in_bins - nearest_bin,
    )


def decode(values: tf.Tensor, candidates: tf.Tensor, bins: tf.Tensor | None = None) -> tf.Tensor:
    """Returns the boxes [..., 7] that candidates [..., 3] describe by values [..., 30].

    The one-hot `bins` [..., 12] choose each box's angle bin. By default it is the likeliest.
    """
    predicted = split_values(values)
    if bins is None:
        bins = tf.one_hot(tf.argmax(predicted.bin_logits, -1), ANGLE_BINS)
    yaw_by_bin = tf.range(ANGLE_BINS, dtype=tf.float32) + predicted.residuals
    yaw_in_bins = tf.reduce_sum(bins * yaw_by_bin, -1, keepdims=True)
    yaw = (yaw_in_bins * _BIN_WIDTH + math.pi) % (2 * math.pi) - math.pi
    centre = candidates + predicted.offsets
    size = tf.maximum(2 * predicted.half_sizes, _MIN_SIZE)
    return tf.concat([centre, size, yaw], -1)


def rotate(xyz: tf.Tensor, yaw: tf.Tensor) -> tf.Tensor:
    """Rotates points [..., 3] about the y axis, as `geometry.rotate` does in NumPy."""
    x, y, z = tf.unstack(xyz, axis=-1)
    cos = tf.cos(yaw)
    sin = tf.sin(yaw)
    return tf.stack([x * cos + z * sin, y, z * cos - x * sin], -1)


def corners(boxes: tf.Tensor) -> tf.Tensor:
    """Returns the corners [..., 8, 3] of boxes [..., 7], as `geometry.corners` does in NumPy."""
    centre = boxes[..., None, CENTRE]
    unrotated = boxes[..., None, SIZE] / 2 * CORNER_SIGNS
    return centre + rotate(unrotated, boxes[..., YAW:])


def suppress(
    boxes: tf.Tensor,
    scores: tf.Tensor,
    min_score: float,
    max_overlap: float,
    max_boxes: int,
    *,
    rotated: bool = False,
) -> dict[str, tf.Tensor]:
    """Applies non-maximum suppression per class, on rectangles in bird's-eye view.

    Args:
        boxes: [batch, n, 7].
        scores: [batch, n, classes].
        min_score: A box that scores less is dropped.
        max_overlap: A box that overlaps a better one of its class by more is dropped.
        max_boxes: The most boxes to keep of each class.
        rotated: Whether the rectangles lie along the better box, and not along the axes. Long
            objects that stand side by side at a slant then do not suppress each other.

    Returns:
        "boxes" [batch, rows, 7], "scores" [batch, rows] and "classes" [batch, rows], best first,
        with classes * min(max_boxes, n) rows. Rows past the last detection are zeros, of class -1.
    """
    _, count, classes = scores.shape
    overlaps = _rotated_overlaps(boxes) if rotated else _footprint_overlaps(boxes)
    indices = tf.range(count)

    # The loop's `remaining` and `kept` are scores [batch, classes, n].
    def has_more(taken: tf.Tensor, remaining: tf.Tensor, _kept: tf.Tensor) -> tf.Tensor:
        return (taken < max_boxes) & tf.reduce_any(remaining >= min_score)

    def take_best(taken: tf.Tensor, remaining: tf.Tensor, kept: tf.Tensor) -> tuple[tf.Tensor, ...]:
        best = tf.argmax(remaining, -1, tf.int32)
        is_best = (indices == best[..., None]) & (remaining >= min_score)
        is_suppressed = tf.gather(overlaps, best, batch_dims=1) > max_overlap
        kept = tf.where(is_best, remaining, kept)
        remaining = tf.where(is_suppressed | is_best, _NO_SCORE, remaining)
        return taken + 1, remaining, kept

    by_class = tf.transpose(scores, [0, 2, 1])
    none_kept = _NO_SCORE * tf.ones_like(by_class)
    _, _, kept = tf.while_loop(has_more, take_best, (0, by_class, none_kept))

    all_classes = tf.reshape(kept, [-1, classes * count])
    top_scores, order = tf.math.top_k(all_classes, classes * min(max_boxes, count))
    top_boxes = tf.gather(boxes, order % count, batch_dims=1)
    is_detection = top_scores >= 0
    return {
        "boxes": tf.where(is_detection[..., None], top_boxes, 0.0),
        "scores": tf.maximum(top_scores, 0),
        "classes": tf.where(is_detection, order // count, -1),
    }


def _footprint_overlaps(boxes: tf.Tensor) -> tf.Tensor:
    """Returns the IoU [batch, n, n] of the axis-aligned rectangles round the boxes' footprints."""
    outline = corners(boxes)[..., GROUND]
    low = tf.reduce_min(outline, -2)  # [batch, n, 2]
    high = tf.reduce_max(outline, -2)
    shared_high = tf.minimum(high[:, None], high[:, :, None])  # [batch, n, n, 2]
    shared_low = tf.maximum(low[:, None], low[:, :, None])
    intersection = tf.reduce_prod(tf.nn.relu(shared_high - shared_low), -1)
    areas = tf.reduce_prod(high - low, -1)
    return intersection / (areas[:, None] + areas[:, :, None] - intersection)


def _rotated_overlaps(boxes: tf.Tensor) -> tf.Tensor:
    """Returns the IoU [batch, n, n] of each footprint with the rectangles along it round others."""
    own = boxes[:, :, None]
    other = boxes[:, None]
    dx = other[..., X] - own[..., X]
    dz = other[..., Z] - own[..., Z]
    cos = tf.cos(own[..., YAW])
    sin = tf.sin(own[..., YAW])
    parallel = tf.abs(tf.cos(other[..., YAW] - own[..., YAW]))
    crosswise = tf.abs(tf.sin(other[..., YAW] - own[..., YAW]))
    intersection = 1.0
    other_area = 1.0
    for side, next_side, offset in (
        (LENGTH, WIDTH, dx * cos - dz * sin),
        (WIDTH, LENGTH, dx * sin + dz * cos),
    ):
        extent = other[..., side] * parallel + other[..., next_side] * crosswise
        shared = tf.minimum((own[..., side] + extent) / 2 - tf.abs(offset), own[..., side])
        intersection *= tf.nn.relu(tf.minimum(shared, extent))
        other_area *= extent
    return intersection / (own[..., LENGTH] * own[..., WIDTH] + other_area - intersection)
