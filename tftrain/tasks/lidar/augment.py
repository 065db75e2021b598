"""Changes to a lidar scene that keep every point inside its box."""

import dataclasses

import numpy as np
from ml_collections import ConfigDict

from tftrain.geometry import collisions, points_inside, rotate, wrap_angle

_TRIES = 10


@dataclasses.dataclass(frozen=True)
class Scene:
    points: np.ndarray  # [n, 4].
    boxes: np.ndarray  # [m, 7].
    labels: np.ndarray  # [m]. An object of another type is -1: no target, but still in the way.


def augment(scene: Scene, data: ConfigDict, rng: np.random.Generator) -> Scene:
    flips, moves, turns, scales = rng.random(4) < 0.5
    if data.flip and flips:
        scene = flipped(scene)
    if (data.object_rotate or data.object_shift) and moves:
        scene = objects_moved(scene, np.radians(data.object_rotate), data.object_shift, rng)
    if data.rotate and turns:
        scene = turned(scene, np.radians(rng.uniform(-data.rotate, data.rotate)))
    if data.zoom and scales:
        scene = scaled(scene, rng.uniform(1 - data.zoom, 1 + data.zoom))
    return scene


def flipped(scene: Scene) -> Scene:
    boxes = scene.boxes * (-1, 1, 1, 1, 1, 1, 1)
    boxes[:, 6] = wrap_angle(np.pi - boxes[:, 6])
    return Scene(scene.points * np.array([-1, 1, 1, 1], np.float32), boxes, scene.labels)


def turned(scene: Scene, yaw: float) -> Scene:
    points, boxes = scene.points.copy(), scene.boxes.copy()
    points[:, :3], boxes[:, :3] = rotate(points, yaw), rotate(boxes, yaw)
    boxes[:, 6] = wrap_angle(boxes[:, 6] + yaw)
    return Scene(points, boxes, scene.labels)


def scaled(scene: Scene, factor: float) -> Scene:
    points, boxes = scene.points.copy(), scene.boxes.copy()
    points[:, :3] *= factor
    boxes[:, :6] *= factor
    return Scene(points, boxes, scene.labels)


def objects_moved(scene: Scene, most: float, sigma: float, rng: np.random.Generator) -> Scene:
    """Turns each target and shifts it along the ground, if one of a few tries is free."""
    points, boxes = scene.points.copy(), scene.boxes.copy()
    for number in np.flatnonzero(scene.labels >= 0):
        box, others = boxes[number].copy(), np.delete(boxes, number, 0)
        tries = np.tile(box, (1 + _TRIES, 1))
        tries[1:, [0, 2]] += rng.normal(0, sigma, (_TRIES, 2))
        tries[1:, 6] = wrap_angle(box[6] + rng.uniform(-most, most, _TRIES))
        free = collisions(tries, others).sum(1) == 0
        # A box that meets another where it stands may share points with it, so it stays.
        if not free[0] or not free[1:].any():
            continue
        boxes[number] = new = tries[1:][free[1:]][0]
        own = points_inside(points, box)
        covered = np.setdiff1d(points_inside(points, new), own)
        points[own, :3] = new[:3] + rotate(points[own, :3] - box[:3], new[6] - box[6])
        points = np.delete(points, covered, 0)
    return Scene(points, boxes, scene.labels)
