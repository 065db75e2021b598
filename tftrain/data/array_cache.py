"""Keeps what is slow to make from a file on disk, so that it is made once and not once an epoch."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import filelock
import numpy as np

from tftrain.data.cache import cache_root, digest
from tftrain.errors import UnreadableError

_NPY_HEADER_BYTES = 128
# Eviction frees a tenth of the budget at once, so that the folder is not listed for every entry.
_FILL_AFTER_EVICTION = 0.9


def _file_modified(path: Path) -> int:
    return path.stat().st_mtime_ns


class ArrayCache:
    """One array for each file of a data set. Processes share the cache, and a kill leaves it whole.

    An entry is one memory-mapped file, DATASET-SOURCE-VERSION.npy, which appears by renaming.
    When the cache is full it takes no more: with examples in random order, evicting one for
    another would gain nothing. Files of other data sets make room, oldest first.

    Args:
        data_folder: Tells this data set's entries from those of others.
        gigabytes: The budget of the whole cache. 0 turns it off.
        make: Returns a file's array, or None to decline the file.
        settings: All that the result of `make` depends on, besides the file.
        modified: Returns when a file last changed.
    """

    def __init__(
        self,
        data_folder: Path,
        gigabytes: float,
        make: Callable[[Path], np.ndarray | None],
        settings: object,
        *,
        modified: Callable[[Path], int] = _file_modified,
    ) -> None:
        self._budget = int(gigabytes * 1e9)
        self._make = make
        self._settings = settings
        self._modified = modified
        self._root = cache_root() / "frames-1"
        self._data_set = digest(data_folder)
        self._uncached: set[Path] = set()
        self._is_full = False
        self._has_counted = False

    def get(self, path: Path) -> np.ndarray | None:
        """Returns the file's array, or None if the caller must read the file itself."""
        if not self._budget or path in self._uncached:
            return None
        try:
            array = self._load_or_make(path)
        except (OSError, UnreadableError, ValueError):
            array = None  # Reading without the cache then succeeds or fails as it always would.
        if array is None:
            self._uncached.add(path)
        return array

    def _load_or_make(self, path: Path) -> np.ndarray | None:
        source = digest((path, self._settings))
        version = digest((path.stat().st_size, self._modified(path)))
        entry = self._root / f"{self._data_set}-{source}-{version}.npy"
        with contextlib.suppress(FileNotFoundError, ValueError, EOFError):
            return np.load(entry, mmap_mode="r").view(np.ndarray)
        if self._is_full:
            return None
        array = self._make(path)
        if array is not None:
            self._add(array, entry)
        return array

    def _add(self, array: np.ndarray, entry: Path) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self._root / "lock"):
            used = self._make_room(array.nbytes + _NPY_HEADER_BYTES, entry)
            self._is_full = used > self._budget
            if self._is_full:
                return
            (self._root / "used").write_text(str(used))  # First, so a kill can only overcount.
            partial = self._root / "partial"
            with partial.open("wb") as file:
                np.save(file, array)
            partial.replace(entry)

    def _make_room(self, entry_bytes: int, entry: Path) -> int:
        """Returns the bytes in use once `entry` is added. The caller holds the lock."""
        if self._has_counted:
            used = int((self._root / "used").read_text()) + entry_bytes
            if used <= self._budget:
                return used
        self._has_counted = True
        statuses = {path: path.stat() for path in self._root.glob("*.npy")}
        used = sum(status.st_size for status in statuses.values()) + entry_bytes
        if used <= self._budget:
            return used
        evictable = [path for path in statuses if self._may_evict(path, entry)]
        for path in sorted(evictable, key=lambda path: statuses[path].st_mtime):
            if used <= self._budget * _FILL_AFTER_EVICTION:
                break
            path.unlink()
            used -= statuses[path].st_size
        return used

    def _may_evict(self, old_entry: Path, new_entry: Path) -> bool:
        """Whether it belongs to another data set, or is another version of the new entry."""
        without_version = new_entry.name.rpartition("-")[0]
        is_of_this_data_set = old_entry.name.startswith(self._data_set)
        return not is_of_this_data_set or old_entry.name.startswith(without_version)
