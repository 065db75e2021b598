"""Upright 3D boxes and image rectangles, in NumPy.

Everything that handles lidar data uses the conventions that are stated here.

The frame is KITTI's rectified camera frame, in metres: x points right, y down and z forward. The
ground is thus the x-z plane, and a box's footprint is its outline in that plane.

A box is seven numbers:

    0 1 2   x, y and z of its centre (KITTI's files give the middle of its bottom face instead)
    3 4 5   its length, height and width
    6       its yaw, in radians about the y axis, which is KITTI's rotation_y

At yaw 0 the length lies along x, with the front towards +x, the height along y and the width along
z. A positive yaw rotates the front from +x towards -z.

A rectangle is four numbers: left, top, right and bottom.
"""

import numpy as np
from numpy.typing import ArrayLike

# The columns of a box. A point has the first three.
X, Y, Z, LENGTH, HEIGHT, WIDTH, YAW = range(7)
BOX_COLUMNS = 7
CENTRE = slice(X, Z + 1)
SIZE = slice(LENGTH, WIDTH + 1)
GROUND = slice(X, Z + 1, 2)  # x and z.
_FOOTPRINT_SIZE = slice(LENGTH, WIDTH + 1, 2)  # The length and the width.

# The corners of a box at yaw 0, in half sizes from its centre.
CORNER_SIGNS = np.array(
    [
        # The bottom face, in order round it.
        (1, 1, 1),
        (-1, 1, 1),
        (-1, 1, -1),
        (1, 1, -1),
        # The top face.
        (1, -1, 1),
        (-1, -1, 1),
        (-1, -1, -1),
        (1, -1, -1),
    ],
    np.float32,
)

_MIN_COLLISION_AREA = 1e-6  # In square metres. Boxes that merely touch share a rounding error.


def wrap_angle(angle: ArrayLike) -> np.ndarray:
    """Returns the same direction as an angle in [-pi, pi)."""
    return (np.asarray(angle) + np.pi) % (2 * np.pi) - np.pi


def rotate(points: np.ndarray, yaw: ArrayLike) -> np.ndarray:
    """Rotates points [..., 3 or more] about the y axis, and returns their xyz [..., 3]."""
    x = points[..., X]
    y = points[..., Y]
    z = points[..., Z]
    cos = np.cos(yaw)
    sin = np.sin(yaw)
    return np.stack([x * cos + z * sin, y, z * cos - x * sin], -1)


def corners(boxes: np.ndarray) -> np.ndarray:
    """Returns the corners [n, 8, 3] of boxes [n, 7], in the order of `CORNER_SIGNS`."""
    unrotated = CORNER_SIGNS * boxes[:, None, SIZE] / 2
    return boxes[:, None, CENTRE] + rotate(unrotated, boxes[:, None, YAW])


def bottom_corners(boxes: np.ndarray) -> np.ndarray:
    """Returns the corners [n, 4, 3] of each bottom face. The first and the last are in front."""
    return corners(boxes)[:, :4]


def grown(boxes: np.ndarray, growth: ArrayLike) -> np.ndarray:
    """Adds to the length, height and width of boxes [..., 7]. Their bottom faces stay in place."""
    larger = boxes.copy()
    larger[..., SIZE] += growth
    larger[..., Y] -= (larger[..., HEIGHT] - boxes[..., HEIGHT]) / 2
    return larger


