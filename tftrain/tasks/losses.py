"""The losses and training metrics that built-in tasks share. A `_loss` is a mean over one tower."""

import tensorflow as tf


def masked_mean(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Returns the mean of the values where `mask` is true, or 0 if it is true nowhere."""
    count = tf.reduce_sum(tf.cast(mask, tf.float32))
    # A product with the mask would let a NaN through from the values that do not count.
    total = tf.reduce_sum(tf.where(mask, values, 0.0))
    return total / tf.maximum(count, 1)


def accuracy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Returns the share of rows whose highest logit is that of their label."""
    is_right = tf.argmax(logits, -1) == tf.cast(labels, tf.int64)
    return tf.reduce_mean(tf.cast(is_right, tf.float32))


def smooth_labels(targets: tf.Tensor, smoothing: float, *, outcomes: int) -> tf.Tensor:
    """Spreads a share of each target evenly over the outcomes: a softmax's classes, or else 2."""
    return targets * (1 - smoothing) + smoothing / outcomes


def softmax_cross_entropy(logits: tf.Tensor, targets: tf.Tensor, smoothing: float) -> tf.Tensor:
    """Returns the cross-entropy of each row, with label smoothing.

    Args:
        logits: [..., classes].
        targets: Class numbers [...], or each class's share [..., classes].
        smoothing: The share of each target that is spread over all classes.
    """
    classes = logits.shape[-1]
    if targets.dtype.is_integer:
        targets = tf.one_hot(targets, classes)
    targets = smooth_labels(targets, smoothing, outcomes=classes)
    return -tf.reduce_sum(targets * tf.nn.log_softmax(logits), -1)


def softmax_loss(logits: tf.Tensor, targets: tf.Tensor, smoothing: float) -> tf.Tensor:
    """Returns the mean of `softmax_cross_entropy`."""
    return tf.reduce_mean(softmax_cross_entropy(logits, targets, smoothing))


def sigmoid_loss(
    logits: tf.Tensor, targets: tf.Tensor, mask: tf.Tensor, gamma: float, alpha: float | None
) -> tf.Tensor:
    """Returns the binary cross-entropy or, with `gamma`, the focal loss (Lin et al., 2017).

    With p = sigmoid(logit) and the target y, one label's loss is

        -alpha y (1 - p)^gamma log(p) - (1 - alpha) (1 - y) p^gamma log(1 - p).

    Args:
        logits: [n, classes].
        targets: [n, classes], from 0 to 1.
        mask: [n, classes], true for the labels that count.
        gamma: The focal exponent, or 0.
        alpha: The weight of positives. With None, positives and negatives both weigh 1.
    """
    positive_weight = 1.0 if alpha is None else alpha
    negative_weight = 1.0 if alpha is None else 1 - alpha
    positive_losses = positive_weight * targets * _focal_term(logits, gamma)
    negative_losses = negative_weight * (1 - targets) * _focal_term(-logits, gamma)
    return masked_mean(positive_losses + negative_losses, mask)


def _focal_term(logits: tf.Tensor, gamma: float) -> tf.Tensor:
    """-(1 - p)^gamma log(p), for p = sigmoid(logits)."""
    # As an exponential, because the derivative of x**gamma is infinite at 0 for gamma < 1.
    focus = tf.exp(-gamma * tf.math.softplus(logits)) if gamma else 1.0
    return focus * tf.math.softplus(-logits)
