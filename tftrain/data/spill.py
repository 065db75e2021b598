"""A bounded local folder for what is slow to get again: downloads, unpacked shards, features.

All processes of a user share it. An entry appears whole, by renaming, and the oldest go first.
"""

import contextlib
import fcntl
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import filelock

from tftrain.data.cache import cache_location, cache_root, digest
from tftrain.errors import InputError, RunError

Write = Callable[[BinaryIO], object]

VARIABLE = "TFTRAIN_SPILL_GB"
_NAME = "spill"
_DEFAULT_GIGABYTES = 32
_SPLIT_SHARE = 0.5
_KEPT_SHARE = 0.9  # Of the budget, after an eviction. Each one has to look at every entry.


def budget_bytes() -> float:
    """Returns how much the folder may hold."""
    text = os.environ.get(VARIABLE) or _DEFAULT_GIGABYTES
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text) * 1e9
    raise InputError(f"{VARIABLE} is {text!r}. Set it to a number of gigabytes above 0.")


def room_for_a_split() -> float:
    """Returns the bytes that one split may take. The rest is for the other, and for other runs."""
    return _SPLIT_SHARE * budget_bytes()


def gigabytes_for_a_split(size: float) -> int:
    """Returns the least budget in which a split of this many bytes has room."""
    return math.ceil(size / _SPLIT_SHARE / 1e9)


def folder() -> Path:
    """Returns where the entries are."""
    return cache_root() / _NAME


def has_entry(name: str, version: object) -> bool:
    """Whether `open_entry` would have nothing to write."""
    return os.access(_entry(name, version), os.F_OK)


def read_entry(name: str, version: object) -> bytes | None:
    """Returns a small entry, or None if it is not there."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return Path(_entry(name, version)).read_bytes()
    return None


def open_entry(name: str, version: object, write: Write) -> BinaryIO:
    """Opens an entry for reading, and first has `write` fill it if it is not there.

    Args:
        name: What the entry is a copy of, for messages.
        version: All else that its contents depend on.
        write: Writes the contents to a file. Others who want the entry meanwhile wait for it.

    Raises:
        RunError: The folder cannot be written, or the entry is larger than its budget.
    """
    entry = _entry(name, version)
    while True:  # Another process may evict it between any two lines.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return open(entry, "rb", buffering=0)  # noqa: PTH123, since this runs for each record.
        _add(Path(entry), name, write)


@contextlib.contextmanager
def writing(name: str) -> Iterator[None]:
    """Turns the error of a full or read-only cache into one that blames no example."""
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Could not keep a copy of {name} in {folder()}: {error.strerror or error}. Free some "
            f"space, lower {VARIABLE}, or set TFTRAIN_CACHE to a folder on a larger disk."
        ) from None


def _entry(name: str, version: object) -> str:
    return f"{cache_location()}/{_NAME}/{digest((name, version))}"


def _add(entry: Path, name: str, write: Write) -> None:
    partial = entry.with_suffix(".partial")
    with writing(name):
        entry.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        with contextlib.suppress(FileNotFoundError), partial.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not os.path.samestat(os.fstat(file.fileno()), partial.stat()):
                return  # The lock's last holder has renamed this file, and another has its name.
            try:
                if not entry.exists():
                    file.truncate()
                    write(file)
                    file.flush()
                    os.fsync(file.fileno())
                    _make_room(name, partial.stat().st_size)
                    partial.rename(entry)
                    return
            except BaseException:
                partial.unlink(missing_ok=True)
                raise
            partial.unlink()


def _make_room(name: str, size: int) -> None:
    """Adds an entry's size to the folder's tally, and evicts if that is then over the budget."""
    budget = budget_bytes()
    if size > budget:
        raise RunError(
            f"A copy of {name} takes {size / 1e9:.3g} GB, and {folder()} may hold "
            f"{budget / 1e9:.3g}. Raise {VARIABLE}."
        )
    tally = folder() / ".used"
    with filelock.FileLock(folder() / ".lock"):
        used = math.inf
        with contextlib.suppress(FileNotFoundError, ValueError):  # Not yet made, or cut by a kill.
            used = int(tally.read_text())
        if used + size > budget:
            used = _evict_down_to(_KEPT_SHARE * budget - size)
        tally.write_text(str(used + size))


def _evict_down_to(limit: float) -> int:
    """Removes the oldest entries, and what killed writers left. Returns the bytes that remain."""
    statuses = {}
    for path in folder().glob("[!.]*"):
        with contextlib.suppress(FileNotFoundError):
            if path.suffix:
                _remove_if_abandoned(path)
            else:
                statuses[path] = path.stat()
    used = sum(status.st_size for status in statuses.values())
    for path in sorted(statuses, key=lambda path: statuses[path].st_mtime_ns):
        if used <= limit:
            break
        path.unlink(missing_ok=True)
        used -= statuses[path].st_size
    return used


def _remove_if_abandoned(partial: Path) -> None:
    with contextlib.suppress(BlockingIOError), partial.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(file.fileno()), partial.stat()):
            partial.unlink()
