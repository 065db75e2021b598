"""Upright 3D boxes in KITTI's camera frame, where x points right, y down and z forward.

A box is seven numbers: x, y and z of its centre, its length, height and width, and its yaw. At yaw
0 the length lies along x, the height along y and the width along z.
"""

import numpy as np
from numpy.typing import ArrayLike

# The bottom face, in order round it, and then the top face.
CORNER_SIGNS = np.array(
    [(x, y, z) for y in (1, -1) for x, z in ((1, 1), (-1, 1), (-1, -1), (1, -1))], np.float32
)


def wrap_angle(angle: ArrayLike) -> np.ndarray:
    return (np.asarray(angle) + np.pi) % (2 * np.pi) - np.pi


def rotate(xyz: np.ndarray, yaw: ArrayLike) -> np.ndarray:
    """Turns points [..., 3] about the y axis."""
    x, y, z = xyz[..., 0], xyz[..., 1], xyz[..., 2]
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.stack([x * cos + z * sin, y, z * cos - x * sin], -1)


def corners(boxes: np.ndarray) -> np.ndarray:
    """From [n, 7] to [n, 8, 3]."""
    return boxes[:, None, :3] + rotate(CORNER_SIGNS * boxes[:, None, 3:6] / 2, boxes[:, 6:])


def points_inside(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The indices of the points [n, 3 or more] in one box."""
    reach = np.hypot(box[3], box[5]) / 2
    near = np.flatnonzero(np.abs(points[:, 2] - box[2]) <= reach)
    near = near[np.abs(points[near, 0] - box[0]) <= reach]
    local = rotate(points[near, :3] - box[:3], -box[6])
    return near[(np.abs(local) <= box[3:6] / 2).all(1)]


def shared_footprint(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The area that each pair of boxes, both [n, 7], shares in bird's-eye view.

    The first outline is clamped into the second rectangle. What lay outside collapses onto the
    border and encloses nothing, so equal or touching boxes are no special case.
    """
    local = rotate(corners(first)[:, :4] - second[:, None, :3], -second[:, 6:])[..., ::2]
    half = np.maximum(second[:, None, 3:6:2], 0) / 2
    edges = np.roll(local, -1, 1) - local
    slopes = np.where(edges == 0, 1, edges)
    # The clamped outline bends only at corners, and where an edge crosses a side's line.
    bends = [np.zeros_like(local[..., :1]), (half - local) / slopes, (-half - local) / slopes]
    along = np.sort(np.concatenate(bends, -1).clip(0, 1))
    path = (local[:, :, None] + along[..., None] * edges[:, :, None]).reshape(-1, 20, 2)
    x, z = path.clip(-half, half).transpose(2, 0, 1)
    area = np.abs((x * np.roll(z, -1, 1) - z * np.roll(x, -1, 1)).sum(1)) / 2
    return np.where((first[:, 3:6:2] > 0).all(1), area, 0)


def box_overlaps(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Intersection over union of each pair, in bird's-eye view and in 3D."""
    near = _are_near(first, second)
    shared = np.zeros(len(first))
    shared[near] = shared_footprint(first[near], second[near])
    both = np.stack([first, second])
    areas, middles, heights = both[..., 3] * both[..., 5], both[..., 1], both[..., 4]
    rise = ((middles + heights / 2).min(0) - (middles - heights / 2).max(0)).clip(0)
    return _over_union(shared, areas), _over_union(shared * rise, areas * heights)


def collisions(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether the footprints of [n, 7] and [m, 7] meet, as [n, m]."""
    meet = _are_near(first[:, None], second[None])
    rows, columns = np.nonzero(meet)
    meet[rows, columns] = shared_footprint(first[rows], second[columns]) > 1e-6
    return meet


def shared_area(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For rectangles [..., 4] of left, top, right and bottom."""
    low = np.maximum(first[..., :2], second[..., :2])
    return (np.minimum(first[..., 2:], second[..., 2:]) - low).clip(0).prod(-1)


def area_of(rectangles: np.ndarray) -> np.ndarray:
    return (rectangles[..., 2:] - rectangles[..., :2]).prod(-1)


def rectangle_overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    areas = np.stack(np.broadcast_arrays(area_of(first), area_of(second)))
    return _over_union(shared_area(first, second), areas)


def _over_union(shared: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return shared / np.maximum(sizes.sum(0) - shared, 1e-12)


def _are_near(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    apart = np.hypot(first[..., 0] - second[..., 0], first[..., 2] - second[..., 2])
    reach = sum(np.hypot(boxes[..., 3], boxes[..., 5]) for boxes in (first, second)) / 2
    return apart < reach


def resample(points: np.ndarray, count: int, rng: np.random.Generator | None = None) -> np.ndarray:
    """Draws rows, and repeats them if there are too few. Without `rng`, always the same rows."""
    if not len(points):
        return np.zeros((count, points.shape[1]), points.dtype)
    order = (rng or np.random.default_rng(0)).permutation(len(points))
    return np.take(points, np.resize(order, count), 0)
