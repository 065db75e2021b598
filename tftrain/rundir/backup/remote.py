"""The files of a run in an object store. They have the names that they have in its directory."""

import functools
import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

from tftrain import stores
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
_PART_BYTES = 2**24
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
        found = stores.request(self.url, lambda store: store.find(self.url, detail=True))
        prefix = f"{self.url.partition('://')[2]}/"
        sizes = {path.removeprefix(prefix): details["size"] for path, details in found.items()}
        return {name: size for name, size in sizes.items() if is_of_run(name)}

    def entries(self) -> list[str]:
        """Returns the names of whatever lies directly in the folder, and refuses a lost bucket."""
        try:
            paths = stores.request(self.url, lambda store: store.ls(f"{self.url}/"))
        except FileNotFoundError:
            stores.require_bucket(self.url, self.flag)
            return []
        prefix = f"{self.url.partition('://')[2]}/"
        return list(filter(None, (path.removeprefix(prefix) for path in paths)))

    def read(self, name: str) -> bytes:
        """Returns a small file, or raises a `FileNotFoundError`."""
        return stores.read(f"{self.url}/{name}")

    def download(self, name: str, size: int, path: Path) -> None:
        """Replaces a local file at once, or raises a `FileNotFoundError` if the store has none."""
        partial = path.with_name(f".{path.name}.partial")
        with files.writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(b"")
        read_part = functools.partial(self._read_part, name, size)
        starts = range(0, max(size, 1), _PART_BYTES)
        with ThreadPoolExecutor(_PARTS_AT_ONCE) as pool:
            for first in range(0, len(starts), _PARTS_AT_ONCE):
                parts = list(pool.map(read_part, starts[first : first + _PARTS_AT_ONCE]))
                with files.writing(path), partial.open("ab") as file:
                    file.writelines(parts)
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

    def _read_part(self, name: str, size: int, start: int) -> bytes:
        if size <= _PART_BYTES:  # As a whole, since it may have been replaced since the listing.
            return self.read(name)
        return stores.read(f"{self.url}/{name}", start, min(start + _PART_BYTES, size))
