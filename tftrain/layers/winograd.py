"""3x3 convolution by Winograd's algorithm (Lavin and Gray, 2016), in as few as 1/4 of the products.

The output is cut into *tiles*. With `d` as the pixels under one tile and a border of one
pixel, and `g` as the kernel, that tile is

    output_transform @ ((input_transform @ d) * (kernel_transform @ g)).

Over all tiles and channels, each transform and each of the products in `*` is one matrix product.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view

from tftrain.layers.shapes import ceil_div

TAPS = 3

# Where the polynomials are evaluated for each side of a tile, besides at infinity. Those for 4
# round a third as much as the textbook's 0, ±1 and ±2. Larger tiles are too coarse for float32.
_POINTS = {2: (0, 1, -1), 4: (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2)}

# What it takes to transform one number, in the time of a multiply-add in a large matrix product.
# They were fitted to the layers of ResNet-18 and R(2+1)D-18, as was the direct way's factor.
_PIXEL_COST = 48
_KERNEL_COST = 56
_DIRECT_COST = 1.1


class Transforms(NamedTuple):
    """The matrices of the algorithm."""

    input: np.ndarray  # [products, pixels of a tile with its border]
    kernel: np.ndarray  # [products, taps]
    output: np.ndarray  # [pixels of a tile, products]


def transforms(side: int) -> Transforms:
    """Returns the matrices along one axis, for tiles of this side.

    Toom and Cook multiply polynomials by their values at some points. This is its transpose.
    """

    def evaluation(coefficients: int) -> np.ndarray:
        at_infinity = np.eye(coefficients)[-1]
        return np.vstack([np.vander(_POINTS[side], coefficients, increasing=True), at_infinity])

    interpolation = np.linalg.inv(evaluation(side + TAPS - 1))
    return Transforms(interpolation.T, evaluation(TAPS), evaluation(side).T)


def fastest_side(x: tf.Tensor, kernel: tf.Tensor) -> int | None:
    """Returns the side of the tiles at stride 1, or None if the direct way is the better."""
    *window, channels, filters = kernel.shape
    is_possible = window == [TAPS, TAPS] and x.shape.is_fully_defined()
    if not is_possible or x.dtype != tf.float32:  # Half floats are too coarse.
        return None
    batch, height, width, _ = x.shape

    def cost(side: int | None) -> float:
        if side is None:
            return _DIRECT_COST * batch * height * width * math.prod(kernel.shape)
        tiles = batch * ceil_div(height, side) * ceil_div(width, side)
        per_tile = channels * filters + _PIXEL_COST * (channels + filters)
        products = (side + TAPS - 1) ** 2
        return products * (tiles * per_tile + _KERNEL_COST * channels * filters)

    return min([None, *_POINTS], key=cost)


def convolve(x: tf.Tensor, kernel: tf.Tensor, side: int) -> tf.Tensor:
    """Convolves [batch, height, width, channels] at stride 1, padded by half the kernel."""
    tiling = _Tiling(*x.shape[:-1], side=side)
    matrices = Transforms(*(np.kron(each, each).astype(np.float32) for each in transforms(side)))

    @tf.custom_gradient
    def with_gradient(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        taps = tf.reshape(kernel, [-1, *kernel.shape[-2:]])

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # The input's gradient is a convolution of `upstream` with the mirrored kernel. Both
            # gradients are taken from that one, so no transform is kept from the forward pass.
            mirroring = matrices.kernel[:, ::-1]
            upstream = tf.ensure_shape(upstream, [*x.shape[:-1], kernel.shape[-1]])
            with tf.control_dependencies([upstream]):  # Or these are made first, and fill memory.
                inputs = _mix(matrices.output.T, tiling.cut(tf.identity(x), border=0))
                kernels = _mix(mirroring, taps)
            upstreams = _mix(matrices.input, tiling.cut(upstream, border=1))
            tap_gradients = _mix(mirroring.T, tf.matmul(inputs, upstreams, transpose_a=True))
            with tf.control_dependencies([tap_gradients]):  # Or they are left for last.
                products = tf.matmul(upstreams, kernels, transpose_b=True)
            input_gradient = tiling.join(_mix(matrices.output, products))
            return input_gradient, tf.reshape(tap_gradients, kernel.shape)

        inputs = _mix(matrices.input, tiling.cut(x, border=1))
        with tf.control_dependencies([inputs]):
            kernels = _mix(matrices.kernel, taps)
        return tiling.join(_mix(matrices.output, inputs @ kernels)), gradients

    return with_gradient(x, kernel)


def _mix(matrix: np.ndarray, x: tf.Tensor) -> tf.Tensor:
    """Multiplies along the first axis of `x`."""
    return tf.reshape(tf.matmul(matrix, tf.reshape(x, [x.shape[0], -1])), [-1, *x.shape[1:]])


class _Tiling:
    """Moves pixels between images and tiles, [pixels of a tile, tiles, channels], by one gather."""

    def __init__(self, batch: int, height: int, width: int, *, side: int) -> None:
        self._batch = batch
        self._size = (height, width)
        self._side = side
        self._grid = (ceil_div(height, side), ceil_div(width, side))
        self._tiles_per_image = math.prod(self._grid)
        # The number of tiles is made odd, or the rows of a transform would share a few cache lines.
        # With a border the spare tile is zeros, so it adds nothing to the kernel's gradient.
        self._spare_tiles = 0 if (self._batch * self._tiles_per_image) % 2 else 1

    def cut(self, images: tf.Tensor, border: int) -> tf.Tensor:
        """Returns the tiles. Beyond an image's edge they hold zeros."""
        overhangs = np.multiply(self._grid, self._side) - self._size
        padding = [[border, border + overhang] for overhang in overhangs]
        if np.any(padding):
            images = tf.pad(images, [[0, 0], *padding, [0, 0]])
        _, height, width, _ = images.shape
        pixels = np.arange(height * width, dtype=np.int32).reshape(height, width)
        span = self._side + 2 * border
        windows = sliding_window_view(pixels, (span, span))[:: self._side, :: self._side]
        in_first_image = windows.reshape(self._tiles_per_image, -1).T
        index = in_first_image[:, None] + pixels.size * tf.range(self._batch)[:, None]
        index = tf.reshape(index, [span * span, -1])
        return _take_pixels(images, tf.pad(index, [[0, 0], [0, self._spare_tiles]]))

    def join(self, tiles: tf.Tensor) -> tf.Tensor:
        """Returns the images of tiles that have no border."""
        places_in_grid, places_in_tile = np.divmod(np.indices(self._size), self._side)
        tile_numbers = np.ravel_multi_index(places_in_grid, self._grid)
        pixel_numbers = np.ravel_multi_index(places_in_tile, (self._side, self._side))
        in_first_image = (pixel_numbers * tiles.shape[1] + tile_numbers).astype(np.int32)
        index = in_first_image + self._tiles_per_image * tf.range(self._batch)[:, None, None]
        return _take_pixels(tiles, index)


def _take_pixels(x: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Gathers by the place among all of the pixels of `x`."""
    return tf.gather(tf.reshape(x, [-1, x.shape[-1]]), index)
