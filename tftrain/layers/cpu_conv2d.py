"""2D convolution on the CPU, as matrix products where those beat TensorFlow's own kernels.

The choice follows from shapes and the processor alone. Timing the alternatives would make a run's
rounding depend on luck.

For a kernel that is one column wide, as one along time is, two paths compute only its gradient
themselves. A *tap* is one position in the kernel's window, a matrix [channels, filters]. At stride
1, the tap that lies `i` rows from the window's centre has the gradient

    sum over n, r, c of outer(x[n, r + i, c], upstream[n, r, c]),

where `x` is zero outside the image. With the pixels of both as the rows of two matrices, that is
the product of the first, shifted and transposed, with the second.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view

from tftrain import runtime
from tftrain.layers import winograd
from tftrain.layers.shapes import ceil_div, dimensions, half_padding, same_is_half_padding

_MIN_CHANNELS = 32  # With fewer channels or filters, the products are too thin to be fast.
_MAX_PATCHES_PER_CHANNEL = 2
_MAX_TINY_SIDE = 2
_MAX_BATCH_BY_ROWS = 8  # That path makes one product for each example and tap.
_ONEDNN_BLOCK = 16  # The channels in one of AVX-512's registers. AVX2's hold 8.


def conv2d(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int], *, training: bool) -> tf.Tensor:
    """Convolves images, with each side padded by half the kernel.

    Args:
        x: [batch, height, width, channels].
        kernel: [kernel height, kernel width, channels, filters], with odd sides.
        strides: along the height and the width.
        training: whether the kernel's gradient will be needed.

    Returns:
        [batch, ceil(height / strides[0]), ceil(width / strides[1]), filters].
    """
    kernel_height, kernel_width, channels, filters = kernel.shape
    suits_products = min(channels, filters) >= _MIN_CHANNELS and kernel_height * kernel_width > 1
    if suits_products and tuple(strides) == (1, 1) and (side := winograd.fastest_side(x, kernel)):
        return winograd.convolve(x, kernel, side)
    # TensorFlow repacks the kernel at each call, which is most of the work if the map is small.
    is_mostly_repacking = suits_products and _has_few_patches(x, kernel, strides)
    if is_mostly_repacking or _is_tiny_map(x, kernel, strides):
        return _convolve_patches(x, kernel, strides)
    if x.shape[0] == 1 and runtime.is_slow_on_one_image():
        with_a_blank = tf.pad(x, [[0, 1], [0, 0], [0, 0], [0, 0]])
        return conv2d(with_a_blank, kernel, strides, training=training)[:1]
    if suits_products and training and tuple(strides) == (1, 1) and kernel_width == 1:
        return _convolve_column(x, kernel)
    if kernel_height * kernel_width == 1 and max(strides) > 1 and channels < _ONEDNN_BLOCK:
        return _convolve_narrow_pointwise(x, kernel, strides, training=training)
    if same_is_half_padding(x, kernel, strides):
        return tf.nn.conv2d(x, kernel, [1, *strides, 1], "SAME")
    # oneDNN has no gradient kernels for explicit padding.
    return tf.nn.conv2d(tf.pad(x, half_padding(kernel)), kernel, [1, *strides, 1], "VALID")


def _has_few_patches(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int]) -> bool:
    """Whether the batch is known to have few output pixels for a kernel of this size."""
    pixels = x.shape[:-1].num_elements()
    if not pixels:
        return False
    max_patches = _MAX_PATCHES_PER_CHANNEL * min(kernel.shape[-2:])
    return pixels <= max_patches * strides[0] * strides[1]


def _is_tiny_map(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int]) -> bool:
    """Whether the output has a tiny side, where oneDNN's gradient can take 50 times as long."""
    if not x.shape.num_elements() or min(kernel.shape[:2]) == 1:
        return False
    return min(map(ceil_div, x.shape[1:3], strides)) <= _MAX_TINY_SIDE


def _convolve_patches(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int]) -> tf.Tensor:
    """Convolves by im2col: [patches, taps * channels] @ [taps * channels, filters].

    One gather makes the patches, so their gradient is a single segment sum.
    """
    padded = tf.pad(x, half_padding(kernel))
    padded_size = padded.shape[:-1]
    pixel_index = np.arange(padded_size.num_elements(), dtype=np.int32).reshape(padded_size)
    windows = sliding_window_view(pixel_index, kernel.shape[:2], axis=(1, 2))
    # [batch, output height, output width, kernel height, kernel width]
    patch_index = windows[:, :: strides[0], :: strides[1]]

    patches = tf.gather(_as_matrix(padded), patch_index)
    weights = _as_matrix(kernel)
    y = tf.reshape(patches, [-1, weights.shape[0]]) @ weights
    return tf.reshape(y, [*patch_index.shape[:3], -1])


