"""Resized frames of videos, from the cache if it has them. The pixels are the same either way."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tftrain.data.array_cache import ArrayCache
from tftrain.data.transforms import resize_to
from tftrain.data.videos import frames

_MAX_VIDEO_BYTES = 2**27  # A video that is larger when decoded and resized is never cached.


class FrameCache:
    """Reads clips at one size, which is a short side or a height and a width."""

    def __init__(self, data_folder: Path, size: Sequence[int], gigabytes: float) -> None:
        self._size = tuple(size)
        self._cache = ArrayCache(
            data_folder, gigabytes, self._decode_all, self._size, modified=frames.modified
        )

    def count(self, path: Path) -> int:
        """Returns the number of frames."""
        video = self._cache.get(path)
        if video is None:
            return frames.count_frames(path)
        return len(video)

    def read(self, path: Path, numbers: Sequence[int]) -> list[np.ndarray]:
        """Returns resized RGB frames by their number, from 0."""
        video = self._cache.get(path)
        if video is None:
            return self._decode(path, numbers)
        return [video[number] for number in numbers]

    def _decode(self, path: Path, numbers: Sequence[int]) -> list[np.ndarray]:
        return frames.read_frames(path, numbers, lambda frame: resize_to(frame, self._size))

    def _decode_all(self, path: Path) -> np.ndarray | None:
        count = frames.count_frames(path)
        (first_frame,) = self._decode(path, [0])
        if count * first_frame.nbytes > _MAX_VIDEO_BYTES:
            return None
        return np.stack(self._decode(path, range(count)))