def points_inside(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Returns the indices of the points [n, 3 or more] that lie in one box."""
    # Two cheap tests leave few points to rotate.
    radius = np.hypot(box[LENGTH], box[WIDTH]) / 2
    near = np.flatnonzero(np.abs(points[:, Z] - box[Z]) <= radius)
    near = near[np.abs(points[near, X] - box[X]) <= radius]
    local = rotate(points[near, :3] - box[CENTRE], -box[YAW])
    return near[(np.abs(local) <= box[SIZE] / 2).all(1)]


def box_overlaps(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the intersection over union of each pair of boxes, in bird's-eye view and in 3D.

    Both arguments are [n, 7], and both results [n].
    """
    near = _may_meet(first, second)
    intersection = np.zeros(len(first))
    intersection[near] = _shared_footprint(first[near], second[near])

    both = np.stack([first, second])  # [2, n, 7]
    areas = both[..., LENGTH] * both[..., WIDTH]
    heights = both[..., HEIGHT]
    bottoms = both[..., Y] + heights / 2
    tops = both[..., Y] - heights / 2
    shared_height = (bottoms.min(0) - tops.max(0)).clip(0)
    birds_eye = _over_union(intersection, areas)
    in_3d = _over_union(intersection * shared_height, areas * heights)
    return birds_eye, in_3d


def collisions(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns whether the footprints of boxes [n, 7] and [m, 7] overlap, as [n, m]."""
    collides = _may_meet(first[:, None], second[None])
    rows, columns = np.nonzero(collides)
    collides[rows, columns] = _shared_footprint(first[rows], second[columns]) > _MIN_COLLISION_AREA
    return collides


def area_of(rectangles: np.ndarray) -> np.ndarray:
    """Returns the areas of rectangles [..., 4]."""
    return (rectangles[..., 2:] - rectangles[..., :2]).prod(-1)


def shared_area(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the area of the intersection of rectangles [..., 4], which broadcast."""
    top_left = np.maximum(first[..., :2], second[..., :2])
    bottom_right = np.minimum(first[..., 2:], second[..., 2:])
    return (bottom_right - top_left).clip(0).prod(-1)


def rectangle_overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the intersection over union of rectangles [..., 4], which broadcast."""
    areas = np.stack(np.broadcast_arrays(area_of(first), area_of(second)))
    return _over_union(shared_area(first, second), areas)


def _over_union(intersection: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Divides intersections [...] by the unions of shapes whose areas or volumes are [2, ...]."""
    return intersection / np.maximum(sizes.sum(0) - intersection, 1e-12)


def _may_meet(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns whether the circles round the footprints of boxes [..., 7] overlap."""
    distance = np.hypot(first[..., X] - second[..., X], first[..., Z] - second[..., Z])
    first_diameter = np.hypot(first[..., LENGTH], first[..., WIDTH])
    second_diameter = np.hypot(second[..., LENGTH], second[..., WIDTH])
    return distance < (first_diameter + second_diameter) / 2


def _shared_footprint(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the area [n] that the footprints of each pair of boxes, both [n, 7], share.

    The first outline is clamped into the second rectangle. What lay outside collapses onto the
    border and encloses nothing, so equal or touching boxes are no special case.
    """
    # In the second box's own frame, its footprint is |x| <= length / 2 and |z| <= width / 2.
    local = rotate(bottom_corners(first) - second[:, None, CENTRE], -second[:, None, YAW])
    outline = local[..., GROUND]  # [n, 4, 2]
    half = np.maximum(second[:, None, _FOOTPRINT_SIZE], 0) / 2  # [n, 1, 2]

    # An edge is corner + t * direction, for t from 0 to 1. Once clamped, it bends only at t = 0
    # and where it crosses the line of one of the four sides.
    directions = np.roll(outline, -1, 1) - outline  # [n, 4, 2]
    divisors = np.where(directions == 0, 1, directions)
    at_corner = np.zeros_like(outline[..., :1])
    at_far_sides = (half - outline) / divisors
    at_near_sides = (-half - outline) / divisors
    bends = np.concatenate([at_corner, at_far_sides, at_near_sides], -1)
    bends = np.sort(bends.clip(0, 1))  # [n, 4 edges, 5 values of t]
    vertices = outline[:, :, None] + bends[..., None] * directions[:, :, None]
    clamped = vertices.reshape(-1, 4 * 5, 2).clip(-half, half)

    # The shoelace formula.
    x, z = clamped.transpose(2, 0, 1)
    area = np.abs((x * np.roll(z, -1, 1) - z * np.roll(x, -1, 1)).sum(1)) / 2
    has_footprint = (first[:, _FOOTPRINT_SIZE] > 0).all(1)
    return np.where(has_footprint, area, 0)
