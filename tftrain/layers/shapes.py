"""Sizes and paddings that the layers share."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

Shape = tuple[int | None, ...]  # As Keras gives it, with None for a size that is left open.
Size = Any  # An int where it is known while tracing, and a scalar tensor elsewhere.


def dimensions(x: tf.Tensor) -> list[Size]:
    """Returns a tensor's sizes as plain numbers where they are known, so reshapes stay static."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def ceil_div(size: Size, divisor: int) -> Size:
    """Divides and rounds up, without leaving the integers."""
    return -(-size // divisor)


def half_padding(kernel: tf.Tensor) -> list[list[int]]:
    """Returns the argument of `tf.pad` that adds half the kernel to each side of each map."""
    window_padding = [[size // 2, size // 2] for size in kernel.shape[:-2]]
    return [[0, 0], *window_padding, [0, 0]]


def same_is_half_padding(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int]) -> bool:
    """Whether TensorFlow's "SAME", which has the best kernels, pads `x` as `half_padding` does.

    "SAME" pads only as much as the last window needs. That is half the kernel on each side if
    the last window is centred on the last pixel.
    """
    for length, size, stride in zip(x.shape[1:-1], kernel.shape[:-2], strides, strict=True):
        ends_on_last_pixel = stride == 1 or (length is not None and length % stride == 1)
        if size > 1 and not ends_on_last_pixel:
            return False
    return True
