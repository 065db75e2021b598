"""The labelled files of one split, and their classes."""

import dataclasses
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from tftrain.data.faults import raise_or_collect
from tftrain.data.packed import MediaFile
from tftrain.data.store_paths import StorePath
from tftrain.errors import InputError, abbreviate, suggestion

_UNKNOWN_CLASS = -1


@dataclasses.dataclass(frozen=True, slots=True)
class Stretch:
    """A part of a recording, in seconds from its first frame."""

    start: float
    end: float
    line: int = dataclasses.field(default=0, compare=False)  # Of the label file, for messages.


@dataclasses.dataclass(frozen=True, slots=True)
class Item:
    """One labelled file, or a stretch of one."""

    path: str  # From its listing's folder, with forward slashes.
    label: str
    camera: str = ""
    stretch: Stretch | None = None

    @property
    def name(self) -> str:
        """The path, and any stretch as a media fragment has it: a.mp4#t=12,15.5."""
        if not self.stretch:
            return self.path
        return f"{self.path}#t={self.stretch.start:.10g},{self.stretch.end:.10g}"


@dataclasses.dataclass(frozen=True)
class Listing:
    """The labelled files of one split."""

    source: Path  # The folder or file that it came from, for messages.
    folder: Path  # Where the items' paths start.
    items: Sequence[Item]
    named_classes: Sequence[str] = ()  # If the data set fixes its classes and their order.
    layout: str = ""  # The name that `data.layout` has for the way in which it was read.
    notes: tuple[str, ...] = ()  # What else was taken or left out, for the plan.

    def classes(self) -> list[str]:
        """Returns the classes that the data set names, or else the items' labels in order."""
        return list(self.named_classes) or in_order(item.label for item in self.items)

    def only(self, indices: Iterable[int] | np.ndarray) -> "Listing":
        """Returns a listing of these items, in this order."""
        return dataclasses.replace(self, items=[self.items[index] for index in indices])

    def noting(self, *notes: str) -> Self:
        """Returns the listing with more notes."""
        return dataclasses.replace(self, notes=(*self.notes, *notes))

    def file(self, index: int) -> MediaFile:
        """Returns an item's file."""
        return self.folder / self.items[index].path

    def to_fetch(self, indices: Iterable[int]) -> list[int]:
        """Returns those of these items whose bytes take a request to a store just now."""
        return list(indices) if self.asks_for_each() else []

    def asks_for_each(self) -> bool:
        """Whether reading an item's bytes takes a request to a store every time."""
        return isinstance(self.folder, StorePath)

    def files(self) -> list[str]:
        """Returns each item's whole path, as text, which is quick to compare."""
        if isinstance(self.folder, StorePath):
            return [str(self.folder / item.path) for item in self.items]
        folder = self.folder.as_posix()
        return [posixpath.normpath(posixpath.join(folder, item.path)) for item in self.items]

    def describe(self) -> str:
        """Says where the listing came from, how it was read, and what was left out."""
        source = f"folders in {self.source}" if self.source.is_dir() else f"list {self.source}"
        details = [f"layout {self.layout}", *self.notes] if self.layout else self.notes
        return f"{source} ({'; '.join(details)})" if details else source

    def labels(self, classes: Sequence[str]) -> np.ndarray:
        """Returns each item's index in `classes`."""
        numbers = class_numbers({item.label for item in self.items}, classes, self.source)
        return np.array([numbers[item.label] for item in self.items], np.int64)

    def label_ranks(self) -> np.ndarray:
        """Returns a number for each item's label, which sorts as the label does."""
        return ranks_of([item.label for item in self.items])

    def digest(self) -> str | None:
        """Returns text that stands for all items' paths, if there is a quick way to it."""
        return None


@dataclasses.dataclass(frozen=True)
class PixelListing(Listing):
    """Images that are already in memory. An item's path ends in "#" and its row."""

    pixels: np.ndarray = dataclasses.field(kw_only=True)  # uint8 [images, height, width].

    def row(self, index: int) -> int:
        """Returns where an item is in `pixels`."""
        return int(self.items[index].name.rpartition("#")[2])


def normal_name(name: str) -> str:
    """Returns the name with its accents composed. macOS stores them apart from their letters."""
    return unicodedata.normalize("NFC", name)


def in_order(names: Iterable[str]) -> list[str]:
    """Sorts the distinct names, as numbers if all are numbers, so that class "10" has index 10."""
    distinct = sorted(set(names))
    if all(re.fullmatch(r"-?\d+", name) for name in distinct):
        return sorted(distinct, key=int)
    return distinct


def ranks_of(names: Sequence[str]) -> np.ndarray:
    """Returns each name's place among the distinct ones, sorted as text."""
    ranks = {name: rank for rank, name in enumerate(sorted(set(names)))}
    return np.array([ranks[name] for name in names], np.int32)


def class_numbers(
    labels: Iterable[str], classes: Sequence[str], source: Path | str
) -> dict[str, int]:
    """Maps each label to its index in `classes`.

    A label is a class's name, in any letter case and spacing, or else its index among named
    classes. Any other is a fault of `source`, and maps to -1 while faults are being collected.
    """
    exact = {name: number for number, name in enumerate(classes)}
    loose = {" ".join(name.casefold().split()): number for name, number in exact.items()}
    if not any(name.isdecimal() for name in classes):
        loose |= {str(number): number for number in range(len(classes))}
    numbers = {}
    for label in labels:
        if label in exact:
            numbers[label] = exact[label]
        else:
            numbers[label] = loose.get(" ".join(label.casefold().split()), _UNKNOWN_CLASS)
    unknown = sorted(label for label, number in numbers.items() if number == _UNKNOWN_CLASS)
    if unknown:
        raise_or_collect(
            InputError(
                f"{source} has classes that the training split lacks: {abbreviate(unknown)}."
                f"{suggestion(unknown[0], classes)} Rename or remove them, or set data.classes."
            )
        )
    return numbers


def classes_in(label: np.ndarray) -> list[int]:
    """Returns the classes that a label names. It is a class's index, or a multi-hot row."""
    if label.ndim == 0:
        return [int(label)]
    return np.flatnonzero(label == 1).tolist()
