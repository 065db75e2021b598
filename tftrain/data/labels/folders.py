"""Lists the files in a data set's folders, and skips what file managers leave in them."""

import collections
import fnmatch
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from tftrain.console import log
from tftrain.data.labels.listing import Item, Listing, normal_name
from tftrain.data.store_paths import StorePath
from tftrain.errors import InputError, abbreviate

_CLUTTER_FOLDERS = ("__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information")
# Files that come with data, and that nobody takes for examples.
_CLUTTER_FILE = re.compile(
    r"(readme|licen[cs]e|copying|notice|citation|changelog|(md5|sha\d+)sums)([-_.].*)?"
    r"|.*\.(md|md5|sha1|sha256|url|lnk)|(eh)?thumbs\.db|desktop\.ini|n_frames|icon\r",
    re.IGNORECASE,
)
# A folder with more subfolders than this holds classes, and searching those would take long.
_MAX_SEARCHED_SUBFOLDERS = 8


class Contents(NamedTuple):
    """The files below a folder, by their relative paths."""

    examples: list[str]  # In an order that no file system or locale changes.
    skipped: list[str]  # Those of other kinds, without clutter.


def suffix_of(name: str) -> str:
    """Returns what follows the last dot, in lower case, or "" if there is no dot."""
    return name.rpartition(".")[2].lower() if "." in name else ""


def is_visible(name: str) -> bool:
    """Whether a file or folder is neither hidden nor a file manager's own."""
    return not name.startswith(".") and name not in _CLUTTER_FOLDERS


def is_clutter(name: str) -> bool:
    """Whether a file is such as README, LICENSE or Thumbs.db."""
    return bool(_CLUTTER_FILE.fullmatch(name))


def entries(folder: Path) -> list[Path]:
    """Returns the visible files and folders directly in a folder, sorted."""
    try:
        return sorted(path for path in folder.iterdir() if is_visible(path.name))
    except OSError as error:
        _refuse_unlisted(folder, error)


def subfolders(folder: Path) -> list[Path]:
    """Returns the visible folders directly in a folder, sorted."""
    return [path for path in entries(folder) if path.is_dir()]


def matching(folder: Path, pattern: str) -> list[Path]:
    """Returns the visible entries of a folder whose names fit a shell pattern, sorted."""
    return [path for path in entries(folder) if fnmatch.fnmatchcase(path.name, pattern)]


def child(folder: Path, names: Iterable[str]) -> Path | None:
    """Returns the first of `names` that the folder holds, in any letter case."""
    by_name = {path.name.lower(): path for path in entries(folder)}
    for name in names:
        if name.lower() in by_name:
            return by_name[name.lower()]
    return None


def find_folder(root: Path, test: Callable[[Path], object], depth: int = 2) -> Path | None:
    """Returns the first folder that `find_folders` does."""
    return next(find_folders(root, test, depth), None)


def find_folders(root: Path, test: Callable[[Path], object], depth: int = 2) -> Iterator[Path]:
    """Yields the folders that pass the test, but none that is inside another.

    It looks in `root` and a little below, since archives unpack into folders of their own. A
    folder that cannot be listed is skipped here, and refused if its files are wanted.
    """
    try:
        if test(root):
            yield root
            return
        candidates = subfolders(root) if depth else []
    except (InputError, OSError):
        return
    if len(candidates) <= _MAX_SEARCHED_SUBFOLDERS:
        for candidate in candidates:
            yield from find_folders(candidate, test, depth - 1)


def walk(folder: Path) -> Iterator[tuple[str, list[str]]]:
    """Yields each folder's relative path, ending in a slash or empty, and its visible files.

    Raises:
        InputError: A folder cannot be listed, or is a link that leads nowhere.
    """
    return _walk_in_store(folder, "") if isinstance(folder, StorePath) else _walk_on_disk(folder)


def _walk_in_store(folder: StorePath, prefix: str) -> Iterator[tuple[str, list[str]]]:
    folder_names, file_names = folder.folders_and_files()
    yield prefix, list(filter(is_visible, file_names))
    folder_names = sorted(filter(is_visible, folder_names))
    folder.list_ahead(folder_names)
    for name in folder_names:
        yield from _walk_in_store(folder / name, f"{prefix}{name}/")


