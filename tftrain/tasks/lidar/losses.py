"""3DSSD's five losses."""

import tensorflow as tf

from tftrain.layers import box_coding
from tftrain.task import Tensors
from tftrain.tasks.losses import masked_mean

_SEED_MARGIN = 0.1  # Metres by which a box's length, height and width grow for the vote loss.


def ssd3d_losses(outputs: Tensors, boxes: tf.Tensor, labels: tf.Tensor) -> tuple[Tensors, Tensors]:
    """`boxes` are [batch, m, 7], and `labels` [batch, m] with -1 for padding."""
    candidates, values = tf.stop_gradient(outputs["candidates"]), outputs["values"]
    own, label = assign(candidates, boxes, labels, 0.0)
    is_positive = label >= 0
    offsets, halves, bins, residual = box_coding.encode(own, candidates)
    our_offsets, our_halves, bin_logits, our_residuals = box_coding.split_values(values)

    logits = outputs["logits"]
    targets = tf.one_hot(label, logits.shape[-1]) * centreness(candidates, own)[..., None]
    entropy = tf.nn.sigmoid_cross_entropy_with_logits(targets, logits)
    angle = -tf.reduce_sum(bins * tf.nn.log_softmax(bin_logits), -1)
    angle += _huber(bins * (our_residuals - residual[..., None]))
    decoded = box_coding.decode(values, candidates, bins)
    corner = tf.reduce_sum(_huber(box_coding.corners(decoded) - box_coding.corners(own)), -1)
    voted, seed_label = assign(outputs["seeds"], boxes, labels, _SEED_MARGIN)
    vote = _huber(outputs["shifts"] - (voted[..., :3] - outputs["seeds"]))
    offset = _huber(our_offsets - offsets) + _huber(our_halves - halves)
    losses = {
        "class": tf.reduce_mean(tf.reduce_sum(entropy, -1)),
        "offset": masked_mean(offset, is_positive),
        "angle": masked_mean(angle, is_positive),
        "corner": masked_mean(corner, is_positive),
        "vote": masked_mean(vote, seed_label >= 0),
    }
    positives = tf.reduce_mean(tf.reduce_sum(tf.cast(is_positive, tf.float32), 1))
    return losses, {"positives": positives}


def assign(
    xyz: tf.Tensor, boxes: tf.Tensor, labels: tf.Tensor, margin: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """Gives each point the nearest box that it is in, and that box's label, or else -1."""
    local = _in_box_frame(xyz[:, :, None], boxes[:, None])
    inside = tf.reduce_all(tf.abs(local) <= (boxes[:, None, :, 3:6] + margin) / 2, -1)
    inside &= labels[:, None] >= 0
    distances = tf.where(inside, tf.reduce_sum(tf.square(local), -1), float("inf"))
    nearest = tf.argmin(distances, -1, tf.int32)
    label = tf.where(tf.reduce_any(inside, -1), tf.gather(labels, nearest, batch_dims=1), -1)
    return tf.where(label[..., None] >= 0, tf.gather(boxes, nearest, batch_dims=1), 0.0), label


def centreness(xyz: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    """1 at a box's centre, falling to 0 at its faces."""
    away, halves = tf.abs(_in_box_frame(xyz, boxes)), boxes[..., 3:6] / 2
    ratios = tf.math.divide_no_nan(tf.nn.relu(halves - away), halves + away)
    return tf.reduce_prod(ratios, -1) ** (1 / 3)


def _in_box_frame(xyz: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    return box_coding.rotate(xyz - boxes[..., :3], -boxes[..., 6])


def _huber(errors: tf.Tensor) -> tf.Tensor:
    """Summed over the last axis."""
    size = tf.abs(errors)
    return tf.reduce_sum(tf.where(size < 1, tf.square(errors) / 2, size - 0.5), -1)
