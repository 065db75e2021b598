"""Labelled videos as a split of clips."""

import copy
import itertools
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.data import transforms
from tftrain.data.array_cache import data_set_folder
from tftrain.data.labels.listing import Listing
from tftrain.data.labels.splits import LabelledSplit
from tftrain.data.packed import MediaFile
from tftrain.data.rand_augment import rand_augment
from tftrain.data.training_pixels import TrainingPixels
from tftrain.data.videos.augment import augment_clip, centre_of_clip, largest_size
from tftrain.data.videos.frame_cache import FrameCache
from tftrain.data.videos.frames import is_folder
from tftrain.data.videos.geometry import is_square
from tftrain.data.videos.index import index_of
from tftrain.errors import abbreviate
from tftrain.task import Example


def frame_numbers(total: int, frames: int, stride: int, position: float) -> list[int]:
    """Returns the frames of a clip at `position`, from 0 to 1, in a video of `total` frames.

    A video that is too short for the clip loops.
    """
    room = max(total - _span(frames, stride), 0)
    start = transforms.offset(position, room)
    return [(start + number * stride) % total for number in range(frames)]


def _span(frames: int, stride: int) -> int:
    """Returns how many frames of a video lie from a clip's first frame to its last."""
    return (frames - 1) * stride + 1


def _evaluation_size(data: ConfigDict) -> Sequence[int]:
    size: Sequence[int] = data.resize or data.crop
    return size


def _traits_of(path: MediaFile) -> list[str]:
    """Returns what was decided about a video file, where another reader might decide otherwise."""
    if is_folder(path):
        return []
    index = index_of(path)
    traits = []
    if index.other_streams:
        traits.append("several video streams, of which the first is read")
    if not is_square(index.pixel_aspect):
        traits.append("pixels that are not square, read as a player shows them")
    return traits


class _Clips(LabelledSplit):
    """Reads the videos of a listing at one size: a short side, or a height and a width."""

    def __init__(
        self, listing: Listing, classes: Sequence[str], data: ConfigDict, size: Sequence[int]
    ) -> None:
        super().__init__(listing, listing.labels(classes))
        self.data = data
        folder = data_set_folder(data, listing.folder)
        both_sizes = (largest_size(data), _evaluation_size(data))
        self._videos = FrameCache(folder, size, data.cache_gb, both_sizes, data.interpolation)
        self._frame_counts: dict[int, int] = {}  # Of the clips that were inspected.
        self._traits: dict[str, set[str]] = {}  # The clips that have each.

    @override
    def inspect(self, index: int) -> Sequence[str]:
        self._videos.values.start_counting()
        super().inspect(index)
        path = self.listing.file(index)
        total = self._videos.count(path)
        (last,) = self._videos.decode(path, [total - 1])  # A file that is cut off shows it here.
        for frame in (last, *self._videos.read(path, [total // 2])):
            self._videos.values.add_pixels(frame)
        self._frame_counts[index] = total
        for trait in _traits_of(path):
            self._traits.setdefault(trait, set()).add(self.name(index))
        span = _span(self.data.frames, min(self.data.stride))
        if total < span:
            return [f"too short: {path} has {total} frames and a clip spans {span}, so it loops"]
        return []

    @override
    def _summary_for_check(self) -> Sequence[str]:
        lines = list(super()._summary_for_check())
        if self._frame_counts:
            totals = self._frame_counts.values()
            lines.append(f"{min(totals):,} to {max(totals):,} frames a clip")
        for trait, names in sorted(self._traits.items()):
            lines.append(f"{len(names):,} with {trait}: {abbreviate(sorted(names), 3)}")
        return lines + self._videos.values.summary()


class TrainingClips(_Clips, TrainingPixels):
    """Gives "clip", uint8 [frames, height, width, 3]."""

    entry = "clip"

    def __init__(self, listing: Listing, classes: Sequence[str], data: ConfigDict) -> None:
        super().__init__(listing, classes, data, largest_size(data))
        self._frames = data.frames
        self._crop = transforms.sides(data.crop)

    def reshaped(self, frames: int, crop: tuple[int, int]) -> "TrainingClips":
        """Returns the same clips with fewer frames or pixels, for multigrid."""
        other = copy.copy(self)
        other._frames = frames
        other._crop = crop
        return other

    @override
    def pixels(self, index: int, rng: np.random.Generator | None) -> np.ndarray:
        data = self.data
        if rng is None:
            return centre_of_clip(self._read(index, data.stride[0], position=0.5), data)
        stride = self._random_stride(rng)
        frames = self._read(index, stride, position=rng.random())
        clip = augment_clip(frames, self._crop, data, rng).pixels
        if data.rand_augment:
            clip = rand_augment(clip, data.rand_augment, data.rand_magnitude, rng)
        return clip

    def _read(self, index: int, stride: int, position: float) -> list[np.ndarray]:
        path = self.listing.file(index)
        numbers = frame_numbers(self._videos.count(path), self._frames, stride, position)
        return self._videos.read(path, numbers)

    def _random_stride(self, rng: np.random.Generator) -> int:
        strides = self.data.stride
        shortest = strides[rng.integers(len(strides))]
        # With fewer frames, a longer stride can still span what the full clip does.
        longest = shortest * self.data.frames // self._frames
        return int(rng.integers(shortest, longest, endpoint=True))


class EvaluationClips(_Clips):
    """Gives "views", uint8 [crops * clips, frames, height, width, 3], and "label"."""

    def __init__(self, listing: Listing, classes: Sequence[str], config: ConfigDict) -> None:
        data = config.data
        super().__init__(listing, classes, data, _evaluation_size(data))
        self._strides = config.eval.stride or data.stride[:1]
        self._crops = config.eval.crops
        clips = config.eval.clips
        self._positions = np.linspace(0, 1, clips).tolist() if clips > 1 else [0.5]

    @override
    def load(self, index: int, rng: np.random.Generator) -> Example:
        data = self.data
        path = self.listing.file(index)
        total = self._videos.count(path)
        numbers = []
        for position, stride in zip(self._positions, itertools.cycle(self._strides)):
            numbers += frame_numbers(total, data.frames, stride, position)
        frames = self._videos.read(path, numbers)  # One pass over the file for all views.
        crops = []
        for window in transforms.evaluation_windows(self._crops, frames[0].shape):
            crops += [window.cut(frame, data.crop) for frame in frames]
        views = np.array(crops).reshape(-1, data.frames, *crops[0].shape)
        return {"views": views, "label": self.labels[index]}
