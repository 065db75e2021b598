"""Between 3D boxes, as in `metrics.boxes`, and the 30 values that 3DSSD predicts for each.

The values are the centre's offset from the candidate, three half sizes, a logit per angle bin, and
a residual per bin, in bin widths.
"""

import math

import tensorflow as tf

from tftrain.geometry import CORNER_SIGNS

ANGLE_BINS = 12
_BIN_WIDTH = 2 * math.pi / ANGLE_BINS
_MIN_SIZE = 0.1


def split_values(values: tf.Tensor) -> list[tf.Tensor]:
    return tf.split(values, [3, 3, ANGLE_BINS, ANGLE_BINS], -1)


def encode(boxes: tf.Tensor, candidates: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Returns the offsets, the half sizes, the bins as one-hot rows, and the residuals."""
    turns = boxes[..., 6] / _BIN_WIDTH
    nearest = tf.floor(turns + 0.5)
    bins = tf.one_hot(tf.cast(nearest, tf.int32) % ANGLE_BINS, ANGLE_BINS)
    return boxes[..., :3] - candidates, boxes[..., 3:6] / 2, bins, turns - nearest


def decode(values: tf.Tensor, candidates: tf.Tensor, bins: tf.Tensor | None = None) -> tf.Tensor:
    """Without one-hot `bins`, it takes the likeliest."""
    offsets, halves, logits, residuals = split_values(values)
    if bins is None:
        bins = tf.one_hot(tf.argmax(logits, -1), ANGLE_BINS)
    turns = tf.reduce_sum(bins * (tf.range(ANGLE_BINS, dtype=tf.float32) + residuals), -1, True)
    yaw = (turns * _BIN_WIDTH + math.pi) % (2 * math.pi) - math.pi
    return tf.concat([candidates + offsets, tf.maximum(2 * halves, _MIN_SIZE), yaw], -1)


def rotate(xyz: tf.Tensor, yaw: tf.Tensor) -> tf.Tensor:
    (x, y, z), cos, sin = tf.unstack(xyz, axis=-1), tf.cos(yaw), tf.sin(yaw)
    return tf.stack([x * cos + z * sin, y, z * cos - x * sin], -1)


def corners(boxes: tf.Tensor) -> tf.Tensor:
    """From [..., 7] to [..., 8, 3]."""
    return boxes[..., None, :3] + rotate(boxes[..., None, 3:6] / 2 * CORNER_SIGNS, boxes[..., 6:])


def suppress(
    boxes: tf.Tensor, scores: tf.Tensor, min_score: float, max_overlap: float, most: int
) -> dict[str, tf.Tensor]:
    """Non-maximum suppression per class, on axis-aligned boxes in bird's-eye view.

    Takes [batch, n, 7] and [batch, n, classes]. Returns "boxes", "scores" and "classes" with `most`
    rows per class, best first. Rows past the last detection are zeros, of class -1.
    """
    classes, overlaps = scores.shape[-1], _footprint_overlaps(boxes)
    count = boxes.shape[1]
    places = tf.range(count)

    def take(number: tf.Tensor, left: tf.Tensor, kept: tf.Tensor) -> tuple[tf.Tensor, ...]:
        best = tf.argmax(left, -1, tf.int32)
        is_best = (places == best[..., None]) & (left >= min_score)
        beaten = tf.gather(overlaps, best, batch_dims=1) > max_overlap
        return number + 1, tf.where(beaten | is_best, -1.0, left), tf.where(is_best, left, kept)

    by_class = tf.transpose(scores, [0, 2, 1])
    _, _, kept = tf.while_loop(
        lambda number, left, _: (number < most) & tf.reduce_any(left >= min_score),
        take,
        (0, by_class, -tf.ones_like(by_class)),
    )
    flat = tf.reshape(kept, [-1, classes * count])
    top, order = tf.math.top_k(flat, classes * min(most, count))
    found = tf.gather(boxes, order % count, batch_dims=1)
    return {
        "boxes": tf.where(top[..., None] >= 0, found, 0.0),
        "scores": tf.maximum(top, 0),
        "classes": tf.where(top >= 0, order // count, -1),
    }


def _footprint_overlaps(boxes: tf.Tensor) -> tf.Tensor:
    outline = corners(boxes)[..., ::2]
    low, high = tf.reduce_min(outline, -2), tf.reduce_max(outline, -2)
    sides = tf.minimum(high[:, None], high[:, :, None]) - tf.maximum(low[:, None], low[:, :, None])
    shared, areas = tf.reduce_prod(tf.nn.relu(sides), -1), tf.reduce_prod(high - low, -1)
    return shared / (areas[:, None] + areas[:, :, None] - shared)