def _convolve_narrow_pointwise(
    x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int], *, training: bool
) -> tf.Tensor:
    """Applies a strided 1x1 kernel of few channels, around a fault in oneDNN's gradient of it.

    Where the strides divide the map, oneDNN copies the pixels that count to a buffer, and goes on
    at stride 1. With less than a register of channels it writes past that buffer, which gives a
    wrong gradient or a crash (uxlfoundation/oneDNN#6035). So that copy is made here. Other maps
    take a sound kernel, and stay with it, since it rounds differently.
    """
    all_strides = [1, *strides, 1]
    _, height, width, _ = dimensions(x)
    remainder = height % strides[0] + width % strides[1]
    if tf.is_tensor(remainder):
        if training:
            return _convolve_open_pointwise(x, kernel, all_strides, remainder)
    elif remainder:
        return tf.nn.conv2d(x, kernel, all_strides, "SAME")
    return tf.nn.conv2d(x[:, :: strides[0], :: strides[1]], kernel, 1, "SAME")


def _convolve_open_pointwise(
    x: tf.Tensor, kernel: tf.Tensor, all_strides: list[int], remainder: tf.Tensor
) -> tf.Tensor:
    """Makes that choice at run time, and only in the gradient: XLA cannot differentiate it."""

    @tf.custom_gradient
    def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            def kernel_gradient(pixels: tf.Tensor, steps: list[int]) -> tf.Tensor:
                return tf.raw_ops.Conv2DBackpropFilter(
                    input=pixels,
                    filter_sizes=kernel.shape,
                    out_backprop=upstream,
                    strides=steps,
                    padding="SAME",
                )

            input_gradient = tf.raw_ops.Conv2DBackpropInput(
                input_sizes=dimensions(x),
                filter=kernel,
                out_backprop=upstream,
                strides=all_strides,
                padding="SAME",
            )
            return input_gradient, tf.cond(
                remainder > 0,
                lambda: kernel_gradient(x, all_strides),
                lambda: kernel_gradient(x[:, :: all_strides[1], :: all_strides[2]], [1, 1, 1, 1]),
            )

        return tf.nn.conv2d(x, kernel, all_strides, "SAME"), gradients

    return convolve(x, kernel)


def _convolve_column(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Convolves at stride 1 as TensorFlow does, but with products for the kernel's gradient."""
    is_small_batch = x.shape.is_fully_defined() and x.shape[0] <= _MAX_BATCH_BY_ROWS
    tap_gradients = _tap_gradients_by_rows if is_small_batch else _tap_gradients_by_shifts

    @tf.custom_gradient
    def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            upstream = tf.ensure_shape(upstream, [*x.shape[:-1], kernel.shape[-1]])
            kernel_gradient = tf.reshape(tap_gradients(x, upstream, kernel.shape[0]), kernel.shape)
            # In this order, the executor cannot leave the kernel's gradient for last, and with it
            # both of its large inputs alive.
            with tf.control_dependencies([kernel_gradient]):
                input_gradient = tf.raw_ops.Conv2DBackpropInput(
                    input_sizes=dimensions(x),
                    filter=kernel,
                    out_backprop=upstream,
                    strides=[1, 1, 1, 1],
                    padding="SAME",
                )
            return input_gradient, kernel_gradient

        return tf.nn.conv2d(x, kernel, 1, "SAME"), gradients

    return convolve(x, kernel)


def _tap_gradients_by_rows(x: tf.Tensor, upstream: tf.Tensor, taps: int) -> list[tf.Tensor]:
    """Sums one product for each example, over the rows that overlap.

    Runs of whole rows are views, so nothing is copied.
    """
    batch, height, width, _ = x.shape
    x_pixels = _as_matrix(x)
    upstream_pixels = _as_matrix(upstream)

    def rows(pixels: tf.Tensor, start: int, count: int) -> tf.Tensor:
        return pixels[start * width : (start + count) * width]

    def tap_gradient(offset: int) -> tf.Tensor:
        if offset == 0:  # All rows overlap, so one product covers the batch.
            return tf.matmul(x_pixels, upstream_pixels, transpose_a=True)
        overlap = max(height - abs(offset), 0)
        products = []
        for top in range(0, batch * height, height):
            x_rows = rows(x_pixels, top + max(offset, 0), overlap)
            upstream_rows = rows(upstream_pixels, top + max(-offset, 0), overlap)
            products.append(tf.matmul(x_rows, upstream_rows, transpose_a=True))
        return tf.add_n(products)

    return [tap_gradient(tap - taps // 2) for tap in range(taps)]


def _tap_gradients_by_shifts(x: tf.Tensor, upstream: tf.Tensor, taps: int) -> list[tf.Tensor]:
    """Makes one product for each tap, over the whole batch as one list of pixels.

    Half a kernel of zeros follows each image, so a shift along the list never pairs a pixel with
    one from beyond its image's edge.
    """
    gaps = [[0, 0], [0, taps // 2], [0, 0], [0, 0]]
    width = dimensions(x)[2]
    x_pixels = _as_matrix(tf.pad(x, gaps))
    upstream_pixels = _as_matrix(tf.pad(upstream, gaps))
    length = dimensions(x_pixels)[0]

    def tap_gradient(offset: int) -> tf.Tensor:
        x_start = max(offset, 0) * width
        upstream_start = max(-offset, 0) * width
        return tf.matmul(
            x_pixels[x_start : length - upstream_start],
            upstream_pixels[upstream_start : length - x_start],
            transpose_a=True,
        )

    return [tap_gradient(tap - taps // 2) for tap in range(taps)]


def _as_matrix(x: tf.Tensor) -> tf.Tensor:
    """Merges all axes but the last."""
    return tf.reshape(x, [-1, x.shape[-1]])
