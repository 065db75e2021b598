"""Loads annotated clips as examples, for training and for evaluation."""

import abc
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.console import log
from tftrain.data import transforms
from tftrain.data.array_cache import data_set_folder
from tftrain.data.cache import digest
from tftrain.data.settings import plain_settings
from tftrain.data.videos.augment import augment_clip, largest_size
from tftrain.data.videos.frame_cache import FrameCache
from tftrain.data.videos.frames import frame_at
from tftrain.geometry import area_of
from tftrain.task import Example, Split
from tftrain.tasks.action.clips import AnnotatedClip

_MIN_VISIBLE = 0.25  # The share of a box that a training crop must keep.
_MIN_KEPT_SHARE = 0.5  # `check` warns if fewer of a split's boxes reach the model.


class _BoxCounts(NamedTuple):
    """What has become of the people of one example."""

    annotated: int
    kept: int  # With some area in the frames that the model gets.
    unlabelled: int  # Of those that are kept.


class _ActionSplit(Split):
    """Clips with their people. An example has these arrays:

    - "clip": uint8 [frames, height, width, 3].
    - "boxes": float32 [data.max_boxes, 4], as x1, y1, x2, y2 from 0 to 1.
    - "labels": int8 [data.max_boxes, classes], multi-hot.
    - "real": float32 [data.max_boxes], the box mask, which is 1 for a person and 0 for padding.
    """

    def __init__(
        self,
        source: Path,
        class_count: int,
        data: ConfigDict,
        frame_size: Sequence[int],
        description: str,
    ) -> None:
        self._source = source
        self._description = description
        self._inspected: dict[int, _BoxCounts] = {}
        self._class_count = class_count
        self._data = plain_settings(data)
        self._frames = FrameCache(
            data_set_folder(data, source.parent),
            transforms.sides(frame_size),
            data.cache_gb,
            other_sizes=[transforms.sides(largest_size(data)), transforms.sides(data.crop)],
            interpolation=data.interpolation,
        )

    @abc.abstractmethod
    def clip_of(self, index: int) -> AnnotatedClip:
        """Returns the annotated clip that an example comes from."""

    @override
    def name(self, index: int) -> str:
        key = self.clip_of(index).key
        return f"{key.video} at {key.time:g}"

    @override
    def identity(self, index: int) -> str:
        clip = self.clip_of(index)
        return f"{self.name(index)} {digest((clip.boxes.tolist(), clip.labels))}"

    @override
    def describe(self) -> str:
        details = f" ({self._description})" if self._description else ""
        return f"people's actions in {self._source}{details}"

    @override
    def file_of(self, index: int) -> Path:
        return self.clip_of(index).video

    @override
    def inspect(self, index: int) -> Sequence[str]:
        example = self.load(index, np.random.default_rng(index))
        is_kept = (example["real"] > 0) & (area_of(example["boxes"]) > 0)
        is_unlabelled = is_kept & ~example["labels"].any(axis=1)
        counts = _BoxCounts(self._people_in(index), int(is_kept.sum()), int(is_unlabelled.sum()))
        self._inspected[index] = counts
        return ()

    @override
    def _summary_for_check(self) -> Sequence[str]:
        if not self._inspected:
            return ()
        annotated, kept, unlabelled = map(sum, zip(*self._inspected.values(), strict=True))
        if kept < annotated * _MIN_KEPT_SHARE:
            log.warning(
                f"Only {kept:,} of the {annotated:,} boxes in {self._source} reach the model. "
                "Check that they lie in the frame, and data.crop, data.resize and data.max_boxes."
            )
        line = f"{kept:,} of {annotated:,} boxes reach the model"
        if kept < annotated:
            line += "; the others have no area in the crop, or are past data.max_boxes"
        if unlabelled:
            line += f"; {unlabelled:,} have no class"
        return [line]

    @abc.abstractmethod
    def _people_in(self, index: int) -> int:
        """Counts the boxes that an example starts with."""

    def _read_frames(self, clip: AnnotatedClip, stride: int) -> list[np.ndarray]:
        """A clip that runs past an end of its video repeats that end's frame."""
        if clip.second is None:
            first = clip.first_frame
        else:
            key_frame = frame_at(clip.video, clip.second, self._data.frame_rate)
            first = key_frame - self._data.frames // 2 * stride
        numbers = first + stride * np.arange(self._data.frames)
        last_of_video = self._frames.count(clip.video) - 1
        return self._frames.read(clip.video, numbers.clip(0, last_of_video).tolist())

    def _example(
        self, pixels: np.ndarray, boxes: np.ndarray, labels: Sequence[Sequence[int]]
    ) -> Example:
        """Pads the people with zeros to `data.max_boxes`."""
        padding = (0, self._data.max_boxes - len(boxes))
        return {
            "clip": pixels,
            "boxes": np.pad(boxes, [padding, (0, 0)]).astype(np.float32),
            "labels": np.pad(as_multi_hot(labels, self._class_count), [padding, (0, 0)]),
            "real": np.pad(np.ones(len(boxes), np.float32), padding),
        }


