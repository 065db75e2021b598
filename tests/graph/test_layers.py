import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tftrain import runtime
from tftrain.layers import cpu_conv2d, cpu_conv3d, placement
from tftrain.layers.convolution import Conv
from tftrain.layers.normalization import BatchNorm
from tftrain.layers.pooling import GridPool, MaxPool
from tftrain.layers.srtg import SRTG, cycle_consistent


def outputs_and_gradients(function, layer, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
        loss = tf.reduce_sum(y * np.random.default_rng(1).normal(size=y.shape))
    return [y, *tape.gradient(loss, [x, *layer.trainable_weights]), *layer.get_weights()]


def assert_all_close(ours, stock):
    for mine, theirs in zip(ours, stock, strict=True):
        assert_allclose(mine, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("on_cpu", [True, False])
@pytest.mark.parametrize("sizes", [(4, 8, 6), (5, 7, 9)])
@pytest.mark.parametrize(
    ("kernel", "strides"),
    [
        ((1, 3, 3), (1, 1, 1)),
        ((1, 7, 7), (1, 2, 2)),
        ((3, 1, 1), (1, 1, 1)),
        ((3, 1, 1), (2, 1, 1)),
        ((1, 1, 1), (2, 2, 2)),
        ((3, 3, 3), (2, 2, 2)),
        ((3, 7, 7), (1, 2, 2)),
        ((3, 3), (2, 2)),
    ],
)
def test_conv_matches_stock_padding_and_convolution(monkeypatch, kernel, strides, sizes, on_cpu):
    monkeypatch.setattr(placement, "on_cpu", lambda: on_cpu)
    shape = (2, *sizes[-len(kernel) :], 3)
    x = tf.constant(np.random.default_rng(0).normal(size=shape), tf.float32)
    ours = Conv(4, kernel, strides)
    stock = getattr(keras.layers, f"Conv{len(kernel)}D")(4, kernel, strides, use_bias=False)
    pad = getattr(keras.layers, f"ZeroPadding{len(kernel)}D")([size // 2 for size in kernel])
    ours(x), stock(pad(x))
    stock.set_weights(ours.get_weights())
    expected = outputs_and_gradients(lambda x: stock(pad(x)), stock, x)
    assert_all_close(outputs_and_gradients(ours, ours, x), expected)
    any_size = tf.function(ours, input_signature=[tf.TensorSpec([None] * len(shape[1:]) + [3])])
    assert_allclose(any_size(x), expected[0], atol=1e-4)


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("size", [2, 3])
def test_max_pool_matches_stock_even_with_ties(size, xla):
    x = tf.constant(np.random.default_rng(0).integers(1, 9, (2, 7, 6, 3)), tf.float32)
    layer, pad = MaxPool(size), keras.layers.ZeroPadding2D(size - 2)
    stock = outputs_and_gradients(lambda x: keras.layers.MaxPooling2D(size, 2)(pad(x)), layer, x)
    ours = tf.function(lambda x: outputs_and_gradients(layer, layer, x), jit_compile=xla)
    assert_all_close(ours(x), stock)


def plain_convolution(x, kernel, strides):
    """A sum over the taps in float64, with no convolution kernel involved."""
    x, kernel, taps = tf.cast(x, tf.float64), tf.cast(kernel, tf.float64), kernel.shape[:-2]
    padded, total = tf.pad(x, [[0, 0], *([size // 2] * 2 for size in taps), [0, 0]]), 0
    for tap in np.ndindex(*taps):
        window = map(slice, tap, np.add(tap, x.shape[1:-1]), strides)
        total += tf.tensordot(padded[(slice(None), *window)], kernel[tap], 1)
    return tf.cast(total, tf.float32)


@pytest.mark.parametrize(
    ("way", "shape", "kernel", "stride"),
    [
        ("_convolve_patches", (2, 3, 4), (3, 3), 1),
        ("_convolve_patches", (2, 2, 5, 4), (3, 3, 3), 2),
        ("_tap_gradients_by_rows", (3, 4, 3, 3), (3, 1, 1), 1),
        ("_tap_gradients_by_shifts", (9, 3, 2, 2), (3, 1, 1), 1),
        ("_tap_gradients_by_shifts", (2, 7, 6), (3, 3), 1),
        ("_tap_gradients_by_shifts", (2, 1, 7, 6), (3, 3, 3), 1),
        *(("_convolve_by_winograd", (2, frames, 6, 7), (3, 3, 3), 1) for frames in (2, 3, 8)),
    ],
)
def test_each_way_for_wide_layers_matches_a_plain_sum(monkeypatch, way, shape, kernel, stride):
    monkeypatch.setattr(runtime, "has_fast_kernel_gradient", lambda: False)
    module, calls = cpu_conv2d if hasattr(cpu_conv2d, way) else cpu_conv3d, []
    function = getattr(module, way)
    monkeypatch.setattr(module, way, lambda *a, **k: calls.append(1) or function(*a, **k))
    x = tf.constant(np.random.default_rng(0).normal(size=(*shape, 32)), tf.float32)
    layer = Conv(33, kernel, strides := (stride,) * len(kernel))
    ours = outputs_and_gradients(lambda x: layer(x, training=True), layer, x)
    plain = outputs_and_gradients(lambda x: plain_convolution(x, layer.kernel, strides), layer, x)
    assert calls
    for mine, theirs in zip(ours, plain, strict=True):
        assert_allclose(tf.convert_to_tensor(mine), theirs, atol=1e-5 * np.abs(theirs).max())

    @tf.function(input_signature=[tf.TensorSpec([None] * len(shape) + [32])])
    def on_open_sizes(x):
        y = layer(x, training=True)
        return tf.gradients(y, layer.kernel.value, np.float32(weights))[0]

    weights = np.random.default_rng(1).normal(size=ours[0].shape)
    assert_allclose(on_open_sizes(x), plain[2], atol=1e-5 * np.abs(plain[2]).max())


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("shape", [(6, 5), (3, 4, 4, 5), (2, 3, 4, 4, 5), (1, 1, 1, 1, 5)])
def test_batch_norm_matches_stock_in_outputs_gradients_and_statistics(shape, affine):
    rng = np.random.default_rng(0)
    x = tf.constant(rng.normal(2, 3, shape), tf.float32)
    ours, stock = (
        kind(momentum=0.7, epsilon=0.01, scale=affine, center=affine)
        for kind in (BatchNorm, keras.layers.BatchNormalization)
    )
    ours.build(shape), stock.build(shape)
    ours.set_weights([rng.uniform(0.5, 2, 5) for _ in ours.weights])
    stock.set_weights(ours.get_weights())
    for training in (True, False):
        assert_all_close(
            outputs_and_gradients(lambda x, t=training: ours(x, training=t), ours, x),
            outputs_and_gradients(lambda x, t=training: stock(x, training=t), stock, x),
        )


@pytest.mark.parametrize("on_cpu", [True, False])
def test_grouped_batch_norm_equals_stock_on_each_group(monkeypatch, on_cpu):
    monkeypatch.setattr(placement, "on_cpu", lambda: on_cpu)
    x = tf.constant(np.random.default_rng(0).normal(size=(6, 2, 3, 3, 5)), tf.float32)
    ours, stock = BatchNorm(momentum=0), keras.layers.BatchNormalization()
    ours.build(x.shape), stock.build(x.shape)
    ours.groups = tf.constant(3)
    expected = outputs_and_gradients(
        lambda x: tf.concat([stock(part, training=True) for part in tf.split(x, 3)], 0), stock, x
    )
    assert_all_close(
        outputs_and_gradients(lambda x: ours(x, training=True), ours, x)[:4], expected[:4]
    )
    assert_allclose(ours.moving_variance, np.reshape(x, (3, -1, 5)).var(1).mean(0), rtol=1e-5)


@pytest.mark.parametrize("pool", [(112, 10, 10, 4), (56, 16, 8, 0), (28, 13, 5, 0), (7, 6, 1, 0)])
def test_probe_pools_are_the_published_ones_at_224_and_fit_any_size(pool):
    side, kernel, stride, padding = pool
    x = np.random.default_rng(0).normal(size=(1, side, side, 2)).astype(np.float32)
    spans = [
        slice(max(s, 0), s + kernel) for s in range(-padding, side + padding - kernel + 1, stride)
    ]
    expected = [[x[0, rows, columns].mean((0, 1)) for columns in spans] for rows in spans]
    assert_allclose(GridPool(*pool)(x)[0], expected, atol=1e-5)
    for other in (1, 3, 200):
        pooled = GridPool(*pool)(np.ones((1, other, other, 1), np.float32))
        assert_allclose(pooled, 1, rtol=1e-5)
        assert pooled.shape[1] <= len(spans)


def consistent(a, b):
    def one_way(x, y):
        for step in range(len(x)):
            weights = np.exp(-((x[step] - y) ** 2).sum(1))
            if ((weights @ y / weights.sum() - y) ** 2).sum(1).argmin() != step:
                return False
        return True

    return one_way(a, b) and one_way(b, a)


def test_the_srtg_gate_matches_numpy_and_does_open():
    rng = np.random.default_rng(0)
    a = rng.normal(size=(100, 4, 3))
    b = a + rng.normal(scale=0.5, size=a.shape)
    expected = [consistent(*pair) for pair in zip(a, b, strict=True)]
    assert cycle_consistent(a, b).numpy().tolist() == expected
    assert 10 < sum(expected) < 90


@pytest.mark.parametrize(
    ("gate", "frames", "multiplies"), [(False, 5, True), (True, 5, False), (True, 1, True)]
)
def test_srtg_multiplies_unless_its_gate_is_closed(gate, frames, multiplies):
    # One frame is always consistent; five equal ones never are.
    x = np.random.default_rng(0).normal(size=(2, 1, 3, 3, 4)).repeat(frames, 1).astype(np.float32)
    layer = SRTG(gate=gate)
    y = layer(x)
    b = layer.lstm2(layer.lstm1(x.mean((2, 3)))).numpy()[:, :, None, None]
    assert_allclose(y, x * b if multiplies else x, atol=1e-6)
