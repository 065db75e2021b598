"""Resized frames of videos, from the cache if it has them. The pixels are the same either way."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tftrain.data.array_cache import ArrayCache
from tftrain.data.transforms import resize_to
from tftrain.data.videos import frames as video_frames

_MAX_VIDEO_BYTES = 2**27


class FrameCache:
    def __init__(self, data_folder: Path, size: Sequence[int], gigabytes: float) -> None:
        self._size = tuple(size)
        self._cache = ArrayCache(data_folder, gigabytes, self._whole, self._size)

    def count(self, path: Path) -> int:
        video = self._cache.get(path)
        return video_frames.count_frames(path) if video is None else len(video)

    def read(self, path: Path, numbers: Sequence[int]) -> list[np.ndarray]:
        video = self._cache.get(path)
        return self._decode(path, numbers) if video is None else [video[n] for n in numbers]

    def _decode(self, path: Path, numbers: Sequence[int]) -> list[np.ndarray]:
        return video_frames.read_frames(path, numbers, lambda frame: resize_to(frame, self._size))

    def _whole(self, path: Path) -> np.ndarray | None:
        count = video_frames.count_frames(path)
        if count * self._decode(path, [0])[0].nbytes > _MAX_VIDEO_BYTES:
            return None
        return np.stack(self._decode(path, range(count)))
