"""Many named tensors as one vector.

Summing, reducing, testing and clipping then take one operation each and not one per variable,
which makes the step quicker to trace and to run.
"""

import math
from collections.abc import Mapping

import tensorflow as tf

Shapes = Mapping[str, tuple[int, ...]]


def size_of(shapes: Shapes) -> int:
    return sum(math.prod(shape) for shape in shapes.values())


def pack(tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
    parts = [x if x.shape.rank == 1 else tf.reshape(x, [-1]) for x in tensors.values()]
    return tf.concat([tf.cast(x, tf.float32) for x in parts], 0) if parts else tf.zeros(0)


def unpack(vector: tf.Tensor, shapes: Shapes) -> dict[str, tf.Tensor]:
    if not shapes:
        return {}
    pieces = tf.split(vector, [math.prod(shape) for shape in shapes.values()])
    return {
        name: piece if len(shape) == 1 else tf.reshape(piece, shape)
        for (name, shape), piece in zip(shapes.items(), pieces, strict=True)
    }
