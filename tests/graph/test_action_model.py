"""The action task's model: ROI align, padding boxes that reach nothing, and its variables."""

import numpy as np
import pytest
import tensorflow as tf

from tests.configs import make_config
from tftrain.engine.network import Network, specs_of
from tftrain.engine.step.tower import Tower
from tftrain.layers.roi import roi_align
from tftrain.loading.batches import SEEDS
from tftrain.tasks import make_task


def three_class_task(recipe, **keys):
    task = make_task(make_config(recipe, model__width=2, **keys))
    task.classes = ["a", "b", "c"]
    return task


def bilinear(image, y, x):
    """Samples an image between its pixels, or at its edge for a point outside."""
    height, width, _ = image.shape
    top, down = divmod(np.clip(y, 0, height - 1), 1)
    left, across = divmod(np.clip(x, 0, width - 1), 1)
    padded = np.pad(image, [(0, 1), (0, 1), (0, 0)], mode="edge")
    corners = padded[int(top) : int(top) + 2, int(left) : int(left) + 2]
    weights = np.outer([1 - down, down], [1 - across, across])
    return np.tensordot(weights, corners, axes=2)


def roi_align_by_definition(image, box, grid):
    """Each cell of the box is the mean of 2 x 2 evenly spaced samples."""
    height, width, channels = image.shape
    x1, y1, x2, y2 = box * (width, height, width, height) - 0.5  # A pixel's value is at its centre.
    steps = (np.arange(2 * grid) + 0.5) / (2 * grid)
    samples = np.zeros((2 * grid, 2 * grid, channels))
    for row, column in np.ndindex(2 * grid, 2 * grid):
        y = y1 + steps[row] * (y2 - y1)
        x = x1 + steps[column] * (x2 - x1)
        samples[row, column] = bilinear(image, y, x)
    return samples.reshape(grid, 2, grid, 2, channels).mean(axis=(1, 3))


def padded_batch(padding):
    """Two clips with three people in all, and padding boxes that spoil whatever they reach."""
    box_mask = np.pad([[True, True], [True, False]], [(0, 0), (0, padding)])
    boxes = np.full((*box_mask.shape, 4), np.nan, np.float32)
    boxes[box_mask] = [[0, 0, 0.5, 0.6], [0.3, 0.2, 1, 1], [0.1, 0.4, 0.7, 0.9]]
    labels = np.ones((*box_mask.shape, 3), np.int8)
    labels[box_mask] = np.eye(3)
    return {
        "clip": np.random.default_rng(0).integers(0, 256, (2, 4, 24, 24, 3), np.uint8),
        "boxes": boxes,
        "labels": labels,
        "real": box_mask.astype(np.float32),
        SEEDS: np.ones((1, 2), np.int32),
    }


@pytest.mark.parametrize("xla", [False, True])
def test_roi_align_matches_its_definition_and_has_its_gradient(xla):
    rng = np.random.default_rng(0)
    features = rng.random((2, 3, 5, 7, 2), np.float32)
    boxes = np.sort(rng.random((2, 4, 2, 2), np.float32), axis=2).reshape(2, 4, 4)
    boxes[0, 0] = (0, 0, 1, 1)
    expected = np.zeros((2, 4, 3, 3, 3, 2))
    for clip, box, time in np.ndindex(2, 4, 3):
        image = features[clip, time]
        expected[clip, box, time] = roi_align_by_definition(image, boxes[clip, box], grid=3)

    @tf.function(jit_compile=xla)
    def align(features):
        aligned = roi_align(features, boxes, 3)
        return aligned, tf.gradients(aligned, features)[0]

    aligned, gradient = align(features)
    np.testing.assert_allclose(aligned, expected, atol=1e-5)
    assert np.sum(gradient * features) == pytest.approx(expected.sum(), rel=1e-5)  # It is linear.


@pytest.mark.parametrize("multi_label", [False, True])
def test_padding_changes_no_loss_gradient_or_statistic(multi_label):
    task = three_class_task("action/small", data__multi_label=multi_label)
    network = Network(task, task.config)
    tower = Tower(task, network, task.config)

    def run(batch):
        loss_scale = 1.0
        momentum = 0.0
        inputs = (network.initial_weights(), batch, loss_scale, momentum)
        return tower.traced(specs_of(batch))(*tf.nest.map_structure(tf.constant, inputs))

    for with_little, with_much in zip(run(padded_batch(0)), run(padded_batch(5)), strict=True):
        assert np.isfinite(with_little).all()
        np.testing.assert_allclose(with_much, with_little, atol=1e-5)


def test_the_variables_are_those_of_the_video_model():
    def variable_shapes(recipe):
        task = three_class_task(recipe, model__name="r2plus1d")
        weights = Network(task, task.config).weights
        return {name: tuple(variable.shape) for name, variable in weights.items()}

    assert variable_shapes("action/small") == variable_shapes("video/small")
