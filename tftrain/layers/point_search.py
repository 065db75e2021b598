"""Farthest-point sampling and ball queries, in plain TensorFlow.

XLA compiles them even where the rest of the model is not compiled: they are long chains of tiny
operations, which it runs several times as fast. They give indices, and so have no gradient.
"""

import numpy as np
import tensorflow as tf

_BITS = 32


@tf.function(jit_compile=True, autograph=False)
def farthest_points(points: tf.Tensor, count: int) -> tf.Tensor:
    """From [batch, n, channels] to indices [batch, count]. It starts at 0; ties go to the first."""
    channels = tf.transpose(points, [0, 2, 1])

    def add(number: tf.Tensor, last: tf.Tensor, nearest: tf.Tensor, chosen: tf.Tensor) -> tuple:
        apart = channels - tf.gather(points, last, batch_dims=1)[:, :, None]
        nearest = tf.minimum(nearest, _sum_of_squares(apart))
        return number + 1, tf.argmax(nearest, 1, tf.int32), nearest, chosen.write(number, last)

    first = tf.zeros(tf.shape(points)[:1], tf.int32)
    start = (0, first, tf.fill(tf.shape(points)[:2], float("inf")), tf.TensorArray(tf.int32, count))
    chosen = tf.while_loop(lambda n, *_: n < count, add, start, maximum_iterations=count)[-1]
    return tf.ensure_shape(tf.transpose(chosen.stack()), [points.shape[0], count])


def _sum_of_squares(x: tf.Tensor) -> tf.Tensor:
    """Over axis 1. A few terms are written out, so that they fuse with their neighbours."""
    if x.shape[1] > 4:
        return tf.reduce_sum(tf.square(x), 1)
    return sum(tf.square(x[:, axis]) for axis in range(x.shape[1]))


def ball_query(
    xyz: tf.Tensor, centres: tf.Tensor, inner: float, outer: float, count: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Finds the first `count` points with inner <= distance < outer, or at the centre itself.

    Hits are kept as bits, so a table of all distances is never held.

    Returns:
        Indices [batch, centres, count], padded with the first, and whether there is any hit.
    """
    padded = tf.pad(xyz, [[0, 0], [0, -xyz.shape[1] % _BITS], [0, 0]], constant_values=1e18)
    # Transposed out here, or XLA would fuse that in and read with a stride. The radii are tensors,
    # so that the shells of a layer share one compilation.
    by_word = tf.reshape(padded, [-1, 1, padded.shape[1] // _BITS, _BITS * 3])
    limits = tf.constant([inner**2, outer**2], tf.float32)
    return _first_bits(_hit_bits(tf.transpose(by_word, [3, 0, 1, 2]), centres, limits), count)


@tf.function(jit_compile=True, autograph=False)
def _hit_bits(by_bit: tf.Tensor, centres: tf.Tensor, limits: tf.Tensor) -> tf.Tensor:
    """Returns uint32 [batch, centres, words], where bit b of word w is point 32 w + b."""
    coordinates = tf.unstack(by_bit)
    middle, (inner, outer) = tf.split(centres, 3, -1), tf.unstack(limits)
    words = tf.constant(0)
    # Written out, this fuses into one pass. A reduction over the bits would store every distance.
    for bit, value in enumerate(np.left_shift(1, np.arange(_BITS, dtype=np.int32))):
        x, y, z = map(tf.math.squared_difference, coordinates[3 * bit : 3 * bit + 3], middle)
        squared = x + y + z
        hit = (squared < outer) & ((squared >= inner) | (squared <= 0))
        words |= tf.where(hit, value, 0)
    return tf.bitcast(words, tf.uint32)


@tf.function(jit_compile=True, autograph=False)
def _first_bits(words: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Finds, by halving, the word that holds each wanted hit, and then its bit in that word."""
    ends = tf.cumsum(_ones_in(words), -1)
    total, last = ends[..., -1:], words.shape[-1] - 1
    wanted = tf.where(tf.range(count) < total, tf.range(count), 0)

    def halve(step: tf.Tensor, place: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        passed = tf.gather(ends, tf.minimum(place + step - 1, last), batch_dims=2) <= wanted
        return step // 2, tf.where(passed, tf.minimum(place + step, last), place)

    start = (2 ** last.bit_length() // 2, tf.zeros_like(wanted))
    place = tf.while_loop(lambda step, _: step > 0, halve, start)[1]
    word = tf.gather(words, place, batch_dims=2)
    from_there = tf.gather(ends, place, batch_dims=2) - wanted
    bit = tf.zeros_like(place)
    for step in (16, 8, 4, 2, 1):
        above = tf.bitwise.right_shift(word, tf.cast(bit + step, tf.uint32))
        bit += tf.where(_ones_in(above) >= from_there, step, 0)
    return tf.where(total > 0, place * _BITS + bit, 0), total[..., 0] > 0


def _ones_in(words: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.raw_ops.PopulationCount(x=words), tf.int32)
