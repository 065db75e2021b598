"""Max pooling against Keras's, and the pools of linear probes against plain means."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.graph.layer_checks import assert_all_close, random_inputs, run_pass
from tftrain.layers.pooling import GridPool, MaxPool, StripePool

published_pools = pytest.mark.parametrize(
    ("side", "kernel", "stride", "padding"),
    [(112, 10, 10, 4), (56, 16, 8, 0), (28, 13, 5, 0), (14, 8, 3, 0), (7, 6, 1, 0)],
)


def windows(side, kernel, stride, padding):
    starts = range(-padding, side + padding - kernel + 1, stride)
    return [slice(max(start, 0), start + kernel) for start in starts]


@pytest.mark.parametrize("xla", [False, True], ids=["graph", "xla"])
@pytest.mark.parametrize(("size", "padding"), [(2, 0), (3, 1)])
def test_max_pool_matches_stock_even_with_ties(size, padding, xla):
    x = tf.constant(np.random.default_rng(0).integers(1, 9, (2, 7, 6, 3)), tf.float32)
    pad = keras.layers.ZeroPadding2D(padding)
    stock = keras.layers.MaxPooling2D(size, strides=2)
    layer = MaxPool(size)
    traced_pass = tf.function(lambda x: run_pass(layer, x), jit_compile=xla)
    assert_all_close(traced_pass(x), run_pass(lambda x: stock(pad(x)), x))


@published_pools
def test_grid_pool_averages_the_stated_windows_at_the_reference_size(side, kernel, stride, padding):
    x = random_inputs((1, side, side, 2)).numpy()
    spans = windows(side, kernel, stride, padding)
    expected = np.zeros((1, len(spans), len(spans), 2))
    for row, column in np.ndindex(len(spans), len(spans)):
        expected[0, row, column] = x[0, spans[row], spans[column]].mean(axis=(0, 1))
    assert_allclose(GridPool(side, kernel, stride, padding)(x), expected, atol=1e-5)


@published_pools
def test_grid_pool_fits_any_size_without_a_larger_grid(side, kernel, stride, padding):
    for other_side in (1, 3, 200):
        ones = np.ones((1, other_side, other_side, 1), np.float32)
        pooled = GridPool(side, kernel, stride, padding)(ones)
        assert_allclose(pooled, 1, rtol=1e-5)
        assert pooled.shape[1] <= len(windows(side, kernel, stride, padding))


@pytest.mark.parametrize(("height", "rows"), [(4, [(0, 2), (2, 4)]), (3, [(0, 2), (1, 3)])])
def test_a_stripe_is_the_mean_of_the_rows_that_it_touches(height, rows):
    maps = np.random.default_rng(0).random((2, height, 5, 3), np.float32)
    expected = np.stack([maps[:, top:bottom].mean((1, 2)) for top, bottom in rows], 1)
    assert_allclose(StripePool(2)(maps), expected, rtol=1e-6)