def _walk_on_disk(folder: Path) -> Iterator[tuple[str, list[str]]]:
    def refuse(error: OSError) -> NoReturn:
        _refuse_unlisted(error.filename or folder, error)

    for parent, folder_names, file_names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent).resolve()
        # A link to a folder above would lead round in circles.
        folder_names[:] = sorted(
            name
            for name in folder_names
            if is_visible(name) and not here.is_relative_to((here / name).resolve())
        )
        for name in file_names:
            if "." not in name:
                _require_target(Path(parent, name))
        relative = Path(parent).relative_to(folder).as_posix()
        prefix = "" if relative == "." else f"{relative}/"
        yield prefix, [name for name in file_names if is_visible(name)]


def contents(folder: Path, suffixes: Collection[str]) -> Contents:
    """Sorts the files below a folder into those of these suffixes and the others."""
    examples = []
    skipped = []
    for prefix, names in walk(folder):
        for name in names:
            if suffix_of(name) in suffixes:
                examples.append(prefix + name)
            elif not is_clutter(name):
                skipped.append(prefix + name)
    return Contents(sorted(examples, key=normal_name), sorted(skipped))


def files_below(folder: Path, suffixes: Collection[str]) -> list[str]:
    """Returns relative paths, in an order that no file system or locale changes."""
    return contents(folder, suffixes).examples


def count_by_suffix(paths: Iterable[str]) -> str:
    """Returns such as "12 .pcd, 1 with no suffix"."""
    counts = collections.Counter(suffix_of(path.rpartition("/")[2]) for path in paths)
    return abbreviate(
        f"{count:,} .{suffix}" if suffix else f"{count:,} with no suffix"
        for suffix, count in counts.most_common()
    )


def report_skipped(folder: Path, skipped: Sequence[str]) -> None:
    """Warns of the files below a folder that are not read, and counts them by suffix."""
    if skipped:
        log.warning(
            f"{folder} has files that are not read, and are left out: {count_by_suffix(skipped)}, "
            f"such as {skipped[0]}. Convert any that are examples."
        )


def natural_order(name: str) -> list[str | int]:
    """Returns a sort key that puts frame_9 before frame_10."""
    pieces = re.split(r"(\d+)", name)  # Text and digits alternate, with text first.
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def class_folders(folder: Path, paths: Sequence[str], *, nested: bool = False) -> Listing:
    """Labels each of `paths`, which are below `folder`, by its first folder or by all of them."""
    items = []
    for path in paths:
        label = path.rpartition("/")[0] if nested else path.partition("/")[0]
        if "/" in path:
            items.append(Item(path, normal_name(label)))
    return Listing(folder, folder, items)


def unlabelled(path: Path, suffixes: Collection[str], found: Contents | None = None) -> Listing:
    """Lists one file, or those below a folder, all as the first class.

    `found`, if given, takes the place of the search below the folder.
    """
    if path.is_file():
        return Listing(path, path.parent, [Item(path.name, "0")])
    examples, skipped = found or contents(path, suffixes)
    if not examples:
        raise InputError(f"{path} has no file of a known kind ({kinds(suffixes, skipped)}).")
    report_skipped(path, skipped)
    return Listing(path, path, [Item(relative, "0") for relative in examples])


def kinds(suffixes: Collection[str], skipped: Sequence[str]) -> str:
    """Names the suffixes that are read, and counts the files that have others."""
    known = ", ".join(sorted(suffixes))
    return f"{known}; it has {count_by_suffix(skipped)}" if skipped else known


def _require_target(path: Path) -> None:
    """Refuses a link to a folder that is gone, which a walk lists among the files."""
    try:
        path.stat()
    except OSError as error:
        _refuse_unlisted(path, error)


def _refuse_unlisted(folder: Path | str, error: OSError) -> NoReturn:
    raise InputError(
        f"Cannot list {folder}: {error.strerror or error}. Make it readable, or move it out of "
        "the data set."
    ) from None
