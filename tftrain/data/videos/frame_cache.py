"""Resized frames of videos, from the cache if it has them. The pixels are the same either way."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from tftrain.data.array_cache import ArrayCache
from tftrain.data.images.value_range import ValueReport
from tftrain.data.packed import MediaFile
from tftrain.data.transforms import BILINEAR, resize_to
from tftrain.data.videos import frames

_MAX_VIDEO_BYTES = 2**27  # A video that is larger when decoded and resized is never cached.
_DECODING_VERSION = 2  # Raise it when a file's frames change, so that older entries are stale.


class FrameCache:
    """Reads clips at one size.

    Args:
        data_folder: The data set's folder, as `data_set_folder` gives it.
        size: A short side, or a height and a width.
        gigabytes: The data set's budget.
        other_sizes: Those of the run's other splits, whose entries must stay.
        interpolation: As `data.interpolation`.

    Attributes:
        values: Hears of the frames whose values do not fit their type.
    """

    def __init__(
        self,
        data_folder: Path,
        size: Sequence[int],
        gigabytes: float,
        other_sizes: Iterable[Sequence[int]] = (),
        interpolation: str = BILINEAR,
    ) -> None:
        self.values = ValueReport()
        self._size = tuple(size)
        self._interpolation = interpolation
        self._cache = ArrayCache(
            data_folder,
            gigabytes,
            self._decode_all,
            _settings(size, interpolation),
            modified=frames.modified,
            other_settings=[_settings(other, interpolation) for other in other_sizes],
        )

    def count(self, path: MediaFile) -> int:
        """Returns the number of frames."""
        video = self._cache.get(path)
        if video is None:
            return frames.count_frames(path)
        return len(video)

    def read(self, path: MediaFile, numbers: Sequence[int]) -> list[np.ndarray]:
        """Returns resized RGB frames by their number, from 0."""
        video = self._cache.get(path)
        if video is None:
            return self.decode(path, numbers)
        return [video[number] for number in numbers]

    def read_chosen(
        self, path: MediaFile, choose: Callable[[int], Sequence[int]]
    ) -> list[np.ndarray]:
        """Reads the frames that `choose` names, given their count. It opens the cache only once."""
        video = self._cache.get(path)
        if video is None:
            return self.decode(path, choose(frames.count_frames(path)))
        return [video[number] for number in choose(len(video))]

    def decode(self, path: MediaFile, numbers: Sequence[int]) -> list[np.ndarray]:
        """Returns what `read` does, but always from the clip itself."""
        return frames.read_frames(
            path,
            numbers,
            lambda frame: resize_to(frame, self._size, self._interpolation),
            # With both sides given, the shape of a pixel makes no difference to the result.
            square_pixels=len(self._size) == 1,
            on_misfit=self.values.add_misfit,
        )

    def _decode_all(self, path: MediaFile) -> np.ndarray | None:
        count = frames.count_frames(path)
        (first_frame,) = self.decode(path, [0])
        if count * first_frame.nbytes > _MAX_VIDEO_BYTES:
            return None
        return np.stack(self.decode(path, range(count)))


def _settings(size: Sequence[int], interpolation: str) -> object:
    return _DECODING_VERSION, tuple(size), interpolation
