"""The files of a run in an object store. They have the names that they have in its directory."""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from tftrain import stores
from tftrain.errors import RunError
from tftrain.rundir import files
from tftrain.rundir.run import META_FILE

BACKUP_KEY = "checkpoint.backup"
CONFIG_FILE = "config.json"

# A run's own files, with none that is hidden. So a name from a store cannot lead out of the folder.
_NAME = r"[^./][^/]*"
_OF_RUN = re.compile(
    rf"""
    (backup|config|scored_examples)\.json | log\.txt | events\.out\.{_NAME}
    | (definition|train)(/{_NAME})+
    | eval(-[^/]+)?/({_NAME}|\.precise_bn)
    | (?P<checkpoint>checkpoints/[0-9]{{8,}}|(eval-[^/]+/)?best)/{_NAME}
    """,
    re.VERBOSE,
)
_DOWNLOAD_TRIES = 3
_PARTS_AT_ONCE = 8
_UPLOAD_SECONDS = 20
_SLOWEST_BYTES_PER_SECOND = 250_000


Listing = dict[str, int]  # Each file's size, by its path from the run's folder.


def is_of_run(name: str) -> bool:
    """Whether a path from a run's folder is one that a backup holds."""
    return bool(_OF_RUN.fullmatch(name))


def checkpoint_of(name: str) -> str | None:
    """Returns the numbered checkpoint or the best/ that holds a file, if one does."""
    match = _OF_RUN.fullmatch(name)
    return match["checkpoint"] if match else None


def is_events(name: str) -> bool:
    """Whether a file is TensorBoard's, which only ever grows."""
    return name.rpartition("/")[2].startswith("events.out.") or name.startswith("train/plugins/")


def names_in(folder: str, names: Iterable[str]) -> list[str]:
    """Returns the names below a folder. A checkpoint's meta.json vouches for all, so it is last."""
    inside = [name for name in names if name.startswith(f"{folder}/")]
    return sorted(inside, key=lambda name: (name.endswith(META_FILE), name))


def whole_steps(listing: Listing) -> list[int]:
    """Returns the steps whose checkpoints have been copied to their end, in order."""
    matches = (re.fullmatch(rf"checkpoints/(\d+)/{META_FILE}", name) for name in listing)
    return sorted(int(match[1]) for match in matches if match)


class RemoteRun:
    """A run's folder in a store. Each method may raise a `StoreError`.

    Args:
        url: The folder.
        flag: The flag or key that named it, for messages.
    """

    def __init__(self, url: str, flag: str = BACKUP_KEY) -> None:
        self.url = stores.checked_url(url, flag)
        self.flag = flag

    def listing(self) -> Listing:
        """Returns the run's files as they are now."""
        found = stores.objects_below(self.url)
        return {name: details["size"] for name, details in found.items() if is_of_run(name)}

    def entries(self) -> list[str]:
        """Returns the names of whatever lies directly in the folder, and refuses a lost bucket."""
        try:
            return list(stores.entries(self.url))
        except FileNotFoundError:
            stores.require_bucket(self.url, self.flag)
            return []

    def read(self, name: str) -> bytes:
        """Returns a small file, or raises a `FileNotFoundError`."""
        return stores.read(f"{self.url}/{name}")

    def download(self, name: str, size: int, path: Path) -> None:
        """Replaces a local file at once, or raises a `FileNotFoundError` if the store has none."""
        partial = path.with_name(f".{path.name}.partial")
        for _ in range(_DOWNLOAD_TRIES):
            with contextlib.suppress(stores.ChangedError):  # Its trainer has just replaced it.
                _write_parts(self._parts(name, size), partial, path)
                break
        else:
            raise RunError(f"{self.url}/{name} keeps changing while it is copied. Try again.")
        with files.writing(path):
            files.sync(partial)
            partial.replace(path)
            files.sync(path.parent)

    def upload(self, name: str, source: BinaryIO | bytes) -> None:
        """Replaces a file at once. An open file may have been removed from its folder by now."""
        url = f"{self.url}/{name}"
        size = len(source) if isinstance(source, bytes) else os.fstat(source.fileno()).st_size
        # The libraries' own timeouts cover the wait for an answer, and not a stall in sending.
        timeout = _UPLOAD_SECONDS + size / _SLOWEST_BYTES_PER_SECOND
        if isinstance(source, bytes):
            stores.request(url, lambda store: store.pipe_file(url, source, timeout=timeout))
        else:
            path = f"/dev/fd/{source.fileno()}"
            stores.request(url, lambda store: store.put_file(path, url, timeout=timeout))

    def remove(self, name: str) -> None:
        """Removes a file."""
        url = f"{self.url}/{name}"
        stores.request(url, lambda store: store.rm_file(url))

    def _parts(self, name: str, listed_size: int) -> Iterable[bytes]:
        """Goes by the file as it is now, since it may have been replaced since the listing."""
        if listed_size <= stores.PART_BYTES:
            return [self.read(name)]
        url = f"{self.url}/{name}"
        details = stores.details_of(url)
        version = stores.version_of(details)
        return stores.read_in_parts(url, details["size"], version, _PARTS_AT_ONCE)


def _write_parts(parts: Iterable[bytes], partial: Path, path: Path) -> None:
    """Only the writes are in `files.writing`, which would blame the disk for a missing object."""
    with files.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(b"")
    for part in parts:
        with files.writing(path), partial.open("ab") as file:
            file.write(part)
