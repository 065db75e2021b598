"""Keeps what is slow to make from a file on disk, so that it is made once and not once an epoch."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Generic, TypeVar

import filelock
import numpy as np
from ml_collections import ConfigDict

from tftrain.data.cache import cache_root, digest
from tftrain.data.npy import map_npy
from tftrain.data.packed import MediaFile, PackedFile
from tftrain.data.store_paths import as_path
from tftrain.errors import UnreadableError

F = TypeVar("F", bound=MediaFile)

_NPY_HEADER_BYTES = 128
_NAME_CHARACTERS = 40  # Of a data set's name, in the name of its folder in the cache.


def data_set_folder(data: ConfigDict, split_folder: Path) -> Path:
    """Returns the folder whose splits share a budget. Generated splits have one each."""
    if data.root:
        return as_path(data.root)
    named = data.train or data.eval
    return Path(named).parent if named else split_folder


def _file_modified(path: MediaFile) -> int:
    return path.stat().st_mtime_ns


class ArrayCache(Generic[F]):
    """One array for each file of a data set. Processes share the cache, and a kill leaves it whole.

    Each data set has a folder and a budget of its own. An entry is one memory-mapped file,
    SETTINGS-SOURCE-VERSION.npy, which appears by renaming. Its source's path follows its array.

    When the budget is reached, the stale entries go. After that the cache takes no more: with
    examples in random order, evicting one for another would gain nothing.

    Args:
        data_folder: The data set's folder, as `data_set_folder` gives it.
        gigabytes: The data set's budget. 0 turns the cache off.
        make: Returns a file's array, or None to decline the file.
        settings: All that the result of `make` depends on, besides the file.
        modified: Returns when a file last changed.
        other_settings: Those of the run's other splits, whose entries are not stale.
    """

    def __init__(
        self,
        data_folder: Path,
        gigabytes: float,
        make: Callable[[F], np.ndarray | None],
        settings: object,
        *,
        modified: Callable[[MediaFile], int] = _file_modified,
        other_settings: Iterable[object] = (),
    ) -> None:
        self._budget = int(gigabytes * 1e9)
        self._make = make
        self._settings = digest(settings)
        self._settings_in_use = {self._settings, *map(digest, other_settings)}
        self._modified = modified
        data_set = data_folder.resolve()
        name = data_set.name[:_NAME_CHARACTERS]
        self._folder = cache_root() / f"arrays-{name}-{digest(str(data_set))}"
        self._opened = time.time_ns()
        self._uncached: set[str] = set()
        self._is_full = False
        self._has_counted = False
        self._has_evicted = False

    def get(self, path: F) -> np.ndarray | None:
        """Returns the file's array, or None if the caller must read the file itself."""
        if not self._budget or str(path) in self._uncached:
            return None
        try:
            array = self._load_or_make(path)
        except (OSError, UnreadableError, ValueError):
            array = None  # Reading without the cache then succeeds or fails as it always would.
        if array is None:
            self._uncached.add(str(path))
        return array

    def _load_or_make(self, path: F) -> np.ndarray | None:
        # A record of a shard is stale if the shard is.
        source = (path.shard if isinstance(path, PackedFile) else path).absolute()
        whole_name = f"{source}#{path.row}" if isinstance(path, PackedFile) else str(source)
        name = f"{self._settings}-{digest(whole_name)}-{self._version(source)}.npy"
        entry = self._folder / name
        with contextlib.suppress(FileNotFoundError, ValueError):
            return map_npy(entry).view(np.ndarray)
        if self._is_full:
            return None
        array = self._make(path)
        if array is not None:
            try:
                self._add(array, source, entry)
            except OSError:  # A full disk. Going on would decode whole files, and keep none.
                self._is_full = True
        return array

    def _version(self, source: Path) -> str:
        return digest((source.stat().st_size, self._modified(source)))

    def _add(self, array: np.ndarray, source: Path, entry: Path) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self._folder / "lock"):
            if entry.exists() and _source_of(entry):  # Another loader was faster.
                return
            entry_bytes = _NPY_HEADER_BYTES + array.nbytes + len(os.fsencode(str(source)))
            used = self._make_room(entry_bytes) + entry_bytes
            self._is_full = used > self._budget
            if self._is_full:
                return
            (self._folder / "used").write_text(str(used))  # First, so a kill can only overcount.
            partial = self._folder / "partial"
            try:
                with partial.open("wb") as file:
                    np.save(file, array)
                    file.write(os.fsencode(str(source)))
                partial.replace(entry)
            finally:
                partial.unlink(missing_ok=True)

    def _make_room(self, entry_bytes: int) -> int:
        """Evicts if the entry would not fit, and returns the bytes in use. Needs the lock."""
        if self._has_counted:
            # The tally is gone if the user has just freed the space, and empty after a kill.
            with contextlib.suppress(FileNotFoundError, ValueError):
                used = int((self._folder / "used").read_text())
                if used + entry_bytes <= self._budget:
                    return used
        self._has_counted = True
        sizes = {entry: entry.stat().st_size for entry in self._folder.glob("*.npy")}
        if sum(sizes.values()) + entry_bytes > self._budget and not self._has_evicted:
            self._has_evicted = True
            for entry in list(filter(self._is_stale, sizes)):
                entry.unlink()
                del sizes[entry]
        return sum(sizes.values())

    def _is_stale(self, entry: Path) -> bool:
        """Whether it was made with other settings, or from a file that has changed or is gone."""
        settings = entry.stem.partition("-")[0]
        if settings not in self._settings_in_use:
            # A newer one is of a run that goes on beside this one.
            return entry.stat().st_mtime_ns < self._opened
        source = _source_of(entry)
        try:
            return source is None or not entry.stem.endswith(self._version(source))
        except (FileNotFoundError, NotADirectoryError):
            return True


def _source_of(entry: Path) -> Path | None:
    """Returns the file that an entry was made from, or None if the entry is damaged."""
    try:
        array = map_npy(entry)
    except ValueError:
        return None
    with entry.open("rb") as file:
        file.seek(array.offset + array.nbytes)
        return as_path(os.fsdecode(file.read()))
