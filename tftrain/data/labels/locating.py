"""Finds the files that a list names, wherever its paths start and however they are spelled."""

import collections
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from tftrain.console import log
from tftrain.data.faults import raise_or_collect
from tftrain.data.labels import folders
from tftrain.data.labels.listing import normal_name
from tftrain.data.labels.path_tails import TailIndex, ambiguous_name, shared_file, with_slashes
from tftrain.data.store_paths import exists
from tftrain.errors import InputError, abbreviate

# The search for the folder that a list's paths start from tries about this many of each.
_SAMPLED_PATHS = 200
_SAMPLED_SUBFOLDERS = 20
_MIN_SHARE_IN_BASE = 0.9
_MEDIA_FOLDERS = ("image", "images", "img", "imgs", "jpegimages", "video", "videos", "clips")
_VALIDATION = re.compile(r"valid(ation)?")
_ABSOLUTE = re.compile(r"/|\w+:/")  # Also with a drive's letter, or as a URL.


def locate(
    source: Path,
    rows: Sequence[tuple[int, str]],
    root: Path,
    suffixes: Collection[str],
    split: str = "",
) -> tuple[Path, list[str]]:
    """Finds the files that a list names.

    A file that is missing stays in the list, so that it is counted when it is due to be loaded.

    Args:
        source: The list's file.
        rows: Each row's line number and path.
        root: The data set's folder.
        suffixes: Those that a listed file may have.
        split: What the list's split column calls these rows, if it has one.

    Returns:
        The folder that the paths start from, and each path as it is spelled on disk.
    """
    paths = [with_slashes(path) for _, path in rows]
    title = split or source.stem
    base = _base_folder(source, title, paths, root, suffixes)
    matches = _matches_below(base, paths, suffixes)
    if not any(matches):
        base = root
        matches = _matches_by_tail(source, title, rows, root, suffixes)
    if not any(matches):
        raise InputError(
            f"{source}, line {rows[0][0]}: {paths[0]!r} does not exist, nor does any other file "
            f"that it lists. Paths should start from the list's folder or from data.root ({root}). "
            "If they are in another column, set data.path_column."
        )

    missing = []
    for index, ((line, _), found) in enumerate(zip(rows, matches, strict=True)):
        if len(found) == 1:
            paths[index] = found[0]
        elif found:
            raise_or_collect(ambiguous_name(f"{source}, line {line}", paths[index], found))
        else:
            missing.append(f"line {line} ({paths[index]})")
    if missing:
        log.warning(
            f"{source} lists {len(missing):,} files that do not exist: {abbreviate(missing)}."
        )
    return base, paths


