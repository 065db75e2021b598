"""Pastes objects of other training frames into a scene, at the positions where they were seen."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from tftrain.console import log
from tftrain.data.cache import digest, made_once
from tftrain.data.npy import map_npy, read_npy
from tftrain.errors import UnreadableError
from tftrain.geometry import BOX_COLUMNS, HEIGHT, X, Y, Z, collisions, grown, points_inside
from tftrain.tasks.lidar.augment import Margins, Scene

_MIN_POINTS = 5  # An object with fewer is not worth pasting.


class LabelledScan(Protocol):
    """A training frame, in any layout."""

    @property
    def scan(self) -> Path:
        """Its file."""

    def read_points(self) -> np.ndarray:
        """Returns the points that the model sees, as float32 [n, 3 + features]."""

    def named_boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns its objects' class names [m], and their boxes [m, 7]."""

    def view(self) -> object:
        """Returns all besides the file that `read_points` depends on, as a value with a repr."""


class ObjectDatabase:
    """The objects of the training frames, each with its points, for ground-truth sampling.

    It is built on first use, in the cache, and anew if the margin, a scan, a label or a
    calibration changes. Its folder holds:

        points.npy   float32 [points, 3 + features], those of one object after another
        boxes.npy    [objects, 7]
        index.npy    [objects, 4]: the frame, the label, and the start and stop in points.npy
    """

    def __init__(
        self, frames: Sequence[LabelledScan], types: Sequence[str], margins: Margins
    ) -> None:
        self._margins = margins
        versions = [_frame_version(frame) for frame in frames]
        folder = made_once(
            f"lidar-objects-1-{digest([types, margins.own, *versions])}",
            lambda folder: _write_database(folder, frames, types, margins.own),
        )
        self._points = map_npy(folder / "points.npy").view(np.ndarray)
        self._boxes = read_npy(folder / "boxes.npy")
        self._frames, self._labels, self._starts, self._stops = read_npy(folder / "index.npy").T

    def paste(
        self,
        scene: Scene,
        frame_index: int,
        plane: np.ndarray | None,
        counts: Sequence[int],
        rng: np.random.Generator,
    ) -> Scene:
        """Returns the scene with more objects. Those drawn that would hit anything are left out.

        Args:
            scene: The scene to fill. Its points inside a pasted box are removed.
            frame_index: The scene's frame, whose own objects are not drawn.
            plane: The road, on which the pasted objects then stand.
            counts: How many objects of each class to draw.
            rng: The source of the draws.
        """
        drawn = self._draw(frame_index, counts, rng)
        growth = np.maximum(self._margins.clearance, self._margins.own)
        pasted = drawn[_without_collisions(self._boxes[drawn], growth, scene.boxes)]

        boxes = self._boxes[pasted]  # A copy, which the loop moves.
        object_points = []
        is_uncovered = np.ones(len(scene.points), bool)
        for box, index in zip(boxes, pasted, strict=True):
            drop = 0 if plane is None else _height_above_road(box, plane)
            box[Y] += drop
            points = self._points[self._starts[index] : self._stops[index]].copy()
            points[:, Y] += np.float32(drop)
            object_points.append(points)
            is_uncovered[points_inside(scene.points, grown(box, self._margins.own))] = False
        return Scene(
            points=np.concatenate([scene.points[is_uncovered], *object_points]),
            boxes=np.concatenate([scene.boxes, boxes]),
            labels=np.concatenate([scene.labels, self._labels[pasted]]),
        )

    def _draw(
        self, frame_index: int, counts: Sequence[int], rng: np.random.Generator
    ) -> np.ndarray:
        """Returns the indices of so many objects of each class, or of all if there are fewer."""
        drawn = []
        for label, count in enumerate(counts):
            pool = np.flatnonzero((self._labels == label) & (self._frames != frame_index))
            drawn += rng.choice(pool, min(count, len(pool)), replace=False).tolist()
        return np.array(drawn, int)


def _without_collisions(
    boxes: np.ndarray, growth: np.ndarray, scene_boxes: np.ndarray
) -> np.ndarray:
    """Returns which boxes, once grown, hit neither the scene's nor an earlier one that is taken."""
    larger = grown(boxes, growth)
    is_accepted = collisions(larger, scene_boxes).sum(1) == 0
    collides = collisions(larger, boxes)
    for index in range(len(boxes)):
        if (collides[index, :index] & is_accepted[:index]).any():
            is_accepted[index] = False
    return is_accepted


def _height_above_road(box: np.ndarray, plane: np.ndarray) -> float:
    a, b, c, d = plane
    road_y = -(a * box[X] + c * box[Z] + d) / b
    bottom_y = box[Y] + box[HEIGHT] / 2
    return road_y - bottom_y


def _frame_version(frame: LabelledScan) -> tuple[object, ...]:
    """Returns all that a frame's objects depend on. Its repr is part of the cache's name."""
    status = frame.scan.stat()
    names, boxes = frame.named_boxes()
    return (
        frame.scan,
        status.st_size,
        status.st_mtime_ns,
        frame.view(),
        names.tobytes(),
        boxes.tobytes(),
    )


def _write_database(
    folder: Path, frames: Sequence[LabelledScan], types: Sequence[str], margin: float
) -> None:
    log.info(f"Collecting the objects of {len(frames):,} frames for pasting. This is done once.")
    object_points = []
    boxes = []
    index_rows = []
    start = 0
    for frame_index, frame in enumerate(frames):
        try:
            points = frame.read_points()
        except UnreadableError:
            if not frame.scan.is_file():
                raise  # The data has gone, and a database with gaps would be kept for good.
            continue  # It is reported when it is loaded as an example.
        for name, box in zip(*frame.named_boxes(), strict=True):
            if name not in types:
                continue
            inside = points_inside(points, grown(box, margin))
            if len(inside) < _MIN_POINTS:
                continue
            stop = start + len(inside)
            object_points.append(points[inside])
            boxes.append(box)
            index_rows.append((frame_index, types.index(name), start, stop))
            start = stop
    folder.mkdir()
    np.save(folder / "points.npy", np.concatenate(object_points or [np.zeros((0, 3), np.float32)]))
    np.save(folder / "boxes.npy", np.reshape(boxes, (-1, BOX_COLUMNS)))
    np.save(folder / "index.npy", np.array(index_rows, int).reshape(-1, 4))
