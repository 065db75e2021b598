"""Sampling, grouping and PointNet, against brute force in NumPy and published figures."""

import numpy as np
import pytest
import tensorflow as tf

from tftrain.layers import placement
from tftrain.layers.point_search import ball_query, farthest_points
from tftrain.layers.points import GroupMax, GroupPoints, SampleCentres
from tftrain.models.pointnet import PointClassifier


def grid_cloud(*shape, seed=0):
    """Returns random points on a grid, so that distances are exact and ties happen."""
    return np.random.default_rng(seed).integers(0, 16, shape).astype(np.float32) / 8


def brute_farthest(points, count):
    chosen = [0]
    while len(chosen) < count:
        squared_distances = np.square(points[:, None] - points[chosen]).sum(-1)
        chosen.append(squared_distances.min(1).argmax())
    return chosen


def brute_hits(points, centre, inner, outer):
    distances = np.linalg.norm(points - centre, axis=1)
    is_in_shell = (inner <= distances) & (distances < outer)
    return np.flatnonzero(is_in_shell | (distances == 0))


@pytest.mark.parametrize(
    ("shape", "count"),
    [((2, 200, 3), 50), ((2, 90, 11), 20), ((1, 5, 3), 8)],
    ids=["xyz", "features", "too few points"],
)
def test_farthest_points_match_brute_force(shape, count):
    clouds = grid_cloud(*shape)
    expected = [brute_farthest(points, count) for points in clouds]
    np.testing.assert_array_equal(farthest_points(clouds, count), expected)


def test_fusion_sampling_takes_each_kind_from_its_half():
    xyz = grid_cloud(40, 3)
    features = grid_cloud(40, 6, seed=1)
    by_features = xyz[brute_farthest(np.hstack([xyz, features])[:20], 6)]
    by_distance = xyz[20:][brute_farthest(xyz[20:], 4)]

    centres = SampleCentres(by_features=6, by_distance=4, halves=True)(xyz[None], features[None])

    np.testing.assert_array_equal(centres[0], np.vstack([by_features, by_distance]))


@pytest.mark.parametrize("point_count", [20, 333])
@pytest.mark.parametrize(("inner", "outer"), [(0.0, 0.25), (0.0, 9.0), (0.5, 1.0)])
def test_balls_and_shells_match_brute_force(point_count, inner, outer):
    samples = 40
    xyz = grid_cloud(2, point_count, 3)
    # Half of the centres are points of the cloud. Most of the others lie outside it.
    centres = np.concatenate([xyz[:, :12], grid_cloud(2, 12, 3, seed=2) * 2], 1)

    expected_indices = np.zeros((2, 24, samples), int)
    expected_any_hit = np.zeros((2, 24), bool)
    for cloud, centre in np.ndindex(2, 24):
        hits = brute_hits(xyz[cloud], centres[cloud, centre], inner, outer)[:samples]
        if len(hits):
            expected_indices[cloud, centre] = hits[0]
            expected_indices[cloud, centre, : len(hits)] = hits
            expected_any_hit[cloud, centre] = True

    indices, any_hit = ball_query(xyz, centres, inner, outer, samples)
    np.testing.assert_array_equal(indices, expected_indices)
    np.testing.assert_array_equal(any_hit, expected_any_hit)


@pytest.mark.parametrize(
    ("on_cpu", "xla"),
    [(True, True), (False, True), (True, False)],
    ids=["cpu under xla", "accelerator under xla", "cpu"],
)
def test_a_pooled_group_and_its_gradient_match_brute_force(monkeypatch, on_cpu, xla):
    monkeypatch.setattr(placement, "on_cpu", lambda: on_cpu)
    xyz = grid_cloud(2, 20, 3)
    features = np.random.default_rng(0).random((2, 20, 2), np.float32)
    # The fourth centre is far from every point, so its group is empty.
    centres = np.concatenate([xyz[:, :3], xyz[:, :1] + 50], 1)

    expected = np.zeros((2, 4, 5))
    expected_gradient = np.zeros_like(features)
    for cloud, centre in np.ndindex(2, 3):
        group = brute_hits(xyz[cloud], centres[cloud, centre], inner=0, outer=1)[:5]
        relative_xyz = xyz[cloud, group] - centres[cloud, centre]
        expected[cloud, centre] = np.hstack([features[cloud, group], relative_xyz]).max(0)
        winner_by_channel = group[features[cloud, group].argmax(0)]
        expected_gradient[cloud, winner_by_channel, [0, 1]] += 1

    @tf.function(jit_compile=xla, autograph=False)
    def pool(features):
        with tf.GradientTape() as tape:
            tape.watch(features)
            group_points = GroupPoints(inner=0.0, outer=1.0, samples=5)
            groups, group_mask = group_points([centres, xyz, features])
            pooled = GroupMax()(groups) * group_mask
        return pooled, tf.convert_to_tensor(tape.gradient(pooled, features))

    pooled, gradient = pool(features)
    np.testing.assert_allclose(pooled, expected, atol=1e-6)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-6)


@pytest.fixture(scope="module")
def pointnet():
    return PointClassifier("pointnet").build(points=16, classes=40)


def test_pointnet_ignores_the_order_of_points(pointnet):
    xyz = np.random.default_rng(0).random((2, 16, 3), np.float32)
    np.testing.assert_allclose(pointnet(xyz), pointnet(xyz[:, ::-1]), atol=1e-5)


def test_pointnet_has_its_published_size_and_one_penalty(pointnet):
    pointnet(np.zeros((2, 16, 3), np.float32))
    assert round(pointnet.count_params() / 1e6, 1) == 3.5
    assert len(pointnet.losses) == 1
