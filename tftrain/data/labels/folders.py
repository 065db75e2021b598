"""Lists the files in a data set's folders, and skips what file managers leave in them."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

from tftrain.data.labels.listing import Item, Listing, normal_name
from tftrain.errors import InputError, abbreviate

_CLUTTER_FOLDERS = ("__MACOSX", "@eaDir")
# A folder with more subfolders than this holds classes, and searching those would take long.
_MAX_SEARCHED_SUBFOLDERS = 8


def suffix_of(name: str) -> str:
    """Returns what follows the last dot, in lower case, or "" if there is no dot."""
    return name.rpartition(".")[2].lower() if "." in name else ""


def is_visible(name: str) -> bool:
    """Whether a file or folder is neither hidden nor a file manager's own."""
    return not name.startswith(".") and name not in _CLUTTER_FOLDERS


def entries(folder: Path) -> list[Path]:
    """Returns the visible files and folders directly in a folder, sorted."""
    try:
        return sorted(path for path in folder.iterdir() if is_visible(path.name))
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from None


def subfolders(folder: Path) -> list[Path]:
    """Returns the visible folders directly in a folder, sorted."""
    return [path for path in entries(folder) if path.is_dir()]


def child(folder: Path, names: Iterable[str]) -> Path | None:
    """Returns the first of `names` that the folder holds, in any letter case."""
    by_name = {path.name.lower(): path for path in entries(folder)}
    for name in names:
        if name.lower() in by_name:
            return by_name[name.lower()]
    return None


def find_folder(root: Path, test: Callable[[Path], object], depth: int = 2) -> Path | None:
    """Returns the first folder that passes the test.

    It looks in `root` and a little below, since archives unpack into folders of their own.
    """
    if test(root):
        return root
    if depth == 0:
        return None
    candidates = subfolders(root)
    if len(candidates) > _MAX_SEARCHED_SUBFOLDERS:
        return None
    for candidate in candidates:
        match = find_folder(candidate, test, depth - 1)
        if match:
            return match
    return None


def walk(folder: Path) -> Iterator[tuple[str, list[str]]]:
    """Yields each folder's relative path, ending in a slash or empty, and its visible files."""
    for parent, folder_names, file_names in os.walk(folder, followlinks=True):
        here = Path(parent).resolve()
        # A link to a folder above would lead round in circles.
        folder_names[:] = [
            name
            for name in folder_names
            if is_visible(name) and not here.is_relative_to((here / name).resolve())
        ]
        relative = Path(parent).relative_to(folder).as_posix()
        prefix = "" if relative == "." else f"{relative}/"
        yield prefix, [name for name in file_names if is_visible(name)]


def files_below(folder: Path, suffixes: Collection[str]) -> list[str]:
    """Returns relative paths, in an order that no file system or locale changes."""
    paths = []
    for prefix, names in walk(folder):
        paths += [prefix + name for name in names if suffix_of(name) in suffixes]
    return sorted(paths, key=normal_name)


def natural_order(name: str) -> list[str | int]:
    """Returns a sort key that puts frame_9 before frame_10."""
    pieces = re.split(r"(\d+)", name)  # Text and digits alternate, with text first.
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def class_folders(folder: Path, paths: Iterable[str], suffixes: Collection[str]) -> Listing:
    """Labels each of `paths`, which are below `folder`, by its first folder."""
    items = [Item(path, normal_name(path.partition("/")[0])) for path in paths if "/" in path]
    if not items:
        raise InputError(
            f"{folder} is empty, or has no class folder with files of a known kind "
            f"({_kinds(suffixes)}). Put each class's files in a folder named after it."
        )
    return Listing(folder, folder, items)


def unlabelled(
    path: Path, suffixes: Collection[str], paths: Sequence[str] | None = None
) -> Listing:
    """Lists one file, or those below a folder, all as the first class.

    `paths`, if given, takes the place of the search below the folder.
    """
    if path.is_file():
        return Listing(path, path.parent, [Item(path.name, "0")])
    if paths is None:
        paths = files_below(path, suffixes)
    if not paths:
        raise InputError(f"{path} has no file of a known kind ({_kinds(suffixes)}).")
    return Listing(path, path, [Item(relative, "0") for relative in paths])


def _kinds(suffixes: Collection[str]) -> str:
    return abbreviate(sorted(suffixes), limit=20)
