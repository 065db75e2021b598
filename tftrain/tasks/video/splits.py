"""Labelled videos as a split of clips."""

import copy
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from tftrain.data import transforms
from tftrain.data.labels.listing import LabelledSplit, Listing
from tftrain.data.videos.augment import augment_clip, largest_size
from tftrain.data.videos.frame_cache import FrameCache
from tftrain.task import Example


def frame_numbers(total: int, frames: int, stride: int, place: float) -> list[int]:
    """The frames of a clip at `place`, from 0 to 1, in a video. One that is too short loops."""
    start = transforms.offset(place, max(total - (frames - 1) * stride - 1, 0))
    return [(start + number * stride) % total for number in range(frames)]


class _Clips(LabelledSplit):
    _data: ConfigDict
    _videos: FrameCache

    def inspect(self, index: int) -> Sequence[str]:
        super().inspect(index)
        path, span = self.path(index), (self._data.frames - 1) * min(self._data.stride) + 1
        total = self._videos.count(path)
        self._videos.read(path, [total - 1])  # A file that is cut off shows it at its end.
        remark = f"too short: {path} has {total} frames and a clip spans {span}, so it loops"
        return [remark] if total < span else []


class TrainingClips(_Clips):
    """Gives "clip", uint8 [frames, height, width, 3], and "label"."""

    def __init__(self, listing: Listing, classes: Sequence[str], data: ConfigDict) -> None:
        super().__init__(listing, listing.labels(classes))
        self._data = data
        self._frames, self._crop = data.frames, transforms.sides(data.crop)
        self._videos = FrameCache(listing.folder, largest_size(data), data.cache_gb)

    def reshaped(self, frames: int, crop: tuple[int, int]) -> "TrainingClips":
        """The same clips with fewer frames or pixels, for multigrid."""
        other = copy.copy(self)
        other._frames, other._crop = frames, crop
        return other

    def load(self, index: int, rng: np.random.Generator) -> Example:
        data, path = self._data, self.path(index)
        stride = data.stride[rng.integers(len(data.stride))]
        # With fewer frames, a longer stride can still span what the full clip does.
        stride = int(rng.integers(stride, stride * data.frames // self._frames, endpoint=True))
        numbers = frame_numbers(self._videos.count(path), self._frames, stride, rng.random())
        clip = augment_clip(self._videos.read(path, numbers), self._crop, data, rng).pixels
        return {"clip": clip, "label": self.labels[index]}


class EvaluationClips(_Clips):
    """Gives "views", uint8 [clips * crops, frames, height, width, 3], and "label"."""

    def __init__(self, listing: Listing, classes: Sequence[str], config: ConfigDict) -> None:
        super().__init__(listing, listing.labels(classes))
        self._data, self._eval = config.data, config.eval
        self._videos = FrameCache(
            listing.folder, self._data.resize or self._data.crop, self._data.cache_gb
        )

    def load(self, index: int, rng: np.random.Generator) -> Example:
        data, path, count = self._data, self.path(index), self._eval.clips
        strides = self._eval.stride or data.stride[:1]
        total = self._videos.count(path)
        numbers = []
        for clip, place in enumerate(np.linspace(0, 1, count) if count > 1 else [0.5]):
            numbers += frame_numbers(total, data.frames, strides[clip % len(strides)], place)
        frames = self._videos.read(path, numbers)  # One pass over the file for all views.
        windows = transforms.evaluation_windows(self._eval.crops, frames[0].shape)
        views = np.array([[window.cut(frame, data.crop) for frame in frames] for window in windows])
        return {
            "views": views.reshape(-1, data.frames, *views.shape[2:]),
            "label": self.labels[index],
        }
