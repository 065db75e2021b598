"""3DSSD's five losses. `tftrain.geometry` defines boxes, and `layers.box_coding` their values.

A candidate is positive if it lies in a true box. With H the Huber loss, summed over a vector:

    class    the sum or the mean over the classes of the sigmoid cross-entropy, whose target is the
             candidate's centreness for the class of its box, and 0 for the others
    offset   H(offsets - true offsets) + H(half sizes - true half sizes)
    angle    the cross-entropy of the angle bins + H(residual - true residual) in the true bin
    corner   the sum over the 8 corners of H(corner - true corner), decoded with the true bin
    vote     H(seed + shift - centre of the seed's box)

`class` is a mean over all candidates, `vote` over the seeds that lie in a box, and the other three
over the positive candidates.
"""

from typing import NamedTuple

import tensorflow as tf

from tftrain.geometry import CENTRE, SIZE, YAW
from tftrain.layers import box_coding
from tftrain.task import Tensors
from tftrain.tasks.losses import masked_mean

_SEED_MARGIN = 0.1  # Metres by which a box's length, height and width grow for the vote loss.


class _Assigned(NamedTuple):
    """The true box of each of n points."""

    boxes: tf.Tensor  # [batch, n, 7], zeros for a point in no box.
    labels: tf.Tensor  # [batch, n], -1 for a point in no box.


def ssd3d_losses(
    outputs: Tensors, boxes: tf.Tensor, labels: tf.Tensor, class_reduction: str = "sum"
) -> tuple[Tensors, Tensors]:
    """Returns the five losses, and the metric "positives": the positive candidates per frame.

    Args:
        outputs: Those of `models.ssd3d`.
        boxes: The true boxes, [batch, m, 7].
        labels: Their classes, [batch, m], with -1 for padding.
        class_reduction: Whether the class loss is the "sum" or the "mean" over the classes.
    """
    # The targets depend on the candidates, but must not move them.
    candidates = tf.stop_gradient(outputs["candidates"])
    truth = _assign(candidates, boxes, labels, margin=0.0)
    is_positive = truth.labels >= 0
    target = box_coding.encode(truth.boxes, candidates)
    predicted = box_coding.split_values(outputs["values"])

    over_classes = tf.reduce_mean if class_reduction == "mean" else tf.reduce_sum
    class_loss = over_classes(_class_losses(outputs["logits"], candidates, truth), -1)
    angle_loss = _angle_loss(predicted, target)
    decoded = box_coding.decode(outputs["values"], candidates, target.bins)
    corner_loss = _corner_loss(decoded, truth.boxes)

    seeds = outputs["seeds"]
    seed_truth = _assign(seeds, boxes, labels, margin=_SEED_MARGIN)
    true_shifts = seed_truth.boxes[..., CENTRE] - seeds
    vote_loss = _huber(outputs["shifts"] - true_shifts)

    centre_loss = _huber(predicted.offsets - target.offsets)
    size_loss = _huber(predicted.half_sizes - target.half_sizes)
    losses = {
        "class": tf.reduce_mean(class_loss),
        "offset": masked_mean(centre_loss + size_loss, is_positive),
        "angle": masked_mean(angle_loss, is_positive),
        "corner": masked_mean(corner_loss, is_positive),
        "vote": masked_mean(vote_loss, seed_truth.labels >= 0),
    }
    positives = tf.reduce_mean(tf.reduce_sum(tf.cast(is_positive, tf.float32), 1))
    return losses, {"positives": positives}


def _assign(xyz: tf.Tensor, boxes: tf.Tensor, labels: tf.Tensor, margin: float) -> _Assigned:
    """Gives each point of [batch, n, 3] the nearest box that it is in, once grown by `margin`."""
    local = _in_box_frame(xyz[:, :, None], boxes[:, None])  # [batch, n, m, 3]
    half_sizes = (boxes[:, None, :, SIZE] + margin) / 2
    is_inside = tf.reduce_all(tf.abs(local) <= half_sizes, -1)  # [batch, n, m]
    is_inside &= labels[:, None] >= 0
    distances = tf.where(is_inside, tf.reduce_sum(tf.square(local), -1), float("inf"))
    nearest = tf.argmin(distances, -1, tf.int32)  # [batch, n]

    has_box = tf.reduce_any(is_inside, -1)
    return _Assigned(
        boxes=tf.where(has_box[..., None], tf.gather(boxes, nearest, batch_dims=1), 0.0),
        labels=tf.where(has_box, tf.gather(labels, nearest, batch_dims=1), -1),
    )


def _class_losses(logits: tf.Tensor, candidates: tf.Tensor, truth: _Assigned) -> tf.Tensor:
    one_hot = tf.one_hot(truth.labels, logits.shape[-1])  # The label -1 gives zeros.
    targets = one_hot * _centreness(candidates, truth.boxes)[..., None]
    return tf.nn.sigmoid_cross_entropy_with_logits(targets, logits)


def _angle_loss(predicted: box_coding.BoxValues, target: box_coding.BoxTargets) -> tf.Tensor:
    bin_loss = -tf.reduce_sum(target.bins * tf.nn.log_softmax(predicted.bin_logits), -1)
    residual_loss = _huber(target.bins * (predicted.residuals - target.residual[..., None]))
    return bin_loss + residual_loss


def _corner_loss(boxes: tf.Tensor, true_boxes: tf.Tensor) -> tf.Tensor:
    errors = box_coding.corners(boxes) - box_coding.corners(true_boxes)  # [batch, n, 8, 3]
    return tf.reduce_sum(_huber(errors), -1)


def _centreness(xyz: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    """Returns 1 at a box's centre, falling to 0 at its faces.

    It is the geometric mean, over the box's three axes, of the distance to the nearer face divided
    by the distance to the farther one.
    """
    from_centre = tf.abs(_in_box_frame(xyz, boxes))
    half_sizes = boxes[..., SIZE] / 2
    ratios = tf.math.divide_no_nan(tf.nn.relu(half_sizes - from_centre), half_sizes + from_centre)
    return tf.reduce_prod(ratios, -1) ** (1 / 3)


def _in_box_frame(xyz: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    """Returns coordinates from each box's centre, along its length, height and width."""
    return box_coding.rotate(xyz - boxes[..., CENTRE], -boxes[..., YAW])


def _huber(errors: tf.Tensor) -> tf.Tensor:
    """Sums, over the last axis, e^2 / 2 where |e| < 1 and |e| - 1/2 elsewhere."""
    magnitudes = tf.abs(errors)
    return tf.reduce_sum(tf.where(magnitudes < 1, tf.square(errors) / 2, magnitudes - 0.5), -1)
