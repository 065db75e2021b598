"""Files in an object store as paths, so that every layout and reader takes them as they are."""

from __future__ import annotations

import contextlib
import errno
import fnmatch
import io
import os
import posixpath
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PosixPath
from typing import IO, Any, BinaryIO, NamedTuple, Self

from typing_extensions import override

from tftrain import stores
from tftrain.data import spill

_COLLAPSED_SCHEME = re.compile(r"^(\w+):/")  # pathlib drops the second slash.
_LISTING_THREADS = 32


class Status(NamedTuple):
    """What a store says of a file or a folder, with the names that `os.stat` has."""

    is_folder: bool
    st_size: int
    st_mtime_ns: int
    version: str


# What this process has learned, by URL. Layouts ask about the same paths again and again.
_listings: dict[str, dict[str, Status]] = {}
_looked_up: dict[str, Status] = {}


def as_path(text: str) -> Path:
    """Returns a local path, or for a URL a `StorePath`."""
    return StorePath(text) if stores.is_url(text) else Path(text)


def find_in_store(url: str, what: str) -> StorePath:
    """Returns a URL's path as the store has it now. `what` names its key or flag.

    Raises:
        InputError: The URL is not valid, or its bucket or its package is missing.
    """
    path = StorePath(stores.checked_url(url, what))
    _listings.clear()
    _looked_up.clear()
    if not path.exists():
        stores.require_bucket(str(path), what)
    return path


def exists(path: Path) -> bool:
    """Unlike `Path.exists`, this takes any name: one that is too long simply does not exist."""
    return path.exists() if isinstance(path, StorePath) else os.path.exists(path)  # noqa: PTH110


class StorePath(PosixPath):
    """A file or a folder in a store, for reading only.

    Questions are answered from listings, each of which is asked for once. A library that needs a
    local file gets a copy in the spill folder, through `os.fspath`. Any method may raise a
    `StoreError`.
    """

    @override
    def __str__(self) -> str:
        return _COLLAPSED_SCHEME.sub(r"\1://", super().__str__())

    @override
    def __fspath__(self) -> str:
        status = self.stat()
        if status.is_folder:
            raise self._error(errno.EISDIR)
        with spill.open_entry(str(self), status.version, self.copy_to) as copy:
            return copy.name

    @override
    def __truediv__(self, other: str | os.PathLike[str]) -> Any:
        if posixpath.isabs(str(other)):
            return Path(other)
        return StorePath(posixpath.normpath(f"{self}/{other}"))

    @override
    def absolute(self) -> Self:
        return self

    @override
    def resolve(self, strict: bool = False) -> Self:
        return self

    @override
    def exists(self, **_: object) -> bool:
        return self._status() is not None

    @override
    def is_dir(self, **_: object) -> bool:
        status = self._status()
        return status is not None and status.is_folder

    @override
    def is_file(self, **_: object) -> bool:
        status = self._status()
        return status is not None and not status.is_folder

    @override
    def stat(self, **_: object) -> Status:  # type: ignore[override]
        status = self._status()
        if status is None:
            raise self._error(errno.ENOENT)
        if not status.is_folder:
            return status
        # As on a disk, a folder's time changes when a file comes or goes.
        times = [entry.st_mtime_ns for entry in self._listing().values()]
        return status._replace(st_mtime_ns=max(times, default=0) + len(times))

    @override
    def iterdir(self) -> Iterator[Path]:  # type: ignore[override]
        if not self.is_dir():
            raise self._error(errno.ENOTDIR if self.exists() else errno.ENOENT)
        return (self / name for name in self._listing())

    @override
    def glob(self, pattern: str, **_: object) -> Iterator[Path]:  # type: ignore[override]
        first, _slash, rest = pattern.partition("/")
        for name in fnmatch.filter(self._listing(), first):
            yield from (self / name).glob(rest) if rest else [self / name]

    @override
    def open(self, mode: str = "r", *_: Any, **options: Any) -> IO[Any]:  # type: ignore[override]
        file = io.BufferedReader(io.BytesIO(self.read_bytes()))
        return file if "b" in mode else io.TextIOWrapper(file, **options)

    @override
    def read_bytes(self) -> bytes:
        try:
            return stores.read(str(self))
        except FileNotFoundError:
            raise self._error(errno.ENOENT) from None

    def copy_to(self, file: BinaryIO) -> None:
        """Downloads the file, without holding all of it in memory."""
        status = self.stat()
        try:
            file.writelines(stores.read_in_parts(str(self), status.st_size, status.version))
        except FileNotFoundError:
            raise self._error(errno.ENOENT) from None

    def exists_now(self) -> bool:
        """Asks the store, whatever it has said before."""
        return self._look_up() is not None

    def folders_and_files(self) -> tuple[list[str], list[str]]:
        """Returns the names of what lies directly in this folder."""
        listing = self._listing()
        return (
            [name for name, status in listing.items() if status.is_folder],
            [name for name, status in listing.items() if not status.is_folder],
        )

    def list_ahead(self, names: list[str]) -> None:
        """Lists these subfolders at the same time, and not later one after another."""
        if len(names) > 1:
            with ThreadPoolExecutor(_LISTING_THREADS) as pool:
                list(pool.map(lambda name: (self / name)._listing(), names))

    def _status(self) -> Status | None:
        # Nothing above a listed folder is ever listed: it may be huge, or forbidden.
        if any(str(folder) in _listings for folder in self.parents):
            return self.parent._listing().get(self.name)
        return _looked_up.get(str(self)) or self._look_up()

    def _look_up(self) -> Status | None:
        url = str(self)
        if stores.is_url(url):  # The parents of a bucket are none.
            with contextlib.suppress(FileNotFoundError):
                status = _status_of(stores.details_of(url))
                _looked_up[url] = status
                return status
        return None

    def _listing(self) -> dict[str, Status]:
        url = str(self)
        if url not in _listings and self.is_dir():
            with contextlib.suppress(FileNotFoundError):
                _listings[url] = {
                    name: _status_of(details)
                    for name, details in stores.entries(url).items()
                    if name not in (".", "..") and "/" not in name
                }
        return _listings.get(url, {})

    def _error(self, number: int) -> OSError:
        return OSError(number, os.strerror(number), str(self))


def _status_of(details: stores.Details) -> Status:
    modified = details.get("LastModified") or details.get("mtime")
    return Status(
        is_folder=details["type"] == "directory",
        st_size=details["size"] or 0,
        # In whole seconds, since only a listing gives fractions.
        st_mtime_ns=int(modified.timestamp()) * 10**9 if modified else 0,
        version=stores.version_of(details),
    )
