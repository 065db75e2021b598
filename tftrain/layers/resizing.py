"""What `tftrain.data.transforms` does to images, as TensorFlow operations for any size.

Images are uint8 [batch, height, width, 3].
"""

import tensorflow as tf

_ONE = 2048  # In the fixed point of OpenCV's weights.


def resize_bilinear(images: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Halves by area while both sides are at least twice those of `size`, then interpolates."""

    def is_large(pixels: tf.Tensor) -> tf.Tensor:
        return tf.reduce_all(tf.shape(pixels)[1:3] >= 2 * size)

    def halved(pixels: tf.Tensor) -> list[tf.Tensor]:
        return [_to_levels(tf.nn.avg_pool2d(tf.cast(pixels, tf.float32), 2, 2, "VALID"))]

    any_size = tf.TensorShape([None, None, None, 3])
    (images,) = tf.while_loop(is_large, halved, [images], shape_invariants=[any_size])
    # These are OpenCV's roundings. A network that amplifies motion notices any other.
    left, right = _weighted_neighbours(images, size[1], axis=2)
    rows = (left + right) // 16
    above, below = _weighted_neighbours(rows, size[0], axis=1)
    return tf.cast((above // 2**16 + below // 2**16 + 2) // 4, tf.uint8)


def resize_bicubic(images: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Resizes the width and then the height, and clips after each, as Pillow mostly does."""
    for step in (tf.stack([tf.shape(images)[1], size[1]]), size):
        images = _to_levels(tf.image.resize(images, step, "bicubic", antialias=True))
    return images


def _weighted_neighbours(values: tf.Tensor, count: tf.Tensor, axis: int) -> list[tf.Tensor]:
    """Returns the two terms of a linear interpolation to `count` places along an axis."""
    length = tf.shape(values)[axis]
    middles = (tf.cast(tf.range(count), tf.float64) + 0.5) * (length / count)
    places = tf.cast(middles - 0.5, tf.float32)
    before = tf.floor(places)
    terms = []
    for neighbour in (before, before + 1):
        weights = tf.cast(tf.round((1 - tf.abs(places - neighbour)) * _ONE), tf.int32)
        indices = tf.clip_by_value(tf.cast(neighbour, tf.int32), 0, length - 1)
        taken = tf.cast(tf.gather(values, indices, axis=axis), tf.int32)
        terms.append(taken * tf.reshape(weights, [-1] + [1] * (3 - axis)))
    return terms


def _to_levels(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.clip_by_value(values + 0.5, 0, 255), tf.uint8)
