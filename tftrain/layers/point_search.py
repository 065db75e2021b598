"""Farthest-point sampling and ball queries, in plain TensorFlow.

XLA compiles them even where the rest of the model is not compiled: they are long chains of tiny
operations, which it runs several times as fast. They give indices, and so have no gradient.
"""

import numpy as np
import tensorflow as tf

_WORD_BITS = 32
_MAX_UNROLLED_CHANNELS = 4
_FAR_AWAY = 1e18  # The coordinate of padding: outside any ball, with a square that float32 holds.


@tf.function(jit_compile=True, autograph=False)
def farthest_points(points: tf.Tensor, count: int) -> tf.Tensor:
    """Chooses `count` of the points [batch, n, channels], and returns indices [batch, count].

    It starts with point 0. Each further point is the one farthest from all that are chosen, and
    the first of several that are equally far.
    """
    by_channel = tf.transpose(points, [0, 2, 1])

    # `latest` [batch] is the newest choice. `nearest` [batch, n] is each point's squared distance
    # to the nearest of the choices before it.
    def choose_next(
        number: tf.Tensor, latest: tf.Tensor, nearest: tf.Tensor, chosen: tf.TensorArray
    ) -> tuple:
        differences = by_channel - tf.gather(points, latest, batch_dims=1)[:, :, None]
        nearest = tf.minimum(nearest, _sum_of_squares(differences))
        return number + 1, tf.argmax(nearest, 1, tf.int32), nearest, chosen.write(number, latest)

    point_zero = tf.zeros(tf.shape(points)[:1], tf.int32)
    infinitely_far = tf.fill(tf.shape(points)[:2], float("inf"))
    *_, chosen = tf.while_loop(
        lambda number, *_: number < count,
        choose_next,
        (0, point_zero, infinitely_far, tf.TensorArray(tf.int32, count)),
        maximum_iterations=count,
    )
    return tf.ensure_shape(tf.transpose(chosen.stack()), [points.shape[0], count])


def _sum_of_squares(differences: tf.Tensor) -> tf.Tensor:
    """Reduces [batch, channels, n] to [batch, n]."""
    channels = differences.shape[1]
    if channels > _MAX_UNROLLED_CHANNELS:
        return tf.reduce_sum(tf.square(differences), 1)
    # A few terms are written out, so that they fuse with their neighbours.
    return sum(tf.square(differences[:, channel]) for channel in range(channels))


def ball_query(
    xyz: tf.Tensor, centres: tf.Tensor, inner: float, outer: float, count: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Finds the first `count` points with inner <= distance < outer, or at the centre itself.

    Hits are kept as bits, so a table of all distances is never held.

    Args:
        xyz: The points, [batch, n, 3].
        centres: [batch, centres, 3].
        inner: The inner radius, which is 0 for a ball and more for a shell.
        outer: The outer radius.
        count: How many points to find for each centre.

    Returns:
        Indices [batch, centres, count], padded with the first hit or else with 0, and whether
        there is any hit, as bool [batch, centres].
    """
    padding = -xyz.shape[1] % _WORD_BITS
    padded = tf.pad(xyz, [[0, 0], [0, padding], [0, 0]], constant_values=_FAR_AWAY)
    by_word = tf.reshape(padded, [-1, 1, padded.shape[1] // _WORD_BITS, _WORD_BITS * 3])
    # The radii are tensors, so that the shells of a layer share one compilation.
    squared_radii = tf.constant([inner**2, outer**2], tf.float32)
    # Transposed out here, or XLA would fuse that in and read with a stride.
    by_bit = tf.transpose(by_word, [3, 0, 1, 2])
    words = _hit_bits(by_bit, centres, squared_radii)
    words.set_shape([*centres.shape[:2], by_bit.shape[-1]])
    return _first_set_bits(words, count)


# Its hundreds of operations are traced once for all sizes. XLA still compiles them for each.
@tf.function(
    input_signature=[
        tf.TensorSpec([_WORD_BITS * 3, None, 1, None]),
        tf.TensorSpec([None, None, 3]),
        tf.TensorSpec([2]),
    ],
    jit_compile=True,
    autograph=False,
)
def _hit_bits(by_bit: tf.Tensor, centres: tf.Tensor, squared_radii: tf.Tensor) -> tf.Tensor:
    """Returns uint32 [batch, centres, words], where bit b of word w says if point 32 w + b is hit.

    `by_bit` is [32 * 3, batch, 1, words]. Its row 3 b + a has coordinate a of the points of bit b.
    """
    coordinates = tf.unstack(by_bit)
    centre_xyz = tf.split(centres, 3, -1)
    inner_squared, outer_squared = tf.unstack(squared_radii)
    bit_masks = np.left_shift(1, np.arange(_WORD_BITS, dtype=np.int32))
    words = tf.constant(0)
    # Written out, this fuses into one pass. A reduction over the bits would store every distance.
    for bit, bit_mask in enumerate(bit_masks):
        point_xyz = coordinates[3 * bit : 3 * bit + 3]
        x_squared, y_squared, z_squared = map(tf.math.squared_difference, point_xyz, centre_xyz)
        squared = x_squared + y_squared + z_squared
        is_hit = (squared < outer_squared) & ((squared >= inner_squared) | (squared <= 0))
        words |= tf.where(is_hit, bit_mask, 0)
    return tf.bitcast(words, tf.uint32)


@tf.function(jit_compile=True, autograph=False)
def _first_set_bits(words: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the result of `ball_query` from the words [batch, centres, words] of its hits.

    One binary search finds the word that holds each wanted hit, and another its bit in that word.
    """
    hits_so_far = tf.cumsum(_count_set_bits(words), -1)  # Up to the end of each word.
    total = hits_so_far[..., -1:]
    # Which hit, from 0, each of the [batch, centres, count] slots takes.
    wanted = tf.where(tf.range(count) < total, tf.range(count), 0)
    last_word = words.shape[-1] - 1

    rounds = last_word.bit_length()

    def skip_words(number: tf.Tensor, word_index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        step = tf.bitwise.left_shift(1, rounds - 1 - number)
        last_skipped = tf.minimum(word_index + step - 1, last_word)
        can_skip = tf.gather(hits_so_far, last_skipped, batch_dims=2) <= wanted
        return number + 1, tf.where(can_skip, tf.minimum(word_index + step, last_word), word_index)

    # It counts up, so that XLA sees how often it runs, and a GPU need not ask the host each time.
    _, word_index = tf.while_loop(
        lambda number, _: number < rounds, skip_words, (0, tf.zeros_like(wanted))
    )

    # The wanted bit is the highest that has this many set bits at or above it.
    word = tf.gather(words, word_index, batch_dims=2)
    hits_from_wanted = tf.gather(hits_so_far, word_index, batch_dims=2) - wanted
    bit = tf.zeros_like(word_index)
    for step in (16, 8, 4, 2, 1):
        upper_bits = tf.bitwise.right_shift(word, tf.cast(bit + step, tf.uint32))
        bit += tf.where(_count_set_bits(upper_bits) >= hits_from_wanted, step, 0)
    indices = tf.where(total > 0, word_index * _WORD_BITS + bit, 0)
    return indices, total[..., 0] > 0


def _count_set_bits(words: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.raw_ops.PopulationCount(x=words), tf.int32)
