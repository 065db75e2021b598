"""Pastes objects of other training frames into a scene, at the places where they were seen."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tftrain.console import log
from tftrain.data.cache import digest, made_once
from tftrain.errors import UnreadableError
from tftrain.geometry import collisions, points_inside
from tftrain.tasks.lidar.augment import Scene
from tftrain.tasks.lidar.layouts import Frame

_MIN_POINTS = 5


class ObjectDatabase:
    """It is built on first use, in the cache, and anew if a scan, label or calibration changes."""

    def __init__(self, frames: Sequence[Frame], types: Sequence[str]) -> None:
        folder = made_once(
            f"kitti-objects-1-{digest([types, *map(_version, frames)])}",
            lambda folder: _write(folder, frames, types),
        )
        self._points = np.load(folder / "points.npy", mmap_mode="r").view(np.ndarray)
        self._boxes = np.load(folder / "boxes.npy")
        self._frames, self._labels, self._starts, self._stops = np.load(folder / "index.npy").T

    def paste(
        self,
        scene: Scene,
        frame: int,
        plane: np.ndarray | None,
        wanted: Sequence[int],
        rng: np.random.Generator,
    ) -> Scene:
        """Fills the scene towards `wanted` objects per class, with those that hit nothing."""
        drawn = []
        for label, count in enumerate(wanted):
            pool = np.flatnonzero((self._labels == label) & (self._frames != frame))
            room = min(max(count - np.sum(scene.labels == label), 0), len(pool))
            drawn += rng.choice(pool, room, replace=False).tolist()
        chosen = np.array(drawn, int)[_fitting(self._boxes[drawn], scene.boxes)]
        boxes, parts = self._boxes[chosen], []
        kept = np.ones(len(scene.points), bool)
        for box, number in zip(boxes, chosen, strict=True):
            drop = 0 if plane is None else _road_level(plane, box) - (box[1] + box[4] / 2)
            box[1] += drop
            own = self._points[self._starts[number] : self._stops[number]]
            parts.append(own + np.array([0, drop, 0, 0], np.float32))
            kept[points_inside(scene.points, box)] = False
        return Scene(
            np.concatenate([scene.points[kept], *parts]),
            np.concatenate([scene.boxes, boxes]),
            np.concatenate([scene.labels, self._labels[chosen]]),
        )


def _fitting(boxes: np.ndarray, present: np.ndarray) -> np.ndarray:
    fits, meet = collisions(boxes, present).sum(1) == 0, collisions(boxes, boxes)
    for number in range(len(boxes)):
        fits[number] &= not (meet[number] & fits)[:number].any()
    return fits


def _road_level(plane: np.ndarray, box: np.ndarray) -> float:
    return -(plane[0] * box[0] + plane[2] * box[2] + plane[3]) / plane[1]


def _version(frame: Frame) -> tuple[object, ...]:
    assert frame.objects is not None
    status, calibration = frame.scan.stat(), frame.calibration
    arrays = (frame.objects.types, frame.objects.boxes, calibration.to_camera, calibration.to_image)
    stamp = (frame.scan, status.st_size, status.st_mtime_ns, frame.image_size)
    return (*stamp, *(array.tobytes() for array in arrays))


def _write(folder: Path, frames: Sequence[Frame], types: Sequence[str]) -> None:
    log.info(f"Collecting the objects of {len(frames):,} frames for pasting. This is done once.")
    points, boxes, index, total = [np.zeros((0, 4), np.float32)], [], [], 0
    for number, frame in enumerate(frames):
        assert frame.objects is not None
        with contextlib.suppress(UnreadableError):  # It is reported when its own turn comes.
            cloud = frame.points()
            for name, box in zip(frame.objects.types, frame.objects.boxes, strict=True):
                if name in types and len(own := points_inside(cloud, box)) >= _MIN_POINTS:
                    points.append(cloud[own])
                    boxes.append(box)
                    index.append((number, types.index(name), total, total + len(own)))
                    total += len(own)
    folder.mkdir()
    np.save(folder / "points.npy", np.concatenate(points))
    np.save(folder / "boxes.npy", np.reshape(boxes, (-1, 7)))
    np.save(folder / "index.npy", np.array(index, int).reshape(-1, 4))
