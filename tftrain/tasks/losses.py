"""The losses and training metrics of the built-in tasks. Each is a mean over one tower."""

import tensorflow as tf


def softmax_loss(logits: tf.Tensor, targets: tf.Tensor, smoothing: float) -> tf.Tensor:
    """`targets` are class numbers [n], or shares [n, classes]."""
    classes = logits.shape[-1]
    if targets.dtype.is_integer:
        targets = tf.one_hot(targets, classes)
    targets = targets * (1 - smoothing) + smoothing / classes
    return -tf.reduce_mean(tf.reduce_sum(targets * tf.nn.log_softmax(logits), -1))


def accuracy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.cast(tf.argmax(logits, -1) == tf.cast(labels, tf.int64), tf.float32))


def masked_mean(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    count = tf.reduce_sum(tf.cast(mask, tf.float32))
    return tf.reduce_sum(tf.where(mask, values, 0.0)) / tf.maximum(count, 1)


def sigmoid_loss(
    logits: tf.Tensor, targets: tf.Tensor, counted: tf.Tensor, gamma: float, alpha: float | None
) -> tf.Tensor:
    """Cross-entropy over the counted labels. With `gamma`, the focal loss (Lin et al., 2017)."""

    def term(signed: tf.Tensor) -> tf.Tensor:
        # As an exponential, because the derivative of x**gamma is infinite at 0 for gamma < 1.
        focus = tf.exp(-gamma * tf.math.softplus(signed)) if gamma else 1.0
        return focus * tf.math.softplus(-signed)

    positive, negative = (1.0, 1.0) if alpha is None else (alpha, 1 - alpha)
    losses = positive * targets * term(logits) + negative * (1 - targets) * term(-logits)
    return masked_mean(losses, counted)


def pair_loss(scores: tf.Tensor, labels: tf.Tensor, neighbours_only: bool) -> tf.Tensor:
    """For scores [n, n]. Matching and other pairs weigh half each, however many there are."""
    rows = tf.range(tf.shape(labels)[0])
    counted = rows[:, None] < rows
    if neighbours_only:
        counted &= rows[:, None] // 2 == rows // 2
    same = labels[:, None] == labels
    losses = tf.math.softplus(tf.where(same, -scores, scores))
    return (masked_mean(losses, counted & same) + masked_mean(losses, counted & ~same)) / 2


def proxy_nca_loss(distances: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """The own proxy is left out of the sum, as published, so the loss can be negative."""
    is_own = tf.one_hot(labels, distances.shape[-1], True, False)
    others = tf.reduce_logsumexp(tf.where(is_own, -1e9, -distances), -1)
    return tf.reduce_mean(tf.reduce_sum(tf.where(is_own, distances, 0.0), -1) + others)


def triplet_loss(embeddings: tf.Tensor, labels: tf.Tensor, margin: float) -> tf.Tensor:
    """Batch-hard (Hermans et al., 2017). A margin of 0 selects the soft form."""
    norms = tf.reduce_sum(tf.square(embeddings), -1)
    squared = norms[:, None] + norms - 2 * tf.matmul(embeddings, embeddings, transpose_b=True)
    distances = tf.sqrt(tf.maximum(squared, 1e-12))  # The root has no derivative at 0.
    same = labels[:, None] == labels
    positive = same & ~tf.eye(tf.shape(labels)[0], dtype=tf.bool)
    farthest = tf.reduce_max(tf.where(positive, distances, 0.0), -1)
    gap = farthest - tf.reduce_min(tf.where(same, 1e9, distances), -1)
    losses = tf.nn.relu(gap + margin) if margin else tf.math.softplus(gap)
    return masked_mean(losses, tf.reduce_any(positive, -1) & tf.reduce_any(~same, -1))
