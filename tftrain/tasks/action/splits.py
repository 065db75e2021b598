"""Moments as a split of clips with boxes."""

import types
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from tftrain.data import transforms
from tftrain.data.cache import digest
from tftrain.data.videos import frames as video_frames
from tftrain.data.videos.frame_cache import FrameCache
from tftrain.geometry import area_of
from tftrain.task import Arrays, Example, Split
from tftrain.tasks.action.clips import AnnotatedClip

_LEAST_VISIBLE = 0.25  # The share of a box that a training crop must keep.


class _ActionClips(Split):
    """Gives "clip", uint8 [frames, height, width, 3], and with `data.max_boxes` rows: "boxes",
    "labels" with a 1 for each class, and "real", which is 0 for padding.
    """

    def __init__(
        self,
        moments: list[AnnotatedClip],
        source: Path,
        classes: int,
        data: ConfigDict,
        size: list[int],
    ) -> None:
        self.moments = moments
        self._source = source
        self._classes = classes
        self._data = types.SimpleNamespace(**data.to_dict())
        self._frames = FrameCache(source.parent, transforms.sides(size), data.cache_gb)

    def moment(self, index: int) -> AnnotatedClip:
        return self.moments[index]

    def name(self, index: int) -> str:
        video, time = self.moment(index).key
        return f"{video} at {time:g}"

    def identity(self, index: int) -> str:
        moment = self.moment(index)
        return f"{self.name(index)} {digest((moment.boxes.tolist(), moment.labels))}"

    def describe(self) -> str:
        return f"people's actions in {self._source}"

    def file_of(self, index: int) -> Path:
        return self.moment(index).video

    def _read(self, moment: AnnotatedClip, stride: int) -> list[np.ndarray]:
        """A clip that runs past an end of its video repeats that end's frame."""
        first, count = moment.first_frame, self._data.frames
        if moment.second is not None:
            key_frame = video_frames.frame_at(moment.video, moment.second, self._data.frame_rate)
            first = key_frame - count // 2 * stride
        numbers = (first + stride * np.arange(count)).clip(0, self._frames.count(moment.video) - 1)
        return self._frames.read(moment.video, numbers.tolist())

    def _padded(self, boxes: np.ndarray, labels: Sequence[Sequence[int]]) -> Arrays:
        room = self._data.max_boxes
        padded = np.pad(boxes, [(0, room - len(boxes)), (0, 0)]).astype(np.float32)
        real = (np.arange(room) < len(boxes)).astype(np.float32)
        marks = as_marks([*labels, *[()] * (room - len(boxes))], self._classes)
        return {"boxes": padded, "labels": marks, "real": real}


def as_marks(labels: Sequence[Sequence[int]], classes: int) -> np.ndarray:
    marks = np.zeros((len(labels), classes), np.int8)
    for row, own in zip(marks, labels, strict=True):
        row[list(own)] = 1
    return marks


class TrainingActions(_ActionClips):
    def __init__(
        self, moments: list[AnnotatedClip], source: Path, classes: int, data: ConfigDict
    ) -> None:
        largest = [round(side * data.scale_jitter) for side in data.resize or data.crop]
        super().__init__(moments, source, classes, data, largest)

    def __len__(self) -> int:
        return len(self.moments)

    def classes_of(self, index: int) -> Sequence[int]:
        return [number for own in self.moments[index].labels for number in own]

    def load(self, index: int, rng: np.random.Generator) -> Example:
        data, moment = self._data, self.moments[index]
        frames = self._read(moment, data.stride[rng.integers(len(data.stride))])
        wider = data.scale_jitter / rng.uniform(1, data.scale_jitter)
        size = [int(side * wider) for side in transforms.sides(data.crop)]
        window, crop = transforms.random_window(rng, data.flip), transforms.sides(data.crop)
        clip = np.stack([transforms.resize(window.cut(frame, size), *crop) for frame in frames])
        if data.color_jitter:
            clip = transforms.jitter_colour(clip, data.color_jitter, rng)
        moved = window.move_boxes(moment.boxes, frames[0].shape, size)
        boxes = moved.clip(0, 1)
        visible = np.flatnonzero(area_of(boxes) > _LEAST_VISIBLE * area_of(moved))
        kept = np.sort(rng.permutation(visible)[: data.max_boxes])
        return {"clip": clip} | self._padded(boxes[kept], [moment.labels[n] for n in kept])


class EvaluationActions(_ActionClips):
    """Takes the whole frame, so that nobody is cropped away. A crowd makes several examples.

    `truth` holds the annotated moments, if `moments` come from a detector.
    """

    def __init__(
        self,
        moments: list[AnnotatedClip],
        source: Path,
        classes: int,
        data: ConfigDict,
        truth: list[AnnotatedClip] | None = None,
    ) -> None:
        super().__init__(moments, source, classes, data, data.crop)
        self.truth = truth
        self.parts = [
            (number, slice(first, first + data.max_boxes))
            for number, moment in enumerate(moments)
            for first in range(0, len(moment.boxes), data.max_boxes)
        ]

    def __len__(self) -> int:
        return len(self.parts)

    def moment(self, index: int) -> AnnotatedClip:
        return self.moments[self.parts[index][0]]

    def classes_of(self, index: int) -> Sequence[int]:
        return [n for own in self.moment(index).labels[self.parts[index][1]] for n in own]

    def load(self, index: int, rng: np.random.Generator) -> Example:
        moment, people = self.moment(index), self.parts[index][1]
        clip = np.stack(self._read(moment, self._data.stride[0]))
        return {"clip": clip} | self._padded(moment.boxes[people], moment.labels[people])
