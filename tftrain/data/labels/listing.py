"""The labelled files of one split, and their classes."""

import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tftrain.data.faults import raise_or_collect
from tftrain.errors import InputError, abbreviate, suggestion
from tftrain.task import Split


def normal_name(name: str) -> str:
    """macOS stores an accent apart from its letter; other systems do not."""
    return unicodedata.normalize("NFC", name)


def in_order(names: Iterable[str]) -> list[str]:
    """Distinct names, sorted: as numbers if all are numbers, so that class "10" has index 10."""
    distinct = sorted(set(names))
    return (
        sorted(distinct, key=int) if all(re.fullmatch(r"-?\d+", x) for x in distinct) else distinct
    )


@dataclasses.dataclass(frozen=True, slots=True)
class Item:
    path: str  # From its listing's folder, with forward slashes.
    label: str
    camera: str = ""


@dataclasses.dataclass(frozen=True)
class Listing:
    source: Path  # The folder or file that it came from, for messages.
    folder: Path
    items: list[Item]
    named_classes: Sequence[str] = ()  # If the data set fixes its classes and their order.

    def classes(self) -> list[str]:
        return list(self.named_classes) or in_order(item.label for item in self.items)

    def only(self, indices: Iterable[int]) -> "Listing":
        return dataclasses.replace(self, items=[self.items[index] for index in indices])

    def labels(self, classes: Sequence[str]) -> np.ndarray:
        numbers = class_numbers({item.label for item in self.items}, classes, self.source)
        return np.array([numbers[item.label] for item in self.items], np.int64)


def class_numbers(labels: Iterable[str], classes: Sequence[str], source: Path) -> dict[str, int]:
    """A label is a class's name, in any letter case, or else its index among named classes."""
    exact = {name: number for number, name in enumerate(classes)}
    loose = {name.casefold(): number for name, number in exact.items()}
    if not any(name.isdecimal() for name in classes):
        loose |= {str(number): number for number in range(len(classes))}
    found = {label: exact.get(label, loose.get(label.casefold(), -1)) for label in labels}
    if unknown := sorted(label for label, number in found.items() if number < 0):
        raise_or_collect(
            InputError(
                f"{source} has classes that the training split lacks: {abbreviate(unknown)}."
                f"{suggestion(unknown[0], classes)} Rename or remove them, or set data.classes."
            )
        )
    return found


@dataclasses.dataclass(frozen=True)
class PixelListing(Listing):
    """Images that are already in memory. An item's path ends in "#" and its row."""

    pixels: np.ndarray = dataclasses.field(kw_only=True)


def classes_in(label: np.ndarray) -> list[int]:
    """Of a class number, or of a row with 1 for each class present."""
    return np.flatnonzero(label == 1).tolist() if label.ndim else [int(label)]


class LabelledSplit(Split):
    def __init__(self, listing: Listing, labels: np.ndarray) -> None:
        self.listing = listing
        self.labels = labels

    def __len__(self) -> int:
        return len(self.labels)

    def name(self, index: int) -> str:
        return self.listing.items[index].path

    def identity(self, index: int) -> str:
        return f"{normal_name(self.name(index))} {self.labels[index].tolist()}"

    def describe(self) -> str:
        return f"{'folders in' if self.listing.source.is_dir() else 'list'} {self.listing.source}"

    def file_of(self, index: int) -> Path:
        return self.path(index)

    def classes_of(self, index: int) -> Sequence[int]:
        return classes_in(self.labels[index])

    def path(self, index: int) -> Path:
        return self.listing.folder / self.name(index)