class TrainingActions(_ActionSplit):
    """One example a clip, randomly scaled, cropped and flipped, with the boxes following."""

    def __init__(
        self,
        clips: list[AnnotatedClip],
        source: Path,
        class_count: int,
        data: ConfigDict,
        *,
        description: str = "",
    ) -> None:
        super().__init__(source, class_count, data, largest_size(data), description)
        self._clips = clips

    @override
    def __len__(self) -> int:
        return len(self._clips)

    @override
    def clip_of(self, index: int) -> AnnotatedClip:
        return self._clips[index]

    @override
    def classes_of(self, index: int) -> Sequence[int]:
        return list(itertools.chain.from_iterable(self._clips[index].labels))

    @override
    def load(self, index: int, rng: np.random.Generator) -> Example:
        data = self._data
        clip = self._clips[index]
        stride = data.stride[rng.integers(len(data.stride))]
        frames = self._read_frames(clip, stride)
        pixels, window, window_size = augment_clip(frames, data.crop, data, rng)

        whole_boxes = window.move_boxes(clip.boxes, frames[0].shape, window_size)
        boxes = whole_boxes.clip(0, 1)
        visible = np.flatnonzero(area_of(boxes) > _MIN_VISIBLE * area_of(whole_boxes))
        kept = np.sort(rng.permutation(visible)[: data.max_boxes])
        return self._example(pixels, boxes[kept], [clip.labels[person] for person in kept])

    @override
    def _people_in(self, index: int) -> int:
        return len(self._clips[index].boxes)


class _Group(NamedTuple):
    """As many of a clip's people as one example holds."""

    clip: AnnotatedClip
    people: slice


class EvaluationActions(_ActionSplit):
    """Takes the whole frame, so that nobody is cropped away. A crowd makes several examples.

    Attributes:
        truth: The clips to score against, if the examples have a detector's boxes.
    """

    def __init__(
        self,
        clips: list[AnnotatedClip],
        source: Path,
        class_count: int,
        data: ConfigDict,
        truth: list[AnnotatedClip] | None = None,
        *,
        description: str = "",
    ) -> None:
        super().__init__(source, class_count, data, data.crop, description)
        self.truth = truth
        self._groups = []
        for clip in clips:
            for first in range(0, len(clip.boxes), data.max_boxes):
                self._groups.append(_Group(clip, slice(first, first + data.max_boxes)))

    @override
    def __len__(self) -> int:
        return len(self._groups)

    @override
    def clip_of(self, index: int) -> AnnotatedClip:
        return self._groups[index].clip

    @override
    def classes_of(self, index: int) -> Sequence[int]:
        clip, people = self._groups[index]
        return list(itertools.chain.from_iterable(clip.labels[people]))

    @override
    def load(self, index: int, rng: np.random.Generator) -> Example:
        clip, people = self._groups[index]
        pixels = np.stack(self._read_frames(clip, self._data.stride[0]))
        return self._example(pixels, clip.boxes[people], clip.labels[people])

    @override
    def _people_in(self, index: int) -> int:
        clip, people = self._groups[index]
        return len(clip.boxes[people])


def as_multi_hot(labels: Sequence[Sequence[int]], class_count: int) -> np.ndarray:
    """Returns int8 [people, classes], with a 1 for each class of each person."""
    multi_hot = np.zeros((len(labels), class_count), np.int8)
    for person, classes in enumerate(labels):
        multi_hot[person, list(classes)] = 1
    return multi_hot
