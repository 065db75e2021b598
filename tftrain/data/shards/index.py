"""What one pass over a shard finds: where its records are, and their labels. The cache keeps it."""

import array
import collections
import dataclasses
import functools
import json
import os
import shutil
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tftrain.data.cache import made_once
from tftrain.errors import OutageError

# The codes of a column that stand for no text.
MISSING = -1
NO_LABEL = -2  # Several values, a fraction, or bytes that are no short text.
DAMAGED = -3

MAX_LABEL_BYTES = 1000
_FORM = 1  # Raise it when the files change, so that older ones are not read.
_ROWS_PER_PAGE = 128
_CACHED_PAGES = 2**14  # For two million records, or 32 MB of a TFRecord's places.
_SUMMARY = "summary.json"
_CODES = "codes"
_PLACES = "places"


def as_label(value: object) -> str | int:
    """Returns a feature's value as text, or else `MISSING` or `NO_LABEL`."""
    if isinstance(value, bytes) and len(value) <= MAX_LABEL_BYTES:
        try:
            value = value.decode("utf-8-sig")
        except UnicodeDecodeError:
            return NO_LABEL
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int | str):
        return str(value).strip() or MISSING
    return MISSING if value is None else NO_LABEL


@dataclasses.dataclass
class Summary:
    """All of an index that does not grow with the records.

    Attributes:
        count: The number of records.
        features: How many records have each feature.
        labels: For each indexed feature, the texts that its codes stand for.
        class_names: The names that the file itself gives to a feature's numbers.
        damaged: The records that could not be read.
        place_width: How many numbers say where one record is.
        details: What else the format needs to find a record.
        spilled_bytes: What all of the shard takes in the spill folder, if it must be unpacked.
        part_bytes: The most of that which is unpacked at once.
    """

    count: int = 0
    features: dict[str, int] = dataclasses.field(default_factory=collections.Counter)
    labels: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    class_names: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    damaged: list[int] = dataclasses.field(default_factory=list)
    place_width: int = 0
    details: list[Any] = dataclasses.field(default_factory=list)
    spilled_bytes: int = 0
    part_bytes: int = 0


class Survey:
    """Takes notes during a pass over a shard.

    Attributes:
        wanted: The features whose values are kept.
        summary: What has been found. The format adds what is particular to it.
        places: The format's numbers for each record in turn.
    """

    def __init__(self, wanted: Collection[str]) -> None:
        self.wanted = wanted
        self.summary = Summary()
        self.places = array.array("q")
        self._codes = {name: array.array("i") for name in wanted}
        self._code_of: dict[str, dict[str, int]] = {name: {} for name in wanted}

    def add(self, record: Mapping[str, Any] | None) -> None:
        """Notes the next record, or with None a damaged one. Only wanted values are looked at."""
        summary = self.summary
        if record is None:
            summary.damaged.append(summary.count)
        for name in record or ():
            summary.features[name] += 1
        for name, codes in self._codes.items():
            label = DAMAGED if record is None else as_label(record.get(name))
            if isinstance(label, str):
                code_of = self._code_of[name]
                label = code_of.setdefault(label, len(code_of))
            codes.append(label)
        summary.count += 1

    def write(self, folder: Path) -> None:
        """Writes the index into a new folder."""
        found = [name for name in self.wanted if name in self.summary.features]
        self.summary.labels = {name: list(self._code_of[name]) for name in found}
        folder.mkdir()
        (folder / _PLACES).write_bytes(self.places)
        (folder / _CODES).write_bytes(b"".join(self._codes[name] for name in found))
        (folder / _SUMMARY).write_text(json.dumps(vars(self.summary)), encoding="ascii")


class Index:
    """A shard's index. What grows with the records stays on disk, where all processes share it.

    Args:
        name: Differs whenever the index would.
        survey: Makes the pass over the shard, if the cache has no such index.
    """

    def __init__(self, name: str, survey: Callable[[], Survey]) -> None:
        self._name = f"shard-indexes-{_FORM}/{name}"
        self._survey = survey
        self._folder = self._make()
        try:
            self.summary = self._read_summary()
        except (OSError, TypeError, ValueError):  # After a power cut, a file may be empty.
            shutil.rmtree(self._folder, ignore_errors=True)
            self._make()
            self.summary = self._read_summary()
        self._places_file = str(self._folder / _PLACES)

    def codes(self, feature: str) -> np.ndarray:
        """Returns each record's place in `summary.labels[feature]`, or a negative code."""
        count = self.summary.count
        column = list(self.summary.labels).index(feature)
        return np.fromfile(self._folder / _CODES, np.int32, count, offset=4 * count * column)

    def place(self, row: int) -> list[int]:
        """Returns the numbers that the format noted for a record."""
        width = self.summary.place_width
        page, start = divmod(row * width, _ROWS_PER_PAGE * width)
        try:
            numbers = _read_page(self._places_file, page, 8 * _ROWS_PER_PAGE * width)
        except FileNotFoundError:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._make()
            raise OutageError(f"{self._folder} was removed, and has been made again") from None
        return numbers[start : start + width].tolist()

    def _make(self) -> Path:
        return made_once(self._name, lambda folder: self._survey().write(folder))

    def _read_summary(self) -> Summary:
        summary = Summary(**json.loads((self._folder / _SUMMARY).read_bytes()))
        record_bytes = {_PLACES: 8 * summary.place_width, _CODES: 4 * len(summary.labels)}
        for name, size in record_bytes.items():
            if (self._folder / name).stat().st_size != size * summary.count:
                raise ValueError(f"{name} is cut off")
        return summary


@functools.lru_cache(maxsize=_CACHED_PAGES)
def _read_page(file: str, page: int, size: int) -> "array.array[int]":
    """Each call to the system would also hand Python's lock to another loader."""
    with Path(file).open("rb", buffering=0) as places:
        return array.array("q", os.pread(places.fileno(), size, page * size))
