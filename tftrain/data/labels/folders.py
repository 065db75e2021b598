"""Walks a data set's folders, past what file managers leave in them."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

from tftrain.data.labels.listing import Item, Listing, normal_name
from tftrain.errors import InputError, abbreviate


def suffix_of(name: str) -> str:
    return name.rpartition(".")[2].lower() if "." in name else ""


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir")


def entries(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if is_visible(path.name))
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from None


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def child(folder: Path, names: Iterable[str]) -> Path | None:
    """Returns the first of `names` that the folder holds, in any letter case."""
    held = {path.name.lower(): path for path in entries(folder)}
    return next((held[name.lower()] for name in names if name.lower() in held), None)


def find_folder(root: Path, test: Callable[[Path], object], depth: int = 2) -> Path | None:
    """Looks in `root` and a little below, since archives unpack into folders of their own."""
    if test(root):
        return root
    # A folder with many subfolders holds classes, and searching those would take long.
    if depth and len(below := subfolders(root)) <= 8:
        return next(filter(None, (find_folder(path, test, depth - 1) for path in below)), None)
    return None


def walk(folder: Path) -> Iterator[tuple[str, list[str]]]:
    """Yields each folder's relative path, ending in a slash or empty, and its visible files."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent).resolve()
        # A link to a folder above would lead round in circles.
        folders[:] = [
            name
            for name in folders
            if is_visible(name) and not here.is_relative_to((here / name).resolve())
        ]
        prefix = Path(parent).relative_to(folder).as_posix()
        yield ("" if prefix == "." else f"{prefix}/"), [name for name in names if is_visible(name)]


def files_below(folder: Path, suffixes: Collection[str]) -> list[str]:
    """Returns relative paths, in an order that no file system or locale changes."""
    found = (prefix + name for prefix, names in walk(folder) for name in names)
    return sorted((path for path in found if suffix_of(path) in suffixes), key=normal_name)


def natural_order(name: str) -> list[str | int]:
    """Puts frame_9 before frame_10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))]


def class_folders(folder: Path, paths: Iterable[str], suffixes: Collection[str]) -> Listing:
    """Labels each of `paths`, which are below `folder`, by its first folder."""
    items = [Item(path, normal_name(path.partition("/")[0])) for path in paths if "/" in path]
    if not items:
        raise InputError(
            f"{folder} is empty, or has no class folder with files of a known kind "
            f"({abbreviate(sorted(suffixes), 20)}). Put each class's files in a folder named "
            "after it."
        )
    return Listing(folder, folder, items)


def unlabelled(
    path: Path, suffixes: Collection[str], paths: Sequence[str] | None = None
) -> Listing:
    """One file, or those below a folder, all as the first class. `paths` overrides the search."""
    if path.is_file():
        return Listing(path, path.parent, [Item(path.name, "0")])
    paths = files_below(path, suffixes) if paths is None else paths
    if not paths:
        raise InputError(
            f"{path} has no file of a known kind ({abbreviate(sorted(suffixes), 20)})."
        )
    return Listing(path, path, [Item(found, "0") for found in paths])
