"""Many named tensors as one vector.

Summing, reducing, testing and clipping then take one operation each and not one per variable,
which makes the step quicker to trace and to run.
"""

import math
from collections.abc import Mapping

import tensorflow as tf

Shapes = Mapping[str, tuple[int, ...]]


def size_of(shapes: Shapes) -> int:
    """Returns the length of the vector that tensors of these shapes pack into."""
    return sum(math.prod(shape) for shape in shapes.values())


def pack(tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
    """Joins the tensors, in their order, into one float32 vector."""
    if not tensors:
        return tf.zeros(0)
    vectors = [_flatten(tensor) for tensor in tensors.values()]
    return tf.concat([tf.cast(vector, tf.float32) for vector in vectors], 0)


def unpack(vector: tf.Tensor, shapes: Shapes) -> dict[str, tf.Tensor]:
    """Splits a packed vector into tensors of these shapes."""
    if not shapes:
        return {}
    pieces = tf.split(vector, [math.prod(shape) for shape in shapes.values()])
    tensors = {}
    for (name, shape), piece in zip(shapes.items(), pieces, strict=True):
        tensors[name] = piece if len(shape) == 1 else tf.reshape(piece, shape)
    return tensors


def norm_of(vector: tf.Tensor) -> tf.Tensor:
    """Returns the Euclidean norm, which for packed gradients is their global norm."""
    return tf.sqrt(2 * tf.nn.l2_loss(vector))


def clip(vector: tf.Tensor, norm: tf.Tensor, limit: float) -> tf.Tensor:
    """Scales a vector down to the norm `limit`, if its `norm` is larger."""
    return vector * (limit / tf.maximum(norm, limit))


def _flatten(tensor: tf.Tensor) -> tf.Tensor:
    return tensor if tensor.shape.rank == 1 else tf.reshape(tensor, [-1])
