"""Keeps what is slow to make from a file on disk, so that it is made once and not once an epoch."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import filelock
import numpy as np

from tftrain.data.cache import cache_root, digest, modified
from tftrain.errors import UnreadableError


class ArrayCache:
    """Processes share it, and a kill leaves it whole.

    An entry is one memory-mapped .npy file, which appears by renaming. When the cache is full it
    takes no more: with examples in random order, evicting one for another would gain nothing.
    Files of other data sets make room, oldest first.
    """

    def __init__(
        self,
        data_folder: Path,
        gigabytes: float,
        make: Callable[[Path], np.ndarray | None],
        settings: object,
    ) -> None:
        """`make` may decline a file with None. `settings` are all else that its result follows."""
        self._budget = int(gigabytes * 1e9)
        self._make = make
        self._settings = settings
        self._root = cache_root() / "frames-1"
        self._prefix = digest(data_folder)
        self._refused: set[Path] = set()
        self._is_full = False
        self._counted = False

    def get(self, path: Path) -> np.ndarray | None:
        """None means that the caller must read the file itself."""
        if not self._budget or path in self._refused:
            return None
        try:
            version = digest((path.stat().st_size, modified(path)))
            entry = self._root / f"{self._prefix}-{digest((path, self._settings))}-{version}.npy"
            with contextlib.suppress(FileNotFoundError, ValueError, EOFError):
                return np.load(entry, mmap_mode="r").view(np.ndarray)
            if not self._is_full and (array := self._make(path)) is not None:
                self._add(array, entry)
                return array
        except (OSError, UnreadableError, ValueError):
            pass  # Reading without the cache then succeeds or fails as it always would.
        self._refused.add(path)
        return None

    def _add(self, array: np.ndarray, entry: Path) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self._root / "lock"):
            used = self._make_room(array.nbytes + 128, entry)
            self._is_full = used > self._budget
            if not self._is_full:
                (self._root / "used").write_text(str(used))  # First, so a kill can only overcount.
                with (self._root / "partial").open("wb") as file:
                    np.save(file, array)
                (self._root / "partial").replace(entry)

    def _make_room(self, wanted: int, entry: Path) -> int:
        """Returns the bytes in use once `entry` is added. The caller holds the lock."""
        if self._counted:
            used = int((self._root / "used").read_text()) + wanted
            if used <= self._budget:
                return used
        self._counted = True
        sizes = {path: path.stat() for path in self._root.glob("*.npy")}
        used = sum(status.st_size for status in sizes.values()) + wanted
        source = entry.name.rpartition("-")[0]
        spare = [
            p for p in sizes if not p.name.startswith(self._prefix) or p.name.startswith(source)
        ]
        # A tenth at once, so that the folder is not listed again for every entry.
        target = self._budget * 0.9 if used > self._budget else used
        for path in sorted(spare, key=lambda path: sizes[path].st_mtime):
            if used <= target:
                break
            path.unlink()
            used -= sizes[path].st_size
        return used
