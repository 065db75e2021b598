"""A shard's bytes by their position: on a disk, in a store, or gzipped in either."""

import abc
import gzip
import io
import os
import shutil
import zlib
from pathlib import Path
from typing import Any, BinaryIO

from typing_extensions import override

from tftrain import stores
from tftrain.data import spill
from tftrain.data.store_paths import StorePath
from tftrain.errors import InputError, OutageError

BLOCK_BYTES = 2**20


class ShardFile(abc.ABC):
    """A file as it was when it was listed. It holds nothing open, so that there may be thousands.

    A shard has many examples, so reading one that has gone or changed is an `OutageError`.

    Attributes:
        path: Where it is.
        version: Changes if the file does.
    """

    path: Path
    version: object

    @abc.abstractmethod
    def open(self) -> BinaryIO:
        """Opens the file, with no buffer."""

    def read(self, start: int, stop: int) -> bytes:
        """Returns the bytes between two positions."""
        with self.open() as file:
            return os.pread(file.fileno(), stop - start, start)

    def is_at_hand(self, start: int, stop: int) -> bool:
        """Whether these bytes can be read with no request and no unpacking."""
        return True

    def stream(self) -> BinaryIO:
        """Opens the file for a pass from its start to its end."""
        return io.BufferedReader(self.open(), BLOCK_BYTES)  # type: ignore[type-var]


class LocalFile(ShardFile):
    """A file on a disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.version = _version_of(path.stat())

    @override
    def open(self) -> BinaryIO:
        try:
            file = self.path.open("rb", buffering=0)
        except OSError as error:
            raise OutageError(f"{self.path} cannot be opened ({error.strerror})") from None
        if _version_of(os.fstat(file.fileno())) != self.version:
            file.close()
            raise OutageError(f"{self.path} has changed since the run started")
        return file


class StoredFile(ShardFile):
    """An object in a store.

    Attributes:
        by_blocks: Whether it is fetched in blocks, which the spill folder keeps. That pays if the
            neighbours of a record are read before the block is evicted.
    """

    version: tuple[int, str]  # Its size, and the store's own version.

    def __init__(self, path: StorePath) -> None:
        status = path.stat()
        self.path = path
        self.size = status.st_size
        self.version = (status.st_size, status.version)
        self.by_blocks = False
        self._url = str(path)

    @override
    def open(self) -> BinaryIO:
        return _RangedReader(self)  # type: ignore[return-value]

    @override
    def read(self, start: int, stop: int) -> bytes:
        stop = min(stop, self.size)
        if start >= stop:
            return b""
        if not self.by_blocks:
            return self._fetch(start, stop)
        blocks = _block_starts(start, stop)
        return b"".join(self._read_block(first, max(start, first), stop) for first in blocks)

    @override
    def is_at_hand(self, start: int, stop: int) -> bool:
        blocks = _block_starts(start, stop)
        kept = (spill.has_entry(self._url, (self.version, first)) for first in blocks)
        return self.by_blocks and all(kept)

    @override
    def stream(self) -> BinaryIO:
        # Few requests, and large ones.
        return io.BufferedReader(_RangedReader(self), BLOCK_BYTES * (1 if self.by_blocks else 8))

    def _read_block(self, first: int, start: int, stop: int) -> bytes:
        end = min(first + BLOCK_BYTES, self.size)

        def download(file: BinaryIO) -> None:
            file.write(self._fetch(first, end))

        with spill.open_entry(self._url, (self.version, first), download) as block:
            return os.pread(block.fileno(), min(stop, end) - start, start - first)

    def _fetch(self, start: int, stop: int) -> bytes:
        _, version = self.version
        try:
            return stores.read_of_version(self._url, start, stop, version)
        except FileNotFoundError:
            raise OutageError(f"{self.path} is missing") from None


class GzippedFile(ShardFile):
    """The contents of a gzipped file. They cannot be read at random, so all of it is unpacked."""

    def __init__(self, packed: ShardFile) -> None:
        self.path = packed.path
        self.version = packed.version
        self._packed = packed

    @override
    def open(self) -> BinaryIO:
        return spill.open_entry(str(self.path), (self.version, "gunzipped"), self._unpack)

    @override
    def is_at_hand(self, start: int, stop: int) -> bool:
        return spill.has_entry(str(self.path), (self.version, "gunzipped"))

    def _unpack(self, file: BinaryIO) -> None:
        try:
            with self._packed.stream() as packed, gzip.open(packed) as contents:
                shutil.copyfileobj(contents, file, BLOCK_BYTES)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise damage_error(self.path, str(error)) from None


def shard_file(path: Path) -> ShardFile:
    """Returns the file at a path, as it is now."""
    return StoredFile(path) if isinstance(path, StorePath) else LocalFile(path)


def damage_error(path: Path, evidence: str) -> InputError:
    """Returns the refusal of a shard whose records cannot all be found."""
    return InputError(
        f"{path} is cut off or damaged: {evidence.rstrip('.')}. Copy it again, or write it anew."
    )


def _block_starts(start: int, stop: int) -> range:
    return range(start - start % BLOCK_BYTES, stop, BLOCK_BYTES)


def _version_of(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


class _RangedReader(io.RawIOBase):
    """A stored file as a file object. Each read is a request."""

    def __init__(self, file: StoredFile) -> None:
        self._file = file
        self._position = 0

    @override
    def readable(self) -> bool:
        return True

    @override
    def seekable(self) -> bool:
        return True

    @override
    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._file.size}
        self._position = origins[whence] + offset
        return self._position

    @override
    def readinto(self, buffer: Any) -> int:
        data = self._file.read(self._position, self._position + len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
