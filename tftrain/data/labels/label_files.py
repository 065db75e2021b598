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

_SAMPLE = 200


def clean_labels(labels: Iterable[str], source: Path) -> dict[str, str]:
    """Maps each label as typed to its class: 3.0 is 3, and "Cat" goes with a commoner "cat"."""
    counts = collections.Counter(labels)
    spelling: dict[str, str] = {}
    classes = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        name = normal_name(re.sub(r"^(-?\d+)[.,]0+$", r"\1", label))
        # Single letters stay apart: in a data set of characters, A is not a.
        classes[label] = spelling.setdefault(name.casefold() if len(name) > 1 else name, name)
        if classes[label] != name:
            log.warning(f"{source} has {name!r} and {classes[label]!r}. They count as one class.")
    return classes


def locate(
    source: Path, rows: Sequence[tuple[int, str]], root: Path, suffixes: Collection[str]
) -> tuple[Path, list[str]]:
    """Finds the folder that a list's paths start from, and each path as it is spelled on disk.

    A file that is missing stays in the list, so that it is counted when its turn comes.
    """
    paths = [path.replace("\\", "/").removeprefix("./") for _, path in rows]
    sample = paths[:: max(len(paths) // _SAMPLE, 1)]
    named = [path for path in folders.subfolders(root) if path.name.lower() in source.stem.lower()]
    bases = list(dict.fromkeys([source.parent, root, *named, *folders.subfolders(root)[:20]]))
    base = max(bases, key=lambda base: sum(_exists(base, path, suffixes) for path in sample))
    absent = [place for place, path in enumerate(paths) if not os.path.exists(base / path)]  # noqa: PTH110
    on_disk = _loose_index(base, suffixes) if absent else {}
    missing = [place for place in absent if _loose(paths[place]) not in on_disk]
    for place in absent:
        paths[place] = on_disk.get(_loose(paths[place]), paths[place])
    if len(missing) == len(paths):
        raise InputError(
            f"{source}, line {rows[0][0]}: {paths[0]!r} does not exist, nor does any other file "
            f"that it lists. Paths should start from the list's folder or from data.root ({root})."
        )
    if missing:
        places = abbreviate(f"line {rows[place][0]} ({paths[place]})" for place in missing)
        log.warning(f"{source} lists {len(missing):,} files that do not exist: {places}.")
    return base, paths


def labelled_files(
    table: Table, root: Path, suffixes: Collection[str], camera: bool = False
) -> Listing:
    """Reads rows of a path and a label, and with `camera` an optional third column."""
    has_camera = "camera" in table.columns if table.header else len(table.rows[0][1]) > 2
    rows = table.cells("path", "label", *(["camera"] if camera and has_camera else []))
    base, paths = locate(table.path, [(n, cells[0]) for n, cells in rows], root, suffixes)
    classes = clean_labels((cells[1] for _, cells in rows), table.path)
    pairs = zip(paths, rows, strict=True)
    return Listing(table.path, base, [Item(p, classes[c[1]], *c[2:]) for p, (_, c) in pairs])


def _exists(base: Path, path: str, suffixes: Collection[str]) -> bool:
    endings = [""] if folders.suffix_of(path) in suffixes else ["", *(f".{x}" for x in suffixes)]
    # Unlike Path.exists, this takes any text: a name that is too long simply does not exist.
    return any(os.path.exists(f"{base / path}{ending}") for ending in endings)  # noqa: PTH110


def _loose(path: str) -> str:
    return normal_name(path).casefold()


def _loose_index(base: Path, suffixes: Collection[str]) -> dict[str, str]:
    """Lists from Windows or macOS differ from the disk in case, and many leave off the suffix."""
    paths = folders.files_below(base, suffixes)
    return {_loose(path.rpartition(".")[0]): path for path in paths} | {_loose(p): p for p in paths}
