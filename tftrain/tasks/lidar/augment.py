"""Augmentations of a lidar scene. Each keeps every point of a target inside its box."""

import dataclasses
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from tftrain.geometry import (
    CENTRE,
    GROUND,
    SIZE,
    YAW,
    X,
    collisions,
    grown,
    points_inside,
    rotate,
    wrap_angle,
)

_PROBABILITY = 0.5  # Of each augmentation.
_MOVE_ATTEMPTS = 10


@dataclasses.dataclass(frozen=True)
class Scene:
    """A scan and its objects, in the frame of `tftrain.geometry`."""

    points: np.ndarray  # float32 [n, 3 + features].
    boxes: np.ndarray  # [m, 7]
    labels: np.ndarray  # [m]. An object of another type is -1: no target, but still in the way.


class Margins(NamedTuple):
    """By how many metres a box grows, as in `geometry.grown`, to take in what is round it."""

    own: float  # The points within this belong to the object, and go where it goes.
    clearance: tuple[float, ...]  # In length, height and width. Other points within it are removed.


def augment(
    scene: Scene, data: SimpleNamespace, margins: Margins, rng: np.random.Generator
) -> Scene:
    """Applies each augmentation that the `data` keys enable to half of the scenes.

    The clearance round the targets is made in every scene.
    """
    do_flip, do_move, do_rotate, do_scale = rng.random(4) < _PROBABILITY
    if data.flip and do_flip:
        scene = _flip(scene)
    if (data.object_rotate or data.object_shift) and do_move:
        max_yaw = np.radians(data.object_rotate)
        scene = _move_objects(scene, max_yaw, data.object_shift, margins.own, rng)
    if any(margins.clearance):
        scene = _clear_round_targets(scene, margins)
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
    scene: Scene, max_yaw: float, shift_deviation: float, margin: float, rng: np.random.Generator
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
        others = grown(np.delete(boxes, index, 0), margin)
        is_free = collisions(grown(np.vstack([box, attempts]), margin), others).sum(1) == 0
        is_free_in_place = is_free[0]
        free_attempts = attempts[is_free[1:]]
        # A box that meets another where it stands may share points with it, so it stays.
        if not is_free_in_place or not len(free_attempts):
            continue

        moved = free_attempts[0]
        boxes[index] = moved
        object_points = points_inside(points, grown(box, margin))
        covered_points = np.setdiff1d(points_inside(points, grown(moved, margin)), object_points)
        from_centre = points[object_points, :3] - box[CENTRE]
        points[object_points, :3] = moved[CENTRE] + rotate(from_centre, moved[YAW] - box[YAW])
        points = np.delete(points, covered_points, 0)
    return Scene(points, boxes, scene.labels)


def _clear_round_targets(scene: Scene, margins: Margins) -> Scene:
    """Removes the points that are within a target's clearance, and belong to no target."""
    targets = scene.boxes[scene.labels >= 0]
    is_kept = np.ones(len(scene.points), bool)
    for box in grown(targets, margins.clearance):
        is_kept[points_inside(scene.points, box)] = False
    for box in grown(targets, margins.own):
        is_kept[points_inside(scene.points, box)] = True
    return Scene(scene.points[is_kept], scene.boxes, scene.labels)
