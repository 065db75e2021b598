"""From a scan and its objects to a training example, in any layout."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from tftrain.data.settings import plain_settings
from tftrain.geometry import BOX_COLUMNS
from tftrain.task import Arrays
from tftrain.tasks.lidar.augment import Margins, Scene, augment
from tftrain.tasks.lidar.paste import LabelledScan, ObjectDatabase


class LabelledBoxes(NamedTuple):
    """The objects of a frame."""

    boxes: np.ndarray  # [m, 7]
    labels: np.ndarray  # [m], with -1 for a type that is not in data.types.


def labelled_boxes(names: np.ndarray, boxes: np.ndarray, types: Sequence[str]) -> LabelledBoxes:
    """Gives each box the number of its class among `types`."""
    label_of = {name: label for label, name in enumerate(types)}
    return LabelledBoxes(boxes, np.array([label_of.get(name, -1) for name in names], int))


class SceneMaker:
    """Pastes and augments as the `data` keys say.

    Args:
        frames: All that training has.
        types: The classes to detect.
        data: The config's section.
    """

    def __init__(
        self, frames: Sequence[LabelledScan], types: Sequence[str], data: ConfigDict
    ) -> None:
        self._data = plain_settings(data)
        # The stored config of a user's subclass of the task may lack the keys that `get` reads.
        self._margins = Margins(data.get("object_margin", 0.0), data.get("clearance", (0.0,) * 3))
        self._pastes_more = data.get("paste_mode") == "add"
        # One number stands for every class, and none for no pasting.
        self._wanted = np.resize(data.paste or 0, len(types)).tolist()
        self._database = None
        if any(self._wanted):
            self._database = ObjectDatabase(frames, types, self._margins)
        target_counts = [np.isin(frame.named_boxes()[0], types).sum() for frame in frames]
        self._max_targets = max(max(target_counts, default=0) + sum(self._wanted), 1)

    def paste(
        self, scene: Scene, index: int, plane: np.ndarray | None, rng: np.random.Generator
    ) -> Scene:
        """Adds objects of other frames to the scene of this one, on its road if that is known."""
        if not self._database:
            return scene
        counts = self._wanted
        if not self._pastes_more:
            present = np.bincount(scene.labels[scene.labels >= 0], minlength=len(counts))
            counts = np.maximum(counts - present, 0).tolist()
        return self._database.paste(scene, index, plane, counts, rng)

    def augment(self, scene: Scene, rng: np.random.Generator) -> Scene:
        """Mirrors, moves, rotates and scales."""
        return augment(scene, self._data, self._margins, rng)

    def targets(self, scene: Scene) -> Arrays:
        """Returns "boxes" [m, 7] and "labels" [m], where unused rows have the label -1.

        m is the most targets that any frame can have after pasting.
        """
        rows = np.flatnonzero(scene.labels >= 0)
        boxes = np.zeros((self._max_targets, BOX_COLUMNS), np.float32)
        boxes[: len(rows)] = scene.boxes[rows]
        labels = np.full(self._max_targets, -1, np.int32)
        labels[: len(rows)] = scene.labels[rows]
        return {"boxes": boxes, "labels": labels}
