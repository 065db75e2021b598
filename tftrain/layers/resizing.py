"""What `tftrain.data.transforms` does to images, as TensorFlow operations for any size.

Images are uint8 [batch, height, width, 3]. OpenCV and Pillow round in fixed point, so theirs
differ by a level or two.
"""

import tensorflow as tf


def resize_bilinear(images: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Halves by area while both sides are at least twice those of `size`, then interpolates."""

    def is_large(pixels: tf.Tensor) -> tf.Tensor:
        return tf.reduce_all(tf.shape(pixels)[1:3] >= 2 * size)

    def halved(pixels: tf.Tensor) -> list[tf.Tensor]:
        return [_to_levels(tf.nn.avg_pool2d(tf.cast(pixels, tf.float32), 2, 2, "VALID"))]

    any_size = tf.TensorShape([None, None, None, 3])
    (images,) = tf.while_loop(is_large, halved, [images], shape_invariants=[any_size])
    return _to_levels(tf.image.resize(images, size))


def resize_bicubic(images: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Resizes the width and then the height, and clips after each, as Pillow mostly does."""
    for step in (tf.stack([tf.shape(images)[1], size[1]]), size):
        images = _to_levels(tf.image.resize(images, step, "bicubic", antialias=True))
    return images


def _to_levels(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.clip_by_value(values + 0.5, 0, 255), tf.uint8)
