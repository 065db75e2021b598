"""Keeps decoded, resized videos on disk, so that each is decoded once and not once an epoch."""

import contextlib
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import filelock
import numpy as np

from tftrain.data import video_frames
from tftrain.data.cache import cache_root
from tftrain.data.transforms import resize_to
from tftrain.errors import UnreadableError

_MAX_VIDEO_BYTES = 2**27


class FrameCache:
    """Gives the same pixels as no cache. Processes share it, and a kill leaves it whole.

    A video is one memory-mapped .npy file, which appears by renaming. When the cache is full it
    takes no more: with examples in random order, evicting one for another would gain nothing.
    Files of other data sets make room, oldest first.
    """

    def __init__(self, data_folder: Path, size: Sequence[int], gigabytes: float) -> None:
        self._size = tuple(size)
        self._budget = int(gigabytes * 1e9)
        self._root = cache_root() / "frames-1"
        self._prefix = _digest(data_folder)
        self._refused: set[Path] = set()
        self._is_full = False
        self._counted = False

    def count(self, path: Path) -> int:
        video = self._video(path)
        return video_frames.count_frames(path) if video is None else len(video)

    def read(self, path: Path, numbers: Sequence[int]) -> list[np.ndarray]:
        video = self._video(path)
        return self._decode(path, numbers) if video is None else [video[n] for n in numbers]

    def _decode(self, path: Path, numbers: Sequence[int]) -> list[np.ndarray]:
        return video_frames.read_frames(path, numbers, lambda frame: resize_to(frame, self._size))

    def _video(self, path: Path) -> np.ndarray | None:
        if not self._budget or path in self._refused:
            return None
        try:
            version = _digest((path.stat().st_size, video_frames.modified(path)))
            entry = self._root / f"{self._prefix}-{_digest((path, self._size))}-{version}.npy"
            with contextlib.suppress(FileNotFoundError, ValueError, EOFError):
                return np.load(entry, mmap_mode="r").view(np.ndarray)
            if not self._is_full and (video := self._add(path, entry)) is not None:
                return video
        except (OSError, UnreadableError, ValueError):
            pass  # Reading without the cache then succeeds or fails as it always would.
        self._refused.add(path)
        return None

    def _add(self, path: Path, entry: Path) -> np.ndarray | None:
        count = video_frames.count_frames(path)
        if count * self._decode(path, [0])[0].nbytes > _MAX_VIDEO_BYTES:
            return None
        video = np.stack(self._decode(path, range(count)))
        self._root.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self._root / "lock"):
            used = self._make_room(video.nbytes + 128, entry)
            self._is_full = used > self._budget
            if not self._is_full:
                (self._root / "used").write_text(str(used))  # First, so a kill can only overcount.
                with (self._root / "partial").open("wb") as file:
                    np.save(file, video)
                (self._root / "partial").replace(entry)
        return video

    def _make_room(self, wanted: int, entry: Path) -> int:
        """Returns the bytes in use once `entry` is added. The caller holds the lock."""
        if self._counted:
            used = int((self._root / "used").read_text()) + wanted
            if used <= self._budget:
                return used
        self._counted = True
        sizes = {path: path.stat() for path in self._root.glob("*.npy")}
        used = sum(status.st_size for status in sizes.values()) + wanted
        video = entry.name.rpartition("-")[0]
        spare = [
            p for p in sizes if not p.name.startswith(self._prefix) or p.name.startswith(video)
        ]
        # A tenth at once, so that the folder is not listed again for every video.
        target = self._budget * 0.9 if used > self._budget else used
        for path in sorted(spare, key=lambda path: sizes[path].st_mtime):
            if used <= target:
                break
            path.unlink()
            used -= sizes[path].st_size
        return used


def _digest(value: object) -> str:
    return hashlib.sha256(os.fsencode(repr(value))).hexdigest()[:16]
