"""Tells an example that is bad from one that failed because its storage was away."""

import collections
import contextlib
import dataclasses
import errno
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tftrain import stores
from tftrain.data.store_paths import StorePath, exists
from tftrain.errors import UnreadableError
from tftrain.task import Split

# These say nothing of a file's contents, but of the disk, the network or this machine.
_STORAGE_ERRNOS = frozenset(
    (
        errno.EIO,
        errno.ESTALE,
        errno.ENODEV,
        errno.ENOTCONN,
        errno.EHOSTDOWN,
        errno.EHOSTUNREACH,
        errno.ENETDOWN,
        errno.ENETUNREACH,
        errno.EMFILE,
        errno.ENFILE,
        errno.ENOMEM,
    )
)
_PROBED_BYTES = 2**26
_SAMPLED_FILES = 2000
_WITNESSES = 8
# The split keeps its history, so that its copies have it too, also those in other processes.
_HISTORY_ATTRIBUTE = "_tftrain_history"


@dataclasses.dataclass(frozen=True)
class _History:
    """What was there before a failure. Both fields hold indices of the split."""

    present: list[int]  # Those of a sample whose files existed when the first example loaded.
    witnesses: collections.deque[int]  # The latest that have loaded.


def note_readable(split: Split, index: int) -> None:
    """Remembers that an example has loaded, to judge later failures by."""
    history = _history(split)
    if history is None:
        present = [other for other in _sample(split) if _exists(split.file_of(other))]
        history = _History(present, collections.deque(maxlen=_WITNESSES))
        vars(split)[_HISTORY_ATTRIBUTE] = history
    history.witnesses.append(index)


def find_outage(split: Split, index: int, error: Exception) -> str | None:
    """Returns what shows that the example is not to blame for `error`, or None if nothing does."""
    for cause in _causes(error):
        if _is_storage_error(cause):
            return f"reading {split.name(index)} gives {cause}"
        if isinstance(cause, FileNotFoundError) and _exists(cause.filename):
            return f"{cause.filename} was missing a moment ago"

    file = _real_file(split, index)
    if file:
        folder = _lost_folder(file)
        if folder and _held_other_examples(folder, split, index):
            return f"the folder {folder} is missing or empty"
        # Some decoders hide the system's error.
        if read_error := _storage_error_of(file):
            return f"reading {file} gives {read_error}"

    # Any other kind of error is more likely a bug, which would fail the witnesses too.
    if isinstance(error, UnreadableError | OSError) and _witnesses_fail(split, index):
        return f"examples that could be read before now fail too, like this one: {error}"
    return None


def path_stamp(split: Split, index: int) -> list[object]:
    """Returns a value that changes if the example's file, or a folder above it, comes or goes."""
    file = _real_file(split, index)
    if not file or isinstance(file, StorePath):  # A store has no folders that could be moved.
        return []
    stamp: list[object] = []
    for path in (file, *file.parents):
        with contextlib.suppress(OSError):
            status = path.stat()
            # Higher folders, such as /tmp, are busy with other things. A new entry sets both of
            # a folder's times, while renaming the folder itself sets only one.
            if path in (file, file.parent) or status.st_ctime_ns != status.st_mtime_ns:
                stamp.append((path, status.st_ctime_ns))
    return stamp


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yields an error and those that led to it, which even `raise ... from None` keeps."""
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _is_storage_error(error: BaseException) -> bool:
    # Only the system's own errors count: FFmpeg says EIO of some files that are merely cut off.
    if not isinstance(error, OSError) or type(error).__module__ != "builtins":
        return False
    return error.errno in _STORAGE_ERRNOS or isinstance(error, ConnectionError | TimeoutError)


def _exists(name: object) -> bool:
    if isinstance(name, str):
        name = Path(name)
    return isinstance(name, Path) and exists(name)


def _real_file(split: Split, index: int) -> Path | None:
    """Follows links, since it may be only their target that has gone."""
    file = split.file_of(index)
    return file if not file or isinstance(file, StorePath) else Path(os.path.realpath(file))


def _lost_folder(file: Path) -> Path | None:
    """Returns the highest folder above a file that is missing or empty, if there is one."""
    missing = None
    for folder in file.parents:
        if isinstance(folder, StorePath):  # It exists for as long as it holds something.
            if folder.exists_now() or not stores.is_url(str(folder)):
                return missing
        elif _exists(folder):
            return folder if _is_empty(folder) else missing
        missing = folder
    return missing


def _is_empty(folder: Path) -> bool:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return not any(entries)
    return False


def _held_other_examples(folder: Path, split: Split, index: int) -> bool:
    """A folder that was never there, or that held just this example, only means a missing file."""

    def is_inside(other: int) -> bool:
        file = _real_file(split, other)
        return file is not None and file.is_relative_to(folder)

    history = _history(split)
    if history is None:
        return all(is_inside(other) for other in _sample(split))
    return any(is_inside(other) for other in history.present if other != index)


def _storage_error_of(file: Path) -> OSError | None:
    try:
        if file.is_file():
            with file.open("rb") as stream:
                stream.read(_PROBED_BYTES)
    except OSError as error:
        if _is_storage_error(error):
            return error
    return None


def _history(split: Split) -> _History | None:
    return vars(split).get(_HISTORY_ATTRIBUTE)


def _sample(split: Split) -> range:
    return range(0, len(split), math.ceil(len(split) / _SAMPLED_FILES))


def _witnesses_fail(split: Split, index: int) -> bool:
    """Whether other examples have loaded before, and none of the latest of them does now."""
    history = _history(split)
    witnesses = set(history.witnesses) - {index} if history else set()
    for witness in witnesses:
        with contextlib.suppress(UnreadableError, OSError):
            split.load(witness, np.random.default_rng(witness))
            return False
    return bool(witnesses)