def _base_folder(
    source: Path, title: str, paths: list[str], root: Path, suffixes: Collection[str]
) -> Path:
    """Returns the folder from which most of the paths lead to a file."""
    sample = paths[:: max(len(paths) // _SAMPLED_PATHS, 1)]
    subfolders = folders.subfolders(root)
    namesakes = [folder for folder in subfolders if _is_namesake(folder.name, title)]
    if source.parent != root and _is_namesake(source.parent.name, title):
        namesakes.append(source.parent)
    media = [folder for folder in subfolders if folder.name.lower() in _MEDIA_FOLDERS]
    # These folders may hold a million files, and are not listed.
    inner = [
        parent / spelling
        for parent in dict.fromkeys([source.parent, *namesakes])
        for name in _MEDIA_FOLDERS
        for spelling in (name, name.title())
        if parent != root and exists(parent / spelling)
    ]
    own = namesakes + inner
    others = subfolders[:_SAMPLED_SUBFOLDERS]
    found = {
        folder: [path for path in sample if _leads_to_file(folder, path, suffixes)]
        for folder in dict.fromkeys([source.parent, root, *own, *media, *others])
    }
    hits = {folder: len(found[folder]) for folder in found}
    found_anywhere = set().union(*found.values())
    # val/ is meant even if it lacks a few files, and train/ happens to have all of their names.
    if any(hits[folder] > len(sample) / 2 for folder in own):
        hits = {folder: hits[folder] for folder in (source.parent, root, *own)}
    elif not hits[root] and max(hits.values()) < _MIN_SHARE_IN_BASE * len(found_anywhere):
        return root  # The files are spread over folders, and are then found by their names.
    most = max(hits.values())
    for group in ([source.parent], [root], namesakes, own, media, others):
        best = {folder.resolve(): folder for folder in reversed(group) if hits.get(folder) == most}
        if len(best) > 1:
            names = abbreviate(sorted(best.values()))
            raise InputError(
                f"The paths in {source} lead to files from several folders: {names}. Put the "
                "right folder before each path, or move the list into that folder."
            )
        if best:
            return best.popitem()[1]
    return root


def _is_namesake(folder_name: str, title: str) -> bool:
    """Whether a list's name has a folder's in it, as val_labels has Validation."""
    return _VALIDATION.sub("val", folder_name.lower()) in _VALIDATION.sub("val", title.lower())


def _leads_to_file(base: Path, path: str, suffixes: Collection[str]) -> bool:
    """Whether the path exists as it is, or with a suffix that the list leaves off."""
    whole = base / path
    if exists(whole):
        return True
    if folders.suffix_of(path) in suffixes:
        return False
    spellings = (spelling for suffix in suffixes for spelling in (suffix, suffix.upper()))
    return any(exists(base / f"{path}.{spelling}") for spelling in spellings)


def _loose(path: str) -> str:
    return normal_name(path).casefold()


def _matches_below(base: Path, paths: list[str], suffixes: Collection[str]) -> list[list[str]]:
    """Returns the files that each path may mean, from `base`.

    Lists from Windows or macOS differ from the disk in case, and many leave off the suffix.
    """
    matches = [[path] if exists(base / path) else [] for path in paths]
    if all(matches):
        return matches
    with_suffix = collections.defaultdict(list)
    without_suffix = collections.defaultdict(list)
    for path in folders.files_below(base, suffixes):
        with_suffix[_loose(path)].append(path)
        without_suffix[_loose(path.rpartition(".")[0])].append(path)
    for index, path in enumerate(paths):
        if not matches[index]:
            found = with_suffix.get(_loose(path)) or without_suffix.get(_loose(path), [])
            matches[index] = [other for other in found if other.startswith(path)] or found
    return matches


def _matches_by_tail(
    source: Path, title: str, rows: Sequence[tuple[int, str]], root: Path, suffixes: Collection[str]
) -> list[list[str]]:
    """Returns the files anywhere below the root whose paths end as each listed one does."""

    def stem(name: str) -> str:
        has_suffix = folders.suffix_of(name) in suffixes
        return _loose(name.rpartition(".")[0] if has_suffix else name)

    index = TailIndex(root, folders.files_below(root, suffixes), stem)
    listed_as: dict[str, str] = {}
    matches = []
    for line, text in rows:
        listed = with_slashes(text)
        found = index.matches(listed)
        if folders.suffix_of(listed) in suffixes:
            found = [path for path in found if folders.suffix_of(path) == folders.suffix_of(listed)]
        # Only a path from another machine may name folders that the file is not in.
        if not _ABSOLUTE.match(listed):
            found = [p for p in found if index.agrees(listed, p) or listed.endswith(f"/{p}")]
        found = [path for path in found if _is_namesake(path.split("/")[0], title)] or found
        if len(found) == 1 and listed_as.setdefault(found[0], listed) != listed:
            raise shared_file(f"{source}, line {line}", listed, listed_as[found[0]], found[0])
        matches.append(found)
    if listed_as:
        path, listed = next(iter(listed_as.items()))
        log.info(f"The files of {source} are found by their names: {listed} is {root / path}.")
    return matches
