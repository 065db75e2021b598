"""From the rows of a label file to files that exist."""

import collections
import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from tftrain.console import log
from tftrain.data.labels import folders
from tftrain.data.labels.listing import Item, Listing, normal_name
from tftrain.data.labels.tables import Table
from tftrain.errors import InputError, abbreviate

# The search for the folder that a list's paths start from tries about this many of each.
_SAMPLED_PATHS = 200
_SAMPLED_SUBFOLDERS = 20
_INTEGER_AS_FLOAT = re.compile(r"^(-?\d+)[.,]0+$")


def labelled_files(
    table: Table, root: Path, suffixes: Collection[str], *, camera: bool = False
) -> Listing:
    """Reads rows of a path and a label, and with `camera` an optional third column."""
    roles = ["path", "label"]
    if camera and _has_camera(table):
        roles.append("camera")
    rows = table.cells(*roles)
    listed_paths = [(number, path) for number, (path, *_) in rows]
    base, paths = locate(table.path, listed_paths, root, suffixes)
    classes = clean_labels((label for _, (_, label, *_) in rows), table.path)
    items = []
    for path, (_, cells) in zip(paths, rows, strict=True):
        _, label, *camera_if_any = cells
        items.append(Item(path, classes[label], *camera_if_any))
    return Listing(table.path, base, items)


def clean_labels(labels: Iterable[str], source: Path) -> dict[str, str]:
    """Maps each label as typed to its class: 3.0 is 3, and "Cat" goes with a commoner "cat"."""
    counts = collections.Counter(labels)
    commonest_first = sorted(counts, key=lambda label: (-counts[label], label))
    spellings: dict[str, str] = {}
    classes = {}
    for label in commonest_first:
        name = normal_name(_INTEGER_AS_FLOAT.sub(r"\1", label))
        # Single letters stay apart: in a data set of characters, A is not a.
        folded = name.casefold() if len(name) > 1 else name
        spelling = spellings.setdefault(folded, name)
        if spelling != name:
            log.warning(f"{source} has {name!r} and {spelling!r}. They count as one class.")
        classes[label] = spelling
    return classes


def locate(
    source: Path, rows: Sequence[tuple[int, str]], root: Path, suffixes: Collection[str]
) -> tuple[Path, list[str]]:
    """Finds the files that a list names.

    A file that is missing stays in the list, so that it is counted when it is due to be loaded.

    Args:
        source: The list's file.
        rows: Each row's line number and path.
        root: The data set's folder.
        suffixes: Those that a listed file may have.

    Returns:
        The folder that the paths start from, and each path as it is spelled on disk.
    """
    line_numbers = [number for number, _ in rows]
    paths = [path.replace("\\", "/").removeprefix("./") for _, path in rows]
    base = _base_folder(source, paths, root, suffixes)
    inexact = [index for index, path in enumerate(paths) if not _exists(base / path)]
    on_disk = _loose_index(base, suffixes) if inexact else {}
    missing = []
    for index in inexact:
        loose_path = _loose(paths[index])
        if loose_path in on_disk:
            paths[index] = on_disk[loose_path]
        else:
            missing.append(f"line {line_numbers[index]} ({paths[index]})")
    if len(missing) == len(paths):
        raise InputError(
            f"{source}, line {line_numbers[0]}: {paths[0]!r} does not exist, nor does any other "
            "file that it lists. Paths should start from the list's folder or from data.root "
            f"({root})."
        )
    if missing:
        log.warning(
            f"{source} lists {len(missing):,} files that do not exist: {abbreviate(missing)}."
        )
    return base, paths


def _has_camera(table: Table) -> bool:
    if table.header:
        return "camera" in table.columns
    return len(table.first_cells) > 2


def _base_folder(source: Path, paths: list[str], root: Path, suffixes: Collection[str]) -> Path:
    """Returns the folder from which most of the paths lead to a file. The first wins a tie."""
    sample = paths[:: max(len(paths) // _SAMPLED_PATHS, 1)]
    subfolders = folders.subfolders(root)
    namesakes = [folder for folder in subfolders if folder.name.lower() in source.stem.lower()]
    candidates = dict.fromkeys([source.parent, root, *namesakes, *subfolders[:_SAMPLED_SUBFOLDERS]])

    def count_hits(base: Path) -> int:
        return sum(_leads_to_file(base, path, suffixes) for path in sample)

    return max(candidates, key=count_hits)


def _leads_to_file(base: Path, path: str, suffixes: Collection[str]) -> bool:
    """Whether the path exists as it is, or with a suffix that the list leaves off."""
    if _exists(base / path):
        return True
    if folders.suffix_of(path) in suffixes:
        return False
    return any(_exists(f"{base / path}.{suffix}") for suffix in suffixes)


def _exists(path: Path | str) -> bool:
    # Unlike Path.exists, this takes any text: a name that is too long simply does not exist.
    return os.path.exists(path)  # noqa: PTH110


def _loose(path: str) -> str:
    return normal_name(path).casefold()


def _loose_index(base: Path, suffixes: Collection[str]) -> dict[str, str]:
    """Maps loose spellings to the files below `base`.

    Lists from Windows or macOS differ from the disk in case, and many leave off the suffix.
    """
    paths = folders.files_below(base, suffixes)
    without_suffix = {_loose(path.rpartition(".")[0]): path for path in paths}
    with_suffix = {_loose(path): path for path in paths}
    return without_suffix | with_suffix
