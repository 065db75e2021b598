"""What all formats of shards have in common."""

import abc
import array
import functools
import importlib
import os
import types
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

from tftrain.data import spill
from tftrain.data.cache import digest
from tftrain.data.shards.files import GzippedFile, ShardFile, shard_file
from tftrain.data.shards.index import Index, Survey
from tftrain.errors import InputError, UnreadableError

Record = dict[str, Any]

_GZIP_START = b"\x1f\x8b\x08"
_HEAD_BYTES = 12
_OFFSET_BYTES = 8


class Shard(abc.ABC):
    """One file of records, which any thread can read by their numbers once it is indexed.

    Attributes:
        format_name: What messages call the format.
        label_feature: The feature that holds the class, unless a key names another.
        is_read_in_place: Whether one record is one range of the file's bytes.
    """

    format_name: ClassVar[str]
    label_feature: ClassVar[str] = "label"
    is_read_in_place: ClassVar[bool] = False
    index: Index

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.file: ShardFile = shard_file(path)
        except OSError as error:
            raise self._access_error(error) from None

    def load_index(self, wanted: Collection[str]) -> None:
        """Takes the index from the cache, or builds it. It holds the values of these features.

        Raises:
            InputError: The file is cut off, or too damaged for its records to be told apart.
        """
        wanted = sorted(wanted)
        name = digest((str(self.path.absolute()), self.file.version, wanted))
        self.index = Index(name, functools.partial(self._survey, self.file, wanted))
        self._damaged = frozenset(self.index.summary.damaged)
        if self.is_read_in_place and self.index.summary.spilled_bytes:
            self.file = GzippedFile(self.file)

    def record(self, row: int, features: Collection[str] | None = None) -> Record:
        """Returns a record's values by name: all of them, or at least those of `features`.

        Raises:
            UnreadableError: The record is damaged.
            OutageError: The file has gone or changed.
        """
        if row in self._damaged:
            raise self._unreadable(row)
        return self._read(row, features)

    def is_at_hand(self, row: int) -> bool:
        """Whether a record of a stored shard can be read with no request."""
        if not self.is_read_in_place:
            return spill.has_entry(str(self.path), (self.file.version, self._part_of(row)))
        positions = [position for position in self.index.place(row) if position >= 0]
        return self.file.is_at_hand(min(positions), max(positions))

    def _part_of(self, row: int) -> int:
        """Returns the number of the part that is unpacked for a record."""
        return 0

    @abc.abstractmethod
    def _scan(self, file: ShardFile, survey: Survey) -> None:
        """Adds each record to the survey."""

    @abc.abstractmethod
    def _read(self, row: int, features: Collection[str] | None) -> Record:
        """Does the work of `record`."""

    def _is_gzipped(self, head: bytes) -> bool:
        """Goes by the file's first bytes, since TensorFlow's writer adds no suffix."""
        return head.startswith(_GZIP_START)

    def _survey(self, file: ShardFile, wanted: Collection[str]) -> Survey:
        survey = Survey(wanted)
        try:
            if self.is_read_in_place and self._is_gzipped(file.read(0, _HEAD_BYTES)):
                file = GzippedFile(file)
                with file.open() as contents:
                    size = contents.seek(0, os.SEEK_END)
                survey.summary.spilled_bytes = survey.summary.part_bytes = max(size, 1)
            self._scan(file, survey)
        except OSError as error:
            raise self._access_error(error) from None
        return survey

    def _read_unpacked(
        self, part: int, count: int, unpack: Callable[[], Iterable[bytes]], row: int
    ) -> bytes:
        """Returns one of the `count` records of a part that can only be unpacked as a whole.

        The spill folder keeps the part: a table of positions, and then the records.
        """

        def write(file: BinaryIO) -> None:
            positions = array.array("q", [file.seek(_OFFSET_BYTES * (count + 1))])
            for record in unpack():
                positions.append(positions[-1] + file.write(record))
            file.seek(0)
            file.write(positions)

        with spill.open_entry(str(self.path), (self.file.version, part), write) as file:
            bounds = os.pread(file.fileno(), 2 * _OFFSET_BYTES, _OFFSET_BYTES * row)
            start, stop = array.array("q", bounds)
            return os.pread(file.fileno(), stop - start, start)

    def _import(self, module: str, extra: str) -> types.ModuleType:
        try:
            return importlib.import_module(module)
        except ImportError:
            raise InputError(
                f"{self.path} is {self.format_name}, which needs a package that is not installed. "
                f'In tftrain\'s folder, run: pip install ".[{extra}]"'
            ) from None

    def _unreadable(
        self, row: int, reason: str = "it fails its checksum, or is no valid record"
    ) -> UnreadableError:
        return UnreadableError(f"{self.path}#{row}: {reason}")

    def _access_error(self, error: OSError) -> InputError:
        return InputError(f"Cannot read {self.path}: {error.strerror or error}.")
