"""Sampling, grouping, box coding and 3DSSD's losses, against brute force in NumPy."""

import numpy as np
import pytest
import tensorflow as tf

from tftrain import geometry
from tftrain.layers import box_coding, placement
from tftrain.layers.point_search import ball_query, farthest_points
from tftrain.layers.points import GroupMax, GroupPoints, SampleCentres
from tftrain.tasks.lidar.losses import ssd3d_losses


def cloud(*shape, seed=0):
    """On a grid, so that distances are exact and ties happen."""
    return np.random.default_rng(seed).integers(0, 16, shape).astype(np.float32) / 8


def brute_farthest(points, count):
    chosen = [0]
    while len(chosen) < count:
        chosen.append(np.square(points[:, None] - points[chosen]).sum(-1).min(1).argmax())
    return chosen


def brute_group(points, centre, inner, outer, count):
    distances = np.linalg.norm(points - centre, axis=1)
    hits = np.flatnonzero((distances == 0) | ((inner <= distances) & (distances < outer))).tolist()
    return (hits + (hits[:1] or [0]) * count)[:count], bool(hits)


@pytest.mark.parametrize(("shape", "count"), [((2, 200, 3), 50), ((2, 90, 11), 20), ((1, 5, 3), 8)])
def test_farthest_points_match_brute_force(shape, count):
    points = cloud(*shape)
    assert farthest_points(points, count).numpy().tolist() == [
        brute_farthest(x, count) for x in points
    ]


def test_fusion_sampling_takes_each_kind_from_its_half():
    xyz, features = cloud(1, 40, 3), cloud(1, 40, 6, seed=1)
    by_features = brute_farthest(np.hstack([xyz[0], features[0]])[:20], 6)
    expected = np.vstack([xyz[0, by_features], xyz[0, 20:][brute_farthest(xyz[0, 20:], 4)]])
    np.testing.assert_array_equal(
        SampleCentres(by_features=6, by_distance=4, halves=True)(xyz, features)[0], expected
    )


@pytest.mark.parametrize("size", [20, 333])
def test_balls_and_shells_match_brute_force(size):
    xyz = cloud(2, size, 3)
    centres = np.concatenate([xyz[:, :12], cloud(2, 12, 3, seed=2) * 2], 1)
    for inner, outer in [(0.0, 0.25), (0.0, 9.0), (0.5, 1.0)]:
        indices, any_hit = (x.numpy().tolist() for x in ball_query(xyz, centres, inner, outer, 40))
        for batch, number in np.ndindex(2, 24):
            expected = brute_group(xyz[batch], centres[batch, number], inner, outer, 40)
            assert (indices[batch][number], any_hit[batch][number]) == expected


@pytest.mark.parametrize("on_cpu", [True, False])
def test_a_pooled_group_and_its_gradient_under_xla(monkeypatch, on_cpu):
    monkeypatch.setattr(placement, "on_cpu", lambda: on_cpu)
    xyz, features = cloud(2, 20, 3), np.random.default_rng(0).random((2, 20, 2), np.float32)
    centres = np.concatenate([xyz[:, :3], xyz[:, :1] + 50], 1)

    @tf.function(jit_compile=True)
    def pooled(features):
        with tf.GradientTape() as tape:
            tape.watch(features)
            groups, any_hit = GroupPoints(0.0, 1.0, 5)([centres, xyz, features])
            result = GroupMax()(groups) * any_hit
        return result, tape.gradient(result, features)

    expected, gradient = np.zeros((2, 4, 5)), np.zeros_like(features)
    for b, n in np.ndindex(2, 3):
        own = np.array(brute_group(xyz[b], centres[b, n], 0, 1, 5)[0])
        expected[b, n] = np.hstack([features[b, own], xyz[b, own] - centres[b, n]]).max(0)
        gradient[b, own[features[b, own].argmax(0)], [0, 1]] += 1
    for ours, theirs in zip(pooled(features), (expected, gradient), strict=True):
        np.testing.assert_allclose(tf.convert_to_tensor(ours), theirs, atol=1e-6)


def test_suppression_matches_a_greedy_loop_per_class():
    rng = np.random.default_rng(0)
    boxes = rng.uniform((-6, 0, 0, 1, 1, 1, -3), (6, 1, 12, 4, 2, 2, 3), (60, 7)).astype(np.float32)
    scores = rng.random((60, 2), np.float32)
    outlines = geometry.corners(boxes)[..., ::2]
    flat, expected = np.hstack([outlines.min(1), outlines.max(1)]), []
    for label in range(2):
        kept = []
        for n in np.argsort(-scores[:, label]):
            if (
                scores[n, label] >= 0.3
                and (geometry.rectangle_overlap(flat[n], flat[kept]) <= 0.1).all()
            ):
                kept.append(n)
        expected += [(scores[n, label], label, n) for n in kept[:25]]
    _, labels, rows = zip(*sorted(expected, reverse=True), strict=True)
    found = box_coding.suppress(boxes[None], scores[None], 0.3, 0.1, 25)
    assert found["classes"][0].numpy().tolist() == [*labels] + [-1] * (50 - len(labels))
    np.testing.assert_array_equal(found["boxes"][0, : len(rows)], boxes[list(rows)])


def outputs_for(seeds):
    seeds = np.float32([seeds])
    zeros = {"shifts": 3, "logits": 1, "values": 30}
    tensors = {name: np.zeros((*seeds.shape[:2], size), np.float32) for name, size in zeros.items()}
    return {k: tf.Variable(x) for k, x in (tensors | {"seeds": seeds, "candidates": seeds}).items()}


def test_the_five_losses_on_a_worked_case():
    # One candidate is 1 m along a box of 4 x 2 x 2, one is 3 cm beyond its end, and one far off.
    outputs = outputs_for([[1, 0, 0], [2.03, 0, 0], [9, 0, 0]])
    outputs["logits"].assign([[[1.0], [0.0], [0.0]]])
    losses, _ = ssd3d_losses(outputs, tf.constant([[[0.0, 0, 0, 4, 2, 2, 0]]]), tf.constant([[0]]))
    centreness = (1 / 3) ** (1 / 3)
    expected = {
        "class": (np.log(1 + np.e) - centreness + 2 * np.log(2)) / 3,
        "offset": 0.5 + (1.5 + 0.5 + 0.5),
        "angle": np.log(12),
        # The decoded box is 0.1 m each way, at x = 1: its corners are off by 0.95 or 2.95 in x.
        "corner": 4 * (0.95**2 / 2 + 2.45) + 16 * 0.95**2 / 2,
        "vote": (0.5 + 1.53) / 2,
    }
    assert {name: float(x) for name, x in losses.items()} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("box", "label"), [([0] * 7, -1), ([50, 0, 0, 1, 1, 1, 0], 0), ([0] * 7, 0)]
)
def test_no_boxes_no_positives_and_empty_boxes_give_finite_gradients(box, label):
    outputs = outputs_for([[0, 0, 0], [3, 0, 0]])
    with tf.GradientTape() as tape:
        losses, _ = ssd3d_losses(outputs, tf.constant([[box]], tf.float32), tf.constant([[label]]))
        total = sum(losses.values())
    gradients = tape.gradient(total, [outputs[name] for name in ("shifts", "logits", "values")])
    assert all(np.isfinite(x).all() for x in (total, *gradients))
