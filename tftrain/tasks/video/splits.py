"""Labelled videos as a split of clips."""

import copy
import itertools
from collections.abc import Callable, Sequence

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
from tftrain.tasks.video.stretches import frames_of


def frame_numbers(total: int, frames: int, stride: int, position: float) -> list[int]:
    """Returns the frames of a clip at `position`, from 0 to 1, in a video of `total` frames.

    A video that is too short for the clip loops.
    """
    room = max(total - span(frames, stride), 0)
    start = transforms.offset(position, room)
    return [(start + number * stride) % total for number in range(frames)]


def span(frames: int, stride: int) -> int:
    """Returns how many frames of a video lie from a clip's first frame to its last."""
    return (frames - 1) * stride + 1


def evaluation_size(data: ConfigDict) -> Sequence[int]:
    """Returns the size to which evaluation resizes frames: a short side, or both sides."""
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
    """Reads the videos of a listing at one size: a short side, or a height and a width.

    Of an item with a stretch, it reads only that.
    """

    def __init__(
        self, listing: Listing, labels: np.ndarray, data: ConfigDict, size: Sequence[int]
    ) -> None:
        super().__init__(listing, labels)
        self.data = data
        folder = data_set_folder(data, listing.folder)
        both_sizes = (largest_size(data), evaluation_size(data))
        self._videos = FrameCache(folder, size, data.cache_gb, both_sizes, data.interpolation)
        self._frame_counts: dict[int, int] = {}  # Of the clips that were inspected.
        self._traits: dict[str, set[str]] = {}  # The clips that have each.

    @override
    def inspect(self, index: int) -> Sequence[str]:
        self._videos.values.start_counting()
        super().inspect(index)
        path = self.listing.file(index)
        own = self._own_frames(index)
        total = len(own)
        (last,) = self._videos.decode(path, own[-1:])  # A file that is cut off shows it here.
        for frame in (last, *self._videos.read(path, [own[total // 2]])):
            self._videos.values.add_pixels(frame)
        self._frame_counts[index] = total
        for trait in _traits_of(path):
            self._traits.setdefault(trait, set()).add(self.name(index))
        needed = span(self.data.frames, min(self.data.stride))
        if total < needed:
            item = self.listing.items[index]
            name = f"{path}{item.name.removeprefix(item.path)}"
            return [f"too short: {name} has {total} frames and a clip spans {needed}, so it loops"]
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

    def _own_frames(self, index: int) -> range:
        """Returns the numbers of an example's frames in its video."""
        path = self.listing.file(index)
        item = self.listing.items[index]
        if item.stretch:
            return frames_of(path, self.listing.source, item)
        return range(self._videos.count(path))

    def _read_chosen(self, index: int, choose: Callable[[int], list[int]]) -> list[np.ndarray]:
        """Reads those of an example's frames that `choose` names, given how many it has."""
        path = self.listing.file(index)
        if not self.listing.items[index].stretch:
            return self._videos.read_chosen(path, choose)
        own = self._own_frames(index)
        return self._videos.read(path, [own[number] for number in choose(len(own))])


class TrainingClips(_Clips, TrainingPixels):
    """Gives "clip", uint8 [frames, height, width, 3]."""

    entry = "clip"

    def __init__(self, listing: Listing, labels: np.ndarray, data: ConfigDict) -> None:
        super().__init__(listing, labels, data, largest_size(data))
        self._frames = data.frames
        self._crop = transforms.sides(data.crop)
        self._may_zoom = False

    def reshaped(
        self, frames: int, crop: tuple[int, int], *, may_zoom: bool = False
    ) -> "TrainingClips":
        """Returns the same clips with fewer frames or pixels, for multigrid."""
        other = copy.copy(self)
        other._frames = frames
        other._crop = crop
        other._may_zoom = may_zoom
        return other

    @override
    def pixels(self, index: int, rng: np.random.Generator | None) -> np.ndarray:
        data = self.data
        if rng is None:
            return centre_of_clip(self._read(index, data.stride[0], position=0.5), data)
        stride = self._random_stride(rng)
        frames = self._read(index, stride, position=rng.random())
        clip = augment_clip(frames, self._crop, data, rng, may_zoom=self._may_zoom).pixels
        if data.rand_augment:
            clip = rand_augment(clip, data.rand_augment, data.rand_magnitude, rng)
        return clip

    def _read(self, index: int, stride: int, position: float) -> list[np.ndarray]:
        return self._read_chosen(
            index, lambda total: frame_numbers(total, self._frames, stride, position)
        )

    def _random_stride(self, rng: np.random.Generator) -> int:
        strides = self.data.stride
        shortest = strides[rng.integers(len(strides))]
        # With fewer frames, a longer stride can still span what the full clip does.
        longest = shortest * self.data.frames // self._frames
        return int(rng.integers(shortest, longest, endpoint=True))


class EvaluationClips(_Clips):
    """Gives "views", uint8 [crops * clips, frames, height, width, 3], and "label"."""

    def __init__(self, listing: Listing, labels: np.ndarray, config: ConfigDict) -> None:
        super().__init__(listing, labels, config.data, evaluation_size(config.data))
        self._crops = config.eval.crops
        self._clips = evaluation_clips(config)

    @override
    def load(self, index: int, rng: np.random.Generator) -> Example:
        # One pass for all views.
        frames = self._read_chosen(index, lambda total: [*itertools.chain(*self._numbers(total))])
        return {"views": as_views(frames, self._crops, self.data), "label": self.labels[index]}

    def frames_spanned(self, index: int) -> tuple[int, int]:
        """Returns how many of an example's frames lie within a view, and how many it has."""
        total = len(self._own_frames(index))
        spanned = set().union(*(range(min(clip), max(clip) + 1) for clip in self._numbers(total)))
        return len(spanned), total

    def _numbers(self, total: int) -> list[list[int]]:
        frames = self.data.frames
        return [frame_numbers(total, frames, stride, position) for position, stride in self._clips]


def evaluation_clips(config: ConfigDict) -> list[tuple[float, int]]:
    """Returns the position and the stride of each clip that evaluation takes of a video."""
    strides = config.eval.stride or config.data.stride[:1]
    count = config.eval.clips
    positions = np.linspace(0, 1, count).tolist() if count > 1 else [0.5]
    return list(zip(positions, itertools.cycle(strides)))


def as_views(frames: Sequence[np.ndarray], crops: int, data: ConfigDict) -> np.ndarray:
    """Cuts the resized frames of some clips to [crops * clips, data.frames, height, width, 3]."""
    cuts = []
    for window in transforms.evaluation_windows(crops, frames[0].shape):
        cuts += [window.cut(frame, data.crop) for frame in frames]
    return np.array(cuts).reshape(-1, data.frames, *cuts[0].shape)
