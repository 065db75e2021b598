"""KITTI frames as a split."""

import types
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from tftrain.data.cache import digest
from tftrain.geometry import resample
from tftrain.task import Example, Split
from tftrain.tasks.lidar.augment import Scene, augment
from tftrain.tasks.lidar.layouts import Frame
from tftrain.tasks.lidar.paste import ObjectDatabase


class LidarFrames(Split):
    """Gives "points", float32 [n, 4]. A frame's points are the same wherever it is listed."""

    def __init__(self, frames: list[Frame], source: Path, data: ConfigDict) -> None:
        self.frames = frames
        self.types = [name.lower() for name in data.types]
        self.data = types.SimpleNamespace(**data.to_dict())
        self._source = source

    def __len__(self) -> int:
        return len(self.frames)

    def load(self, index: int, rng: np.random.Generator) -> Example:
        return {"points": resample(self.frames[index].points(), self.data.points)}

    def name(self, index: int) -> str:
        return f"velodyne/{self.frames[index].scan.name}"

    def identity(self, index: int) -> str:
        return f"{self.name(index)} {digest([x.tolist() for x in self.labelled_boxes(index)])}"

    def describe(self) -> str:
        return f"KITTI frames of {self._source}"

    def file_of(self, index: int) -> Path:
        return self.frames[index].scan

    def classes_of(self, index: int) -> Sequence[int]:
        return [label for label in self.labelled_boxes(index)[1].tolist() if label >= 0]

    def labelled_boxes(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """As in a `Scene`."""
        objects = self.frames[index].objects
        if objects is None:
            return np.zeros((0, 7)), np.zeros(0, int)
        solid = objects.types != "dontcare"
        labels = [self.types.index(x) if x in self.types else -1 for x in objects.types[solid]]
        return objects.boxes[solid], np.array(labels, int)


class TrainingFrames(LidarFrames):
    """Also gives "boxes" [m, 7] and "labels" [m], padded with -1 to what any frame can need."""

    def __init__(self, frames: list[Frame], source: Path, data: ConfigDict) -> None:
        super().__init__(frames, source, data)
        self._wanted = np.resize(data.paste or 0, len(self.types)).tolist()
        self._database = ObjectDatabase(frames, self.types) if any(self._wanted) else None
        most = max((len(self.classes_of(index)) for index in range(len(self))), default=0)
        self._room = max(most + sum(self._wanted), 1)

    def load(self, index: int, rng: np.random.Generator) -> Example:
        frame = self.frames[index]
        scene = Scene(frame.points(), *self.labelled_boxes(index))
        if self._database:
            scene = self._database.paste(scene, index, frame.plane, self._wanted, rng)
        scene = augment(scene, self.data, rng)
        targets = np.flatnonzero(scene.labels >= 0)
        boxes, labels = np.zeros((self._room, 7), np.float32), np.full(self._room, -1, np.int32)
        boxes[: len(targets)], labels[: len(targets)] = scene.boxes[targets], scene.labels[targets]
        points = resample(scene.points, self.data.points, rng)
        return {"points": points, "boxes": boxes, "labels": labels}
