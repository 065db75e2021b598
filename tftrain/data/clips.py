"""Labelled videos as a split of fixed-size clips."""

from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from tftrain.data import video_file
from tftrain.data.folders import Listing, normal_name
from tftrain.data.transforms import View
from tftrain.task import Example, Split

VIDEO_SUFFIXES = frozenset(
    ("3gp", "avi", "flv", "m4v", "mkv", "mov", "mp4", "mpeg", "mpg", "ogv", "ts", "webm", "wmv")
)


def frame_numbers(total: int, frames: int, stride: int, place: float) -> list[int]:
    """The frames of a clip at `place`, from 0 to 1, in a video. One that is too short loops."""
    room = max(total - (frames - 1) * stride - 1, 0)
    start = min(int(place * (room + 1)), room)
    return [(start + number * stride) % total for number in range(frames)]


class ClipSplit(Split):
    """Gives "clip", uint8 [frames, crop, crop, 3], and "label"."""

    def __init__(
        self, listing: Listing, classes: Sequence[str], data: ConfigDict, training: bool
    ) -> None:
        self._listing = listing
        self._labels = listing.labels(classes)
        self._data = data
        self._training = training

    def __len__(self) -> int:
        return len(self._labels)

    def name(self, index: int) -> str:
        return self._listing.items[index].path

    def identity(self, index: int) -> str:
        return f"{normal_name(self.name(index))} {self._labels[index]}"

    def load(self, index: int, rng: np.random.Generator) -> Example:
        data, path = self._data, self._listing.folder / self.name(index)
        stride, place, view = data.stride[0], 0.5, View(data.resize, data.crop)
        if self._training:
            stride = int(rng.choice(data.stride))
            place, top, left, coin = rng.random(4)
            view = View(data.resize, data.crop, top, left, data.flip and coin < 0.5)
        numbers = frame_numbers(video_file.count_frames(path), data.frames, stride, place)
        clip = np.stack(video_file.read_frames(path, numbers, view))
        return {"clip": clip, "label": self._labels[index]}
