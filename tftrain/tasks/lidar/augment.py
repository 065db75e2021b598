"""Augmentations of a lidar scene. Each keeps every point inside its box."""

import dataclasses
from types import SimpleNamespace

import numpy as np

from tftrain.geometry import (
    CENTRE,
    GROUND,
    SIZE,
    YAW,
    X,
    collisions,
    points_inside,
    rotate,
    wrap_angle,
)

_PROBABILITY = 0.5  # Of each augmentation.
_MOVE_ATTEMPTS = 10


@dataclasses.dataclass(frozen=True)
class Scene:
    """A scan and its objects, in the frame of `tftrain.geometry`."""

    points: np.ndarray  # float32 [n, 4]: xyz and reflectance.
    boxes: np.ndarray  # [m, 7]
    labels: np.ndarray  # [m]. An object of another type is -1: no target, but still in the way.


def augment(scene: Scene, data: SimpleNamespace, rng: np.random.Generator) -> Scene:
    """Applies each augmentation that the `data` keys enable to half of the scenes."""
    do_flip, do_move, do_rotate, do_scale = rng.random(4) < _PROBABILITY
    if data.flip and do_flip:
        scene = _flip(scene)
    if (data.object_rotate or data.object_shift) and do_move:
        scene = _move_objects(scene, np.radians(data.object_rotate), data.object_shift, rng)
    if data.rotate and do_rotate:
        scene = _rotate(scene, np.radians(rng.uniform(-data.rotate, data.rotate)))
    if data.zoom and do_scale:
        scene = _scale(scene, rng.uniform(1 - data.zoom, 1 + data.zoom))
    return scene


def _flip(scene: Scene) -> Scene:
    """Mirrors left and right."""
    points = scene.points.copy()
    points[:, X] *= -1
    boxes = scene.boxes.copy()
    boxes[:, X] *= -1
    boxes[:, YAW] = wrap_angle(np.pi - boxes[:, YAW])
    return Scene(points, boxes, scene.labels)


def _rotate(scene: Scene, yaw: float) -> Scene:
    points = scene.points.copy()
    points[:, :3] = rotate(points, yaw)
    boxes = scene.boxes.copy()
    boxes[:, CENTRE] = rotate(boxes[:, CENTRE], yaw)
    boxes[:, YAW] = wrap_angle(boxes[:, YAW] + yaw)
    return Scene(points, boxes, scene.labels)


def _scale(scene: Scene, factor: float) -> Scene:
    points = scene.points.copy()
    points[:, :3] *= factor
    boxes = scene.boxes.copy()
    boxes[:, CENTRE] *= factor
    boxes[:, SIZE] *= factor
    return Scene(points, boxes, scene.labels)


def _move_objects(
    scene: Scene, max_yaw: float, shift_deviation: float, rng: np.random.Generator
) -> Scene:
    """Rotates each target and shifts it along the ground, if one of a few attempts hits nothing."""
    points = scene.points.copy()
    boxes = scene.boxes.copy()
    for index in np.flatnonzero(scene.labels >= 0):
        box = boxes[index].copy()
        attempts = np.tile(box, (_MOVE_ATTEMPTS, 1))
        attempts[:, GROUND] += rng.normal(0, shift_deviation, (_MOVE_ATTEMPTS, 2))
        attempts[:, YAW] = wrap_angle(box[YAW] + rng.uniform(-max_yaw, max_yaw, _MOVE_ATTEMPTS))

        # One call tests the box and its attempts, since a call costs more than its rows do.
        others = np.delete(boxes, index, 0)
        is_free = collisions(np.vstack([box, attempts]), others).sum(1) == 0
        is_free_in_place = is_free[0]
        free_attempts = attempts[is_free[1:]]
        # A box that meets another where it stands may share points with it, so it stays.
        if not is_free_in_place or not len(free_attempts):
            continue

        moved = free_attempts[0]
        boxes[index] = moved
        object_points = points_inside(points, box)
        covered_points = np.setdiff1d(points_inside(points, moved), object_points)
        from_centre = points[object_points, :3] - box[CENTRE]
        points[object_points, :3] = moved[CENTRE] + rotate(from_centre, moved[YAW] - box[YAW])
        points = np.delete(points, covered_points, 0)
    return Scene(points, boxes, scene.labels)
