"""Boxes and rectangles, against Shapely and worked cases."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from tftrain import geometry

_COORDINATES = st.floats(-3, 3)
_SIZES = st.floats(0.3, 5)
# At the right angles, edges are parallel to the axes and to those of other boxes.
_YAWS = st.floats(-7, 7) | st.sampled_from([0, np.pi / 2, np.pi])
BOXES = st.tuples(_COORDINATES, _COORDINATES, _COORDINATES, _SIZES, _SIZES, _SIZES, _YAWS)


def footprint(box):
    x, _, z, length, _, width, yaw = box
    unrotated = shapely.box(x - length / 2, z - width / 2, x + length / 2, z + width / 2)
    return shapely.affinity.rotate(unrotated, -yaw, (x, z), use_radians=True)


def vertical_extent(box):
    _, y, _, _, height, _, _ = box
    return shapely.LineString([(0, y - height / 2), (0, y + height / 2)])


def volume(box):
    return footprint(box).area * vertical_extent(box).length


@given(BOXES, BOXES)
def test_overlaps_match_a_polygon_library(first, second):
    shared_area = shapely.intersection(footprint(first), footprint(second), grid_size=1e-9).area
    shared_height = shapely.intersection(vertical_extent(first), vertical_extent(second)).length
    shared_volume = shared_area * shared_height
    union_area = footprint(first).area + footprint(second).area - shared_area
    union_volume = volume(first) + volume(second) - shared_volume

    birds_eye, in_3d = geometry.box_overlaps(np.array([first]), np.array([second]))

    assert birds_eye[0] == pytest.approx(shared_area / union_area, abs=1e-6)
    assert in_3d[0] == pytest.approx(shared_volume / union_volume, abs=1e-6)


@given(BOXES)
def test_a_box_overlaps_itself_fully_at_any_yaw(box):
    boxes = np.array([box])
    np.testing.assert_allclose(geometry.box_overlaps(boxes, boxes), 1)


def test_the_points_inside_a_box_match_a_polygon_library():
    box = np.array([0.5, 1, -0.5, 4, 2, 1.5, 0.6])
    points = np.random.default_rng(0).uniform(-3, 3, (2000, 3))
    x, y, z = points.T
    is_inside = shapely.contains_xy(footprint(box), x, z) & (y > 0) & (y < 2)
    np.testing.assert_array_equal(geometry.points_inside(points, box), np.flatnonzero(is_inside))


def test_boxes_collide_if_their_footprints_overlap_but_not_if_they_touch():
    box = [0, 0, 0, 4, 2, 2, 0]
    touching = [4, 0, 0, 4, 2, 2, 0]
    overlapping_from_above = [3.9, -9, 0, 4, 2, 2, 0]
    others = np.array([touching, overlapping_from_above])
    assert geometry.collisions(np.array([box]), others).tolist() == [[False, True]]
