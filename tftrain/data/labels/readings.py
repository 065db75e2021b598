"""Chooses between the ways in which a split could be read, or refuses to."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from typing_extensions import override

from tftrain.console import log
from tftrain.data import faults
from tftrain.data.labels.listing import Listing
from tftrain.errors import InputError, abbreviate

K = TypeVar("K")
T = TypeVar("T")

AUTO = "auto"
FOLDERS = "folders"
LISTS = "lists"
NESTED = "nested"
CLASS_SPLITS = "class_splits"


class Reading(NamedTuple):
    """One way to read a split."""

    layout: str  # Its name for `data.layout`.
    source: Path  # The folder or file by which it was recognised.
    read: Callable[[], Listing | None]  # None means that it does not have the split after all.


def quietly(read: Callable[[], T]) -> T | None:
    """Tries a reader with no word to the user, and returns None if it refuses its input."""
    silencer = _Silencer()
    log.addFilter(silencer)
    try:
        with faults.collecting():
            return read()
    except InputError:
        return None
    finally:
        log.removeFilter(silencer)


def is_quiet() -> bool:
    """Whether this is inside `quietly`."""
    return any(isinstance(log_filter, _Silencer) for log_filter in log.filters)


class ReadOnce(Generic[K, T]):
    """Remembers what a reader returns for each key.

    What was read quietly is read again when it is really wanted, so that its faults are heard.
    """

    def __init__(self, read: Callable[[K], T]) -> None:
        self._read = read
        self._heard: dict[K, T] = {}
        self._unheard: dict[K, T] = {}

    def __call__(self, key: K) -> T:
        """Returns the reader's result for the key."""
        results = self._unheard if is_quiet() and key not in self._heard else self._heard
        if key not in results:
            results[key] = self._read(key)
        return results[key]


class _Silencer(logging.Filter):
    @override
    def filter(self, record: logging.LogRecord) -> bool:
        return False


def choose(readings: Sequence[Reading], split: str, agreeing: set[Path]) -> Listing | None:
    """Returns the split by the first reading that has it.

    The sources of the later readings that fit too are added to `agreeing`.

    Raises:
        InputError: A later reading fits too, and gives other examples.
    """
    for position, reading in enumerate(readings):
        listing = reading.read()
        if listing is None:
            continue
        listing = dataclasses.replace(listing, layout=reading.layout)
        for rival in readings[position + 1 :]:
            other = quietly(rival.read)
            if other and other.items:
                _require_agreement(listing, dataclasses.replace(other, layout=rival.layout), split)
                agreeing.add(rival.source)
        return listing
    return None


def _require_agreement(first: Listing, second: Listing, split: str) -> None:
    difference = _difference(first, second)
    if not difference:
        return
    if first.layout != second.layout:
        fix = f"Set data.layout to {first.layout} or {second.layout}."
    elif first.source.is_file():
        fix = f"Name one of them with data.{split}."
    else:
        fix = "Set data.root to a folder that holds only one of them."
    raise InputError(
        f"The {split} split can be read in two ways, which differ: {difference}.\n"
        f"  {_summary(first)}\n  {_summary(second)}\n{fix}"
    )


def _difference(first: Listing, second: Listing) -> str:
    """Returns one thing in which two listings differ, or "" if the first may stand for both."""
    ours = dict(zip(first.files(), (item.label for item in first.items), strict=True))
    theirs = dict(zip(second.files(), (item.label for item in second.items), strict=True))
    shared = [file for file in ours if file in theirs]
    is_list_of_the_folder = second.layout == FOLDERS and first.layout != FOLDERS and shared
    if ours.keys() != theirs.keys() and not is_list_of_the_folder:
        return f"only one has {min(ours.keys() ^ theirs.keys())}"

    if set(ours.values()) <= set(theirs.values()):
        relabelled = [file for file in shared if ours[file] != theirs[file]]
    elif is_list_of_the_folder:
        relabelled = []  # The folders are not named for its classes, so they only hold its files.
    else:
        # One may have the names of the classes, and the other their numbers.
        our_label = {theirs[file]: ours[file] for file in shared}
        their_label = {ours[file]: theirs[file] for file in shared}
        relabelled = [
            file
            for file in shared
            if our_label[theirs[file]] != ours[file] or their_label[ours[file]] != theirs[file]
        ]
    if not relabelled:
        return ""
    file = relabelled[0]
    return f"{file} is {ours[file]!r} in one and {theirs[file]!r} in the other"


def _summary(listing: Listing) -> str:
    classes = listing.classes()
    return (
        f"{listing.layout}: {listing.source} gives {len(listing.items):,} examples of "
        f"{len(classes):,} classes ({abbreviate(classes, limit=4)})"
    )
