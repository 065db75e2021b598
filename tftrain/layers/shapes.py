"""Sizes and paddings that the layers share."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf


def dimensions(x: tf.Tensor) -> list[Any]:
    """The tensor's sizes: plain numbers where they are known, so that reshapes stay static."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def halves(kernel: tf.Tensor) -> list[list[int]]:
    """Half the kernel on each side, as `tf.pad` takes it."""
    return [[0, 0], *([size // 2] * 2 for size in kernel.shape[:-2]), [0, 0]]


def same_fits(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int]) -> bool:
    """Whether TensorFlow's SAME, which has the best kernels, pads by `halves`."""
    return all(
        size == 1 or stride == 1 or (length is not None and length % stride == 1)
        for length, size, stride in zip(x.shape[1:-1], kernel.shape[:-2], strides, strict=True)
    )
