"""3D convolution on the CPU, as 2D ones: their kernels are far better, and reshapes are free."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tftrain.layers import winograd
from tftrain.layers.cpu_conv2d import conv2d
from tftrain.layers.shapes import Size, ceil_div, dimensions

_WINOGRAD_MIN_CHANNELS = 32  # With fewer, the transforms cost more than they save.

# Along time, each of Winograd's products is a 2D convolution. Both forms need half as many as the
# plain way. The second is only for a whole clip of two frames: it relies on a border of zeros.
_FOUR_FRAMES = winograd.transforms(4)
_TWO_FRAMES = winograd.Transforms(
    input=np.array([[0, 1, 1, 0], [0, 0, 1, 0], [0, 1, 0, 0]]),
    kernel=np.array([[0, 1, 0], [0, -1, 1], [1, -1, 0]]),
    output=np.array([[1, 1, 0], [1, 0, 1]]),
)


def conv3d(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int], *, training: bool) -> tf.Tensor:
    """Convolves clips, with each side padded by half the kernel.

    Args:
        x: [batch, frames, height, width, channels].
        kernel: [taps in time, kernel height, kernel width, channels, filters], with odd sides.
        strides: along time, the height and the width.
        training: whether the kernel's gradient will be needed.

    Returns:
        [batch, frames, height, width, filters], with the middle three sizes divided by their
        strides and rounded up.
    """
    if x.shape[1] == 1 and kernel.shape[0] > 1:  # The outer taps would only meet padding.
        middle_tap = kernel.shape[0] // 2
        kernel = tf.slice(kernel, [middle_tap, 0, 0, 0, 0], [1, *kernel.shape[1:]])
    if tuple(kernel.shape[1:3]) == (1, 1) and tuple(strides[1:]) == (1, 1):
        return _convolve_along_time(x, kernel, strides[0], training=training)
    if _suits_winograd(x, kernel, strides):
        return _convolve_by_winograd(x, kernel, training=training)
    return _convolve_frames(x, kernel, strides, training=training)


def _convolve_along_time(
    x: tf.Tensor, kernel: tf.Tensor, stride: int, *, training: bool
) -> tf.Tensor:
    """Takes a clip as one image, whose height is time and whose rows are whole frames."""
    batch, frames, height, width, channels = dimensions(x)
    taps, *_, filters = kernel.shape
    images = tf.reshape(x, [batch, frames, height * width, channels])
    column_kernel = tf.reshape(kernel, [taps, 1, channels, -1])
    y = conv2d(images, column_kernel, (stride, 1), training=training)
    return tf.reshape(y, [batch, dimensions(y)[1], height, width, filters])


def _convolve_frames(
    x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int], *, training: bool
) -> tf.Tensor:
    """Takes each output frame as an image, whose channels are those of all the frames it sees."""
    batch, frames, height, width, channels = dimensions(x)
    taps, *window, _, filters = kernel.shape
    time_stride = strides[0]
    if taps > 1:
        padded = tf.pad(x, [[0, 0], [taps // 2, taps // 2], [0, 0], [0, 0], [0, 0]])
        under_taps = [_slice_frames(padded, tap, frames, time_stride) for tap in range(taps)]
        x = tf.concat(under_taps, axis=-1)
        kernel = tf.transpose(kernel, [1, 2, 0, 3, 4])  # [*window, taps, channels, filters]
    elif time_stride > 1:
        x = _slice_frames(x, 0, frames, time_stride)
    images = tf.reshape(x, [-1, height, width, taps * channels])
    image_kernel = tf.reshape(kernel, [*window, -1, filters])
    y = conv2d(images, image_kernel, strides[1:], training=training)
    return tf.reshape(y, [batch, dimensions(x)[1], *dimensions(y)[1:]])


def _slice_frames(x: tf.Tensor, start: int, length: Size, stride: int) -> tf.Tensor:
    """Returns x[:, start : start + length : stride], by operations that copy whole frames."""
    batch, frames, *frame_shape = dimensions(x)
    if stride == 1:
        return tf.slice(x, [0, start, 0, 0, 0], [batch, length, *frame_shape])
    count = ceil_div(length, stride)
    clip_starts = frames * tf.range(batch)[:, None]
    frame_index = clip_starts + start + stride * tf.range(count)  # [batch, count]
    all_frames = tf.reshape(x, [-1, *frame_shape])
    return tf.reshape(tf.gather(all_frames, frame_index), [batch, count, *frame_shape])


def _suits_winograd(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int]) -> bool:
    return (
        kernel.shape[0] == winograd.TAPS
        and tuple(strides) == (1, 1, 1)
        and x.shape[1:].is_fully_defined()
        and x.shape[-1] >= _WINOGRAD_MIN_CHANNELS
        and x.dtype == tf.float32  # Half floats are too coarse.
    )


def _convolve_by_winograd(x: tf.Tensor, kernel: tf.Tensor, *, training: bool) -> tf.Tensor:
    """Applies Winograd's algorithm along time, and `conv2d` within the frames.

    The transforms mix whole frames, so each is one thin matrix product for the whole clip.
    """
    batch, frames, height, width, channels = dimensions(x)
    filters = kernel.shape[-1]
    algorithm = _TWO_FRAMES if frames == 2 else _FOUR_FRAMES
    kernel_transform = algorithm.kernel.astype(np.float32)
    tile_frames, products = algorithm.output.shape
    tiles = ceil_div(frames, tile_frames)
    pixels = height * width

    flat_frames = tf.reshape(x, [batch, frames, pixels * channels])
    mixed_frames = tf.matmul(_clip_input_transform(algorithm, frames), flat_frames)
    mixed_frames = tf.reshape(mixed_frames, [batch, products, tiles * pixels * channels])
    inputs = tf.unstack(mixed_frames, axis=1)

    mixed_taps = tf.matmul(kernel_transform, tf.reshape(kernel, [winograd.TAPS, -1]))
    kernels = tf.unstack(tf.reshape(mixed_taps, [-1, *kernel.shape[1:]]))

    outputs = []
    for product_input, product_kernel in zip(inputs, kernels, strict=True):
        images = tf.reshape(product_input, [-1, height, width, channels])
        outputs.append(conv2d(images, product_kernel, (1, 1), training=training))

    flat_outputs = [tf.reshape(output, [batch, tiles, pixels * filters]) for output in outputs]
    y = tf.matmul(_clip_output_transform(algorithm, frames), tf.concat(flat_outputs, axis=1))
    return tf.reshape(y, [batch, frames, height, width, filters])


def _clip_input_transform(algorithm: winograd.Transforms, frames: int) -> np.ndarray:
    """Returns the input transforms of all of a clip's tiles, as [products * tiles, frames]."""
    products, span = algorithm.input.shape
    tile_frames = len(algorithm.output)
    tiles = ceil_div(frames, tile_frames)
    padded_frames = tiles * tile_frames + 2
    matrix = np.zeros((products, tiles, padded_frames), np.float32)
    for tile in range(tiles):
        start = tile * tile_frames
        matrix[:, tile, start : start + span] = algorithm.input
    # The padding is zeros, so leaving out its columns saves padding the clip.
    return matrix.reshape(products * tiles, padded_frames)[:, 1 : frames + 1]


def _clip_output_transform(algorithm: winograd.Transforms, frames: int) -> np.ndarray:
    """Returns the output transforms of all of a clip's tiles, as [frames, products * tiles]."""
    transform = algorithm.output.astype(np.float32)
    tile_frames, products = transform.shape
    tiles = ceil_div(frames, tile_frames)
    # Frame f of tile a takes transform[f, p] of product p of tile b if a == b, and nothing else.
    matrix = np.einsum("fp,ab->afpb", transform, np.eye(tiles, dtype=np.float32))
    return matrix.reshape(-1, products * tiles)[:frames]
