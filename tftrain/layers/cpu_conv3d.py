"""3D convolution on the CPU, as 2D ones: their kernels are far better, and reshapes are free."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tftrain.layers.cpu_conv2d import conv2d
from tftrain.layers.shapes import dimensions

_WIDE = 32  # With fewer channels, Winograd's transforms cost more than they save.

# By the frames that one tile yields: the transforms of its input with a frame more on each side,
# of three taps, and of the products. The first is F(4, 3) of Lavin and Gray (2016). The second is
# for a clip of two frames, whose outer two are zeros. Each has half the products of the plain way.
# fmt: off
_WINOGRAD = {
    4: (
        [[4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
         [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1]],
        np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
        [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    ),
    2: (
        [[0, 1, 1, 0], [0, 0, 1, 0], [0, 1, 0, 0]],
        [[0, 1, 0], [0, -1, 1], [1, -1, 0]],
        [[1, 1, 0], [1, 0, 1]],
    ),
}
# fmt: on


def conv3d(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int], training: bool) -> tf.Tensor:
    """Pads each side by half the kernel."""
    if x.shape[1] == 1 and kernel.shape[0] > 1:  # The outer taps would only meet padding.
        kernel = tf.slice(kernel, [kernel.shape[0] // 2, 0, 0, 0, 0], [1, *kernel.shape[1:]])
    batch, frames, height, width, channels = dimensions(x)
    taps, *window, _, filters = kernel.shape
    if window == [1, 1] and tuple(strides[1:]) == (1, 1):
        # Temporal: time is the image's height, and all pixels side by side are its width.
        rows = tf.reshape(x, [batch, frames, height * width, channels])
        y = conv2d(rows, tf.reshape(kernel, [taps, 1, channels, -1]), (strides[0], 1), training)
        return tf.reshape(y, [batch, dimensions(y)[1], height, width, filters])
    is_plain = taps == 3 and tuple(strides) == (1, 1, 1) and x.shape[1:].is_fully_defined()
    if is_plain and channels >= _WIDE and x.dtype == tf.float32:  # Half floats are too coarse.
        return _winograd_in_time(x, kernel, training)
    # Spatial: frames join the batch. A full kernel's time taps join the channels.
    if taps > 1:
        padded = tf.pad(x, [[0, 0], [taps // 2] * 2, [0, 0], [0, 0], [0, 0]])
        x = tf.concat([_frames(padded, tap, frames, strides[0]) for tap in range(taps)], -1)
        kernel = tf.transpose(kernel, [1, 2, 0, 3, 4])
    elif strides[0] > 1:
        x = _frames(x, 0, frames, strides[0])
    images = tf.reshape(x, [-1, height, width, taps * channels])
    y = conv2d(images, tf.reshape(kernel, [*window, -1, filters]), strides[1:], training)
    return tf.reshape(y, [batch, dimensions(x)[1], *dimensions(y)[1:]])


def _frames(x: tf.Tensor, first: int, span: int, stride: int) -> tf.Tensor:
    """x[:, first : first + span : stride], by operations that copy whole frames at a time."""
    batch, frames, *image = dimensions(x)
    if stride == 1:
        return tf.slice(x, [0, first, 0, 0, 0], [batch, span, *image])
    count = -(-span // stride)
    places = frames * tf.range(batch)[:, None] + first + stride * tf.range(count)
    return tf.reshape(tf.gather(tf.reshape(x, [-1, *image]), places), [batch, count, *image])


def _winograd_in_time(x: tf.Tensor, kernel: tf.Tensor, training: bool) -> tf.Tensor:
    """The transforms mix whole frames, so each is one thin matrix product."""
    batch, frames, height, width, channels = dimensions(x)
    tile = 2 if frames == 2 else 4
    of_frames, of_taps, of_products = (np.array(each, np.float32) for each in _WINOGRAD[tile])
    tiles, points = -(-frames // tile), len(of_taps)
    spread = np.zeros((points, tiles, tiles * tile + 2), np.float32)
    for number in range(tiles):
        spread[:, number, number * tile : (number + 1) * tile + 2] = of_frames
    gather = np.einsum("tp,ab->atpb", of_products, np.eye(tiles, dtype=np.float32))

    mixed = tf.matmul(
        spread.reshape(points * tiles, -1)[:, 1 : frames + 1],
        tf.reshape(x, [batch, frames, height * width * channels]),
    )
    images = tf.unstack(
        tf.reshape(mixed, [batch, points, tiles * height * width * channels]), axis=1
    )
    kernels = tf.reshape(tf.matmul(of_taps, tf.reshape(kernel, [3, -1])), [-1, *kernel.shape[1:]])
    products = [
        conv2d(tf.reshape(own, [-1, height, width, channels]), own_kernel, (1, 1), training)
        for own, own_kernel in zip(images, tf.unstack(kernels), strict=True)
    ]
    size = height * width * kernel.shape[-1]
    joined = tf.concat([tf.reshape(each, [batch, tiles, size]) for each in products], 1)
    y = tf.matmul(gather.reshape(-1, points * tiles)[:frames], joined)
    return tf.reshape(y, [batch, frames, height, width, kernel.shape[-1]])
