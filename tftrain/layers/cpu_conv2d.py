"""2D convolution on the CPU, as matrix products where those beat the library's own kernels.

The choice follows from shapes and the processor alone. Timing the ways would make a run's rounding
depend on luck.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view

from tftrain import runtime
from tftrain.layers.shapes import dimensions, halves, same_fits

_WIDE = 32  # With fewer channels, the products are too thin to be fast.
_FEW_CLIPS = 8


def conv2d(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int], training: bool) -> tf.Tensor:
    """Pads each side by half the kernel."""
    height, width, channels, filters = kernel.shape
    is_wide = min(channels, filters) >= _WIDE and height * width > 1
    pixels = x.shape[:-1].num_elements()
    # The library repacks the kernel at each call, which is most of the work if the map is small.
    if is_wide and pixels and pixels <= 2 * min(channels, filters) * strides[0] * strides[1]:
        return _on_patches(x, kernel, strides)
    if is_wide and training and tuple(strides) == (1, 1):
        if width == 1 and x.shape.is_fully_defined() and x.shape[0] <= _FEW_CLIPS:
            return _with_kernel_gradient(x, kernel, _by_rows)
        if width == 1 or not runtime.has_fast_kernel_gradient():
            return _with_kernel_gradient(x, kernel, _by_shifts)
    if same_fits(x, kernel, strides):
        return tf.nn.conv2d(x, kernel, [1, *strides, 1], "SAME")
    # oneDNN has no gradient kernels for explicit padding.
    return tf.nn.conv2d(tf.pad(x, halves(kernel)), kernel, [1, *strides, 1], "VALID")


def _on_patches(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int]) -> tf.Tensor:
    """One gather and one product. The gather's gradient is a single segment sum."""
    padded = tf.pad(x, halves(kernel))
    places = np.arange(padded.shape[:-1].num_elements(), dtype=np.int32).reshape(padded.shape[:-1])
    patches = sliding_window_view(places, kernel.shape[:2], (1, 2))[:, :: strides[0], :: strides[1]]
    rows = tf.gather(tf.reshape(padded, [-1, x.shape[-1]]), patches)
    matrix = tf.reshape(kernel, [-1, kernel.shape[-1]])
    return tf.reshape(tf.reshape(rows, [-1, matrix.shape[0]]) @ matrix, [*patches.shape[:3], -1])


def _with_kernel_gradient(
    x: tf.Tensor, kernel: tf.Tensor, products: Callable[..., list[tf.Tensor]]
) -> tf.Tensor:
    @tf.custom_gradient
    def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            upstream = tf.convert_to_tensor(upstream)
            of_kernel = tf.reshape(products(x, upstream, *kernel.shape[:2]), kernel.shape)
            # In this order, the executor cannot leave the kernel's gradient for last, and with it
            # both of its large inputs alive.
            with tf.control_dependencies([of_kernel]):
                of_x = tf.raw_ops.Conv2DBackpropInput(
                    input_sizes=dimensions(x),
                    filter=kernel,
                    out_backprop=upstream,
                    strides=[1] * 4,
                    padding="SAME",
                )
            return of_x, of_kernel

        return tf.nn.conv2d(x, kernel, 1, "SAME"), gradient

    return convolve(x, kernel)


def _by_rows(x: tf.Tensor, upstream: tf.Tensor, height: int, _width: int) -> list[tf.Tensor]:
    """For a kernel one column wide. Runs of whole rows are views, so nothing is copied."""
    batch, rows, columns, _ = x.shape
    x, upstream = (tf.reshape(each, [-1, each.shape[-1]]) for each in (x, upstream))

    def product(ours: int, theirs: int, count: int) -> tf.Tensor:
        left = x[ours * columns : (ours + count) * columns]
        return tf.matmul(left, upstream[theirs * columns : (theirs + count) * columns], True)

    def tap(shift: int) -> tf.Tensor:
        if not shift:
            return tf.matmul(x, upstream, True)
        count, starts = max(rows - abs(shift), 0), range(0, batch * rows, rows)
        return tf.add_n([product(n + max(shift, 0), n + max(-shift, 0), count) for n in starts])

    return [tap(row - height // 2) for row in range(height)]


def _by_shifts(x: tf.Tensor, upstream: tf.Tensor, height: int, width: int) -> list[tf.Tensor]:
    """With zeros between rows and between images, a tap is a shift of one long list of pixels."""
    gaps = [[0, 0], [0, height // 2], [0, width // 2], [0, 0]]
    line = dimensions(x)[2] + width // 2
    x, upstream = (tf.reshape(tf.pad(each, gaps), [-1, each.shape[-1]]) for each in (x, upstream))
    total = dimensions(x)[0]

    def tap(rows: int, columns: int) -> tf.Tensor:
        shift = rows * line + columns
        ours, theirs = (shift, 0) if (rows, columns) > (0, 0) else (0, -shift)
        return tf.matmul(x[ours : total - theirs], upstream[theirs : total - ours], True)

    return [tap(i - height // 2, j - width // 2) for i in range(height) for j in range(width)]
