"""The metric-learning losses. Each compares the n images of one tower, and is a mean over them."""

import tensorflow as tf

from tftrain.tasks.losses import masked_mean

_FAR = 1e9  # A finite distance that never wins a minimum, and adds nothing to a logsumexp.
_MIN_SQUARED_DISTANCE = 1e-12  # The square root has no derivative at 0.


def pair_loss(logits: tf.Tensor, labels: tf.Tensor, *, neighbours_only: bool) -> tf.Tensor:
    """Returns the binary cross-entropy of whether two images have the same identity.

    Matching and other pairs weigh half each, however many there are.

    Args:
        logits: [n, n], for each two images that they match.
        labels: [n] identities.
        neighbours_only: Count only rows 2i and 2i + 1 as pairs, as the pair sampler draws them.
    """
    rows = tf.range(tf.shape(labels)[0])
    is_pair = rows[:, None] < rows
    if neighbours_only:
        is_pair &= rows[:, None] // 2 == rows // 2
    is_match = labels[:, None] == labels
    losses = tf.math.softplus(tf.where(is_match, -logits, logits))
    matching_loss = masked_mean(losses, is_pair & is_match)
    other_loss = masked_mean(losses, is_pair & ~is_match)
    return (matching_loss + other_loss) / 2


def proxy_nca_loss(distances: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Returns the mean of d[y] + log(sum of exp(-d[z]) for z != y), Proxy-NCA.

    The image's own proxy y is left out of the sum, as published (Movshovitz-Attias et al., 2017),
    so the loss can be negative.

    Args:
        distances: [n, identities], the squared distance d from each image to each proxy.
        labels: [n] identities.
    """
    is_own_proxy = tf.one_hot(labels, distances.shape[-1], on_value=True, off_value=False)
    nearness_to_others = tf.reduce_logsumexp(tf.where(is_own_proxy, -_FAR, -distances), -1)
    distance_to_own = tf.reduce_sum(tf.where(is_own_proxy, distances, 0.0), -1)
    return tf.reduce_mean(distance_to_own + nearness_to_others)


def triplet_loss(embeddings: tf.Tensor, labels: tf.Tensor, margin: float) -> tf.Tensor:
    """Returns the batch-hard triplet loss (Hermans et al., 2017).

    An anchor's gap is the distance to its farthest positive, less that to its nearest negative.
    Anchors that lack either are left out.

    Args:
        embeddings: [n, width].
        labels: [n] identities.
        margin: An anchor's loss is max(gap + margin, 0), or with a margin of 0, softplus(gap).
    """
    distances = _pairwise_distances(embeddings)
    is_match = labels[:, None] == labels
    is_positive = is_match & ~tf.eye(tf.shape(labels)[0], dtype=tf.bool)
    farthest_positive = tf.reduce_max(tf.where(is_positive, distances, 0.0), -1)
    nearest_negative = tf.reduce_min(tf.where(is_match, _FAR, distances), -1)
    gap = farthest_positive - nearest_negative
    losses = tf.nn.relu(gap + margin) if margin else tf.math.softplus(gap)
    has_triplet = tf.reduce_any(is_positive, -1) & tf.reduce_any(~is_match, -1)
    return masked_mean(losses, has_triplet)


def spread(embeddings: tf.Tensor) -> tf.Tensor:
    """Returns the root mean square distance of embeddings, [n, width], from their mean."""
    return tf.sqrt(tf.reduce_sum(tf.math.reduce_variance(embeddings, 0)))


def _pairwise_distances(embeddings: tf.Tensor) -> tf.Tensor:
    """Euclidean distances [n, n], from |a - b|^2 = |a|^2 + |b|^2 - 2 a.b."""
    squared_norms = tf.reduce_sum(tf.square(embeddings), -1)
    norm_sums = squared_norms[:, None] + squared_norms
    products = tf.matmul(embeddings, embeddings, transpose_b=True)
    return tf.sqrt(tf.maximum(norm_sums - 2 * products, _MIN_SQUARED_DISTANCE))
