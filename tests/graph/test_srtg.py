"""The SRTG layer and its gate."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tftrain.layers.srtg import SRTG, cycle_consistent


def each_step_finds_itself(queries, targets):
    for step, query in enumerate(queries):
        weights = np.exp(-np.sum((query - targets) ** 2, axis=1))
        soft_neighbour = weights @ targets / weights.sum()
        if np.sum((soft_neighbour - targets) ** 2, axis=1).argmin() != step:
            return False
    return True


def test_cycle_consistency_matches_a_loop_in_numpy():
    rng = np.random.default_rng(0)
    sequences = rng.normal(size=(100, 4, 3))
    noisy = sequences + rng.normal(scale=0.5, size=sequences.shape)
    expected = [
        each_step_finds_itself(a, b) and each_step_finds_itself(b, a)
        for a, b in zip(sequences, noisy, strict=True)
    ]
    assert cycle_consistent(sequences, noisy).numpy().tolist() == expected
    assert 10 < sum(expected) < 90


@pytest.mark.parametrize(
    ("gate", "frames", "is_scaled"),
    [
        pytest.param(False, 5, True, id="no gate"),
        pytest.param(True, 5, False, id="equal frames are never consistent"),
        pytest.param(True, 1, True, id="one frame is always consistent"),
    ],
)
def test_srtg_scales_a_clip_unless_its_gate_is_closed(gate, frames, is_scaled):
    frame = np.random.default_rng(0).normal(size=(2, 1, 3, 3, 4)).astype(np.float32)
    clips = frame.repeat(frames, axis=1)
    layer = SRTG(gate=gate)
    output = layer(clips)
    scales = layer.lstm2(layer.lstm1(clips.mean(axis=(2, 3)))).numpy()
    expected = clips * scales[:, :, None, None] if is_scaled else clips
    assert_allclose(output, expected, atol=1e-6)


def test_under_xla_it_has_the_same_gradients_and_no_loop():
    clips = np.random.default_rng(0).normal(size=(2, 4, 3, 3, 4)).astype(np.float32)
    layer = SRTG(gate=False)
    layer(clips)

    def gradients(clips):
        with tf.GradientTape() as tape:
            total = tf.reduce_sum(layer(clips) ** 2)
        return tape.gradient(total, layer.trainable_weights)

    compiled = tf.function(gradients, jit_compile=True)
    for ours, of_keras in zip(compiled(clips), gradients(clips), strict=True):
        assert_allclose(ours, of_keras, atol=1e-6)
    assert " while(" not in compiled.experimental_get_compiler_ir(clips)(stage="hlo")
