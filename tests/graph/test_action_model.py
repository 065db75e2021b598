"""ROI align, and that padding boxes reach nothing."""

import numpy as np
import pytest
import tensorflow as tf

from tests.configs import make_config
from tftrain.engine.network import Network, specs_of
from tftrain.engine.step.tower import Tower
from tftrain.layers.roi import roi_align
from tftrain.loading.batches import SEEDS
from tftrain.tasks import make_task


def bilinear(image, y, x):
    y, x = np.clip(y, 0, len(image) - 1), np.clip(x, 0, image.shape[1] - 1)
    top, left = int(y), int(x)
    bottom, right = min(top + 1, len(image) - 1), min(left + 1, image.shape[1] - 1)
    upper, lower = (image[r, left] * (1 - x % 1) + image[r, right] * (x % 1) for r in (top, bottom))
    return upper * (1 - y % 1) + lower * (y % 1)


@pytest.mark.parametrize("xla", [False, True])
def test_roi_align_matches_sampling_by_hand_and_has_its_gradient(xla):
    rng = np.random.default_rng(0)
    features = rng.random((2, 3, 5, 7, 2), np.float32)
    boxes = np.sort(rng.random((2, 4, 2, 2), np.float32), 2).reshape(2, 4, 4)
    boxes[0, 0] = (0, 0, 1, 1)
    expected = np.zeros((2, 4, 3, 3, 3, 2))
    for b, n, t, i, j, dy, dx in np.ndindex(2, 4, 3, 3, 3, 2, 2):
        x1, y1, x2, y2 = boxes[b, n] * (7, 5, 7, 5) - 0.5
        y, x = y1 + (i + 0.25 + dy / 2) * (y2 - y1) / 3, x1 + (j + 0.25 + dx / 2) * (x2 - x1) / 3
        expected[b, n, t, i, j] += bilinear(features[b, t], y, x) / 4

    @tf.function(jit_compile=xla)
    def align(features):
        result = roi_align(features, boxes, 3)
        return result, tf.gradients(result, features)[0]

    result, gradient = align(features)
    np.testing.assert_allclose(result, expected, atol=1e-5)
    assert np.sum(gradient * features) == pytest.approx(expected.sum(), rel=1e-5)  # It is linear.


@pytest.mark.parametrize("multi_label", [False, True])
def test_padding_changes_no_loss_gradient_or_statistic(multi_label):
    config = make_config("action/small", model__width=2, data__multi_label=multi_label)
    task, rng = make_task(config), np.random.default_rng(0)
    task.classes = list("abc")
    network = Network(task, config)
    tower = Tower(task, network, config)

    def run(padding):
        real = np.float32([[1, 1] + [0] * padding, [1, 0] + [0] * padding])
        boxes, labels = np.full((2, 2 + padding, 4), np.nan, "f"), np.ones((2, 2 + padding, 3), "b")
        boxes[real > 0] = [[0, 0, 0.5, 0.6], [0.3, 0.2, 1, 1], [0.1, 0.4, 0.7, 0.9]]
        labels[real > 0] = np.eye(3)
        batch = {"clip": clip, "boxes": boxes, "labels": labels, "real": real}
        batch[SEEDS] = np.ones((1, 2), np.int32)
        inputs = tf.nest.map_structure(tf.constant, (network.initial_weights(), batch, 1.0, 0.0))
        return tower.traced(specs_of(batch))(*inputs)

    clip = rng.integers(0, 256, (2, 4, 24, 24, 3), np.uint8)
    for few, many in zip(run(0), run(5), strict=True):
        assert np.isfinite(few).all()
        np.testing.assert_allclose(many, few, atol=1e-5)


def test_the_variables_are_those_of_the_video_model():
    def shapes(recipe):
        config = make_config(recipe, model__name="r2plus1d", model__width=2)
        task = make_task(config)
        task.classes = list("abc")
        return {name: tuple(x.shape) for name, x in Network(task, config).weights.items()}

    assert shapes("action/small") == shapes("video/small")
