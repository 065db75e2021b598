"""Cuts the part of a scene that the grid detector trains on. Most of a full circle is empty."""

import numpy as np

from tftrain.geometry import GROUND, X, Z
from tftrain.layers.grid import Grid
from tftrain.tasks.lidar.augment import Scene

_SHARE_ON_TARGETS = 0.7  # The rest lie anywhere, so that all background is seen.
_MAX_OFFSET = 0.4  # Of a window's side, between its middle and what it was drawn for.
_KEPT_RADIUS = 0.8  # Of its side. It leaves room to rotate the scene, and to shrink it a little.
_SAMPLED_POINTS = 256


def random_window(scene: Scene, window: Grid, rng: np.random.Generator) -> Scene:
    """Moves a random place on the ground to the origin, and drops the points far from it."""
    side = window.columns * window.cell
    middle = _random_anchor(scene, rng) + rng.uniform(-_MAX_OFFSET, _MAX_OFFSET, 2) * side
    x, z = middle.astype(np.float32)
    squared_distances = np.square(scene.points[:, X] - x) + np.square(scene.points[:, Z] - z)
    points = scene.points.compress(squared_distances < (_KEPT_RADIUS * side) ** 2, 0)
    points[:, GROUND] -= (x, z)
    boxes = scene.boxes.copy()
    boxes[:, GROUND] -= (x, z)
    return Scene(points, boxes, scene.labels)


def _random_anchor(scene: Scene, rng: np.random.Generator) -> np.ndarray:
    """Returns the x and z of a target, with each class as likely as any other, or of a point."""
    classes = np.unique(scene.labels[scene.labels >= 0])
    if len(classes) and rng.random() < _SHARE_ON_TARGETS:
        return rng.choice(scene.boxes[scene.labels == rng.choice(classes)])[GROUND]
    if not len(scene.points):
        return np.zeros(2)
    sample = rng.choice(scene.points, _SAMPLED_POINTS)[:, GROUND].astype(float)
    # A scan thins out with the square of the distance, which these weights make up for.
    weights = np.square(sample).sum(1) + np.finfo(float).tiny
    return rng.choice(sample, p=weights / weights.sum())
