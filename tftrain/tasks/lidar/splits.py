"""KITTI frames as a split."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.data.cache import digest
from tftrain.data.point_clouds import resample
from tftrain.data.settings import plain_settings
from tftrain.geometry import BOX_COLUMNS
from tftrain.metrics.kitti import DONT_CARE
from tftrain.task import Example, Split
from tftrain.tasks.lidar.augment import Scene, augment
from tftrain.tasks.lidar.layouts import FrameListing
from tftrain.tasks.lidar.paste import ObjectDatabase


class LabelledBoxes(NamedTuple):
    """The objects of a frame."""

    boxes: np.ndarray  # [m, 7]
    labels: np.ndarray  # [m], with -1 for a type that is not in data.types.


class LidarFrames(Split):
    """Frames to detect objects in. An example has "points", float32 [data.points, 4].

    A frame's points are the same wherever it is listed.
    """

    def __init__(self, listing: FrameListing, data: ConfigDict) -> None:
        self.frames = listing.frames
        self.types = [name.lower() for name in data.types]
        self._source = listing.source
        self._data = plain_settings(data)

    def __len__(self) -> int:
        return len(self.frames)

    @override
    def load(self, index: int, rng: np.random.Generator) -> Example:
        return {"points": resample(self.frames[index].read_points(), self._data.points)}

    @override
    def name(self, index: int) -> str:
        return f"velodyne/{self.frames[index].scan.name}"

    @override
    def identity(self, index: int) -> str:
        boxes, labels = self.labelled_boxes(index)
        return f"{self.name(index)} {digest([boxes.tolist(), labels.tolist()])}"

    @override
    def describe(self) -> str:
        return f"KITTI frames of {self._source}"

    @override
    def file_of(self, index: int) -> Path:
        return self.frames[index].scan

    @override
    def classes_of(self, index: int) -> Sequence[int]:
        labels = self.labelled_boxes(index).labels
        return labels[labels >= 0].tolist()

    def labelled_boxes(self, index: int) -> LabelledBoxes:
        """Returns a frame's objects of all types but DontCare, which has no box."""
        objects = self.frames[index].objects
        if objects is None:
            return LabelledBoxes(np.zeros((0, BOX_COLUMNS)), np.zeros(0, int))
        has_box = objects.types != DONT_CARE
        label_of = {name: label for label, name in enumerate(self.types)}
        labels = [label_of.get(name, -1) for name in objects.types[has_box]]
        return LabelledBoxes(objects.boxes[has_box], np.array(labels, int))


class TrainingFrames(LidarFrames):
    """Augmented frames. An example also has "boxes" [m, 7] and "labels" [m].

    m is the most targets that any frame can have after pasting. Unused rows have the label -1.
    """

    def __init__(self, listing: FrameListing, data: ConfigDict) -> None:
        super().__init__(listing, data)
        # One number stands for every class, and none for no pasting.
        self._wanted = np.resize(data.paste or 0, len(self.types)).tolist()
        self._database = ObjectDatabase(self.frames, self.types) if any(self._wanted) else None
        target_counts = [len(self.classes_of(index)) for index in range(len(self))]
        self._max_targets = max(max(target_counts, default=0) + sum(self._wanted), 1)

    @override
    def load(self, index: int, rng: np.random.Generator) -> Example:
        frame = self.frames[index]
        scene = Scene(frame.read_points(), *self.labelled_boxes(index))
        if self._database:
            scene = self._database.paste(scene, index, frame.plane, self._wanted, rng)
        scene = augment(scene, self._data, rng)

        targets = np.flatnonzero(scene.labels >= 0)
        boxes = np.zeros((self._max_targets, BOX_COLUMNS), np.float32)
        boxes[: len(targets)] = scene.boxes[targets]
        labels = np.full(self._max_targets, -1, np.int32)
        labels[: len(targets)] = scene.labels[targets]
        points = resample(scene.points, self._data.points, rng)
        return {"points": points, "boxes": boxes, "labels": labels}
