"""Finds the shards of each split by their names."""

import collections
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tftrain.data.labels import folders
from tftrain.data.labels.split_names import splits_in, words_in
from tftrain.data.shards.array_record import ArrayRecordShard
from tftrain.data.shards.parquet import ParquetShard
from tftrain.data.shards.shard import Shard
from tftrain.data.shards.tar import TarShard
from tftrain.data.shards.tfrecord import TFRecordShard
from tftrain.errors import InputError, abbreviate

SplitNames = Mapping[str, Sequence[str]]  # What each split may be called, in order of preference.

SUFFIXES = "with the suffix .tfrecord, .array_record, .parquet or .tar"  # For messages.

_FORMATS: dict[str, type[Shard]] = {
    r"\.tfrec(ords?)?|^[^.]+(?=-\d+-of-\d+)": TFRecordShard,  # As in train-00000-of-01024.
    r"\.array_?record": ArrayRecordShard,
    r"\.parquet": ParquetShard,
    r"\.tar|\.tgz": TarShard,
}
_AFTER_SUFFIX = r"(\.gz)?(-\d+(-of-\d+)?)?(\.gz)?$"
_NUMBERED = re.compile(r"(?P<series>.*?)(?P<number>\d+)-of-(?P<total>\d{1,7})(?!\d)")
_COUNTED = re.compile(r"(?P<series>[^.]*?)(?P<number>\d+)(?P<suffix>\.\D+)")
# Of compressions that are not read, and of downloads that have not ended.
_UNREAD_SUFFIXES = ("bz2", "lz4", "xz", "zip", "zst", "crdownload", "incomplete", "part", "tmp")


def format_of(name: str) -> type[Shard] | None:
    """Returns the format that a file's name stands for, if it is that of a shard."""
    for pattern, kind in _FORMATS.items():
        if re.search(f"({pattern}){_AFTER_SUFFIX}", name, re.IGNORECASE):
            return kind
    return None


def open_shard(path: Path) -> Shard:
    """Returns the shard at a path whose name is that of one."""
    kind = format_of(path.name)
    assert kind
    return kind(path)


def shards_in(path: Path) -> list[Path]:
    """Returns a file if it is a shard, or the shards directly in a folder, in order."""
    paths = folders.entries(path) if path.is_dir() else [path]
    shards = [path for path in paths if format_of(path.name) and not path.is_dir()]
    return sorted(shards, key=lambda path: folders.natural_order(path.name))


def named_shards(root: Path, name: str) -> list[Path]:
    """Returns the shards of a file, a folder, or a pattern such as part-*.tar, from the root."""
    path = root / name
    if path.exists():
        return shards_in(path)
    matches = folders.matching(path.parent, path.name) if path.parent.is_dir() else []
    matches.sort(key=lambda match: folders.natural_order(match.name))
    return [shard for match in matches for shard in shards_in(match)]


def shards_by_split(root: Path, split_names: SplitNames) -> dict[str, list[Path]]:
    """Returns the shards of each split that has any, and as "" those that no split takes.

    They are in the root or a little below it, as in Hugging Face's data/.

    Raises:
        InputError: Several folders have shards.
    """
    parents = list(folders.find_folders(root, lambda path: _in_folder(path, split_names)))
    if len(parents) > 1:
        raise InputError(
            f"Several folders have shards: {abbreviate(parents)}. Make one of them data.root, or "
            "name them with data.train and data.eval."
        )
    return _in_folder(parents[0], split_names) if parents else {}


def require_one_format(paths: Sequence[Path]) -> None:
    """Refuses shards of several formats, which are likely the same examples twice."""
    by_format = {format_of(path.name): path for path in reversed(paths)}
    if len(by_format) > 1:
        raise InputError(
            f"One split has shards of several formats: {abbreviate(sorted(by_format.values()))}. "
            "Keep one, or choose with a pattern in data.train or data.eval, such as train*.tar."
        )


def missing_shards(paths: Sequence[Path]) -> list[str]:
    """Names the gaps among such as -00003-of-00008, and refuses a mix of two sets."""
    by_series = collections.defaultdict(list)
    for path in paths:
        if match := _NUMBERED.match(path.name):
            by_series[path.parent, match["series"]].append(match)
    return [name for (folder, _), matches in by_series.items() for name in _gaps(folder, matches)]


def require_one_set(paths: Sequence[Path]) -> None:
    """Refuses a shard beside its gzipped copy, or beside a series that says it is complete."""
    by_plain_name: dict[Path, Path] = {}
    for path in paths:
        plain = re.sub(r"\.gz\b", "", path.name.replace(".tgz", ".tar.gz"))
        rival = by_plain_name.setdefault(path.with_name(plain), path)
        if rival != path:
            raise _two_sets_error(path.parent, rival.name, path.name)
    series = {path.parent: path.name for path in paths if _NUMBERED.match(path.name)}
    for path in paths:
        if path.parent in series and not _NUMBERED.match(path.name):
            raise _two_sets_error(path.parent, path.name, series[path.parent])


def left_out_beside(paths: Sequence[Path]) -> list[str]:
    """Names what seems to belong with these shards, and is not among them.

    That is a gap in a plain count, a shard in a subfolder, or one with a further suffix.
    """
    names = []
    by_series = collections.defaultdict(set)
    for path in paths:
        if not _NUMBERED.match(path.name) and (match := _COUNTED.fullmatch(path.name)):
            by_series[match["series"], match["suffix"], len(match["number"])].add(match["number"])
    for (series, suffix, digits), texts in by_series.items():
        numbers = set(map(int, texts))
        if max(numbers) - min(numbers) < 2 * len(numbers):  # Or else they are ids, and no count.
            gaps = sorted(set(range(min(numbers), max(numbers))) - numbers)
            names += [f"{series}{number:0{digits}d}{suffix}" for number in gaps]
    for folder in dict.fromkeys(path.parent for path in paths):
        for entry in folders.entries(folder):
            if entry.is_dir():
                if splits_in(folder.name) and shards_in(entry):
                    names.append(f"{folder.name}/{entry.name}/")
            elif folders.suffix_of(entry.name) in _UNREAD_SUFFIXES and format_of(entry.stem):
                is_of_split = words_in(entry.stem) == words_in(paths[0].name)
                if is_of_split and folder / entry.stem not in paths:
                    names.append(entry.name)
    return names


def _two_sets_error(folder: Path, first: str, second: str) -> InputError:
    return InputError(
        f"{folder} has both {first} and {second}, which are of two sets of shards. Remove the "
        "older set, or choose with a pattern in data.train or data.eval."
    )


def _gaps(folder: Path, matches: list[re.Match[str]]) -> list[str]:
    first = matches[0]
    total = int(first["total"])
    by_number: dict[int, re.Match[str]] = {}
    for match in matches:
        rival = by_number.setdefault(int(match["number"]), match)
        if rival is not match or int(match["total"]) != total:
            other = first if rival is match else rival
            raise _two_sets_error(folder, other.string, match.string)
    lowest = 1 if total in by_number else 0  # Some writers count from 1.
    missing = [number for number in range(lowest, lowest + total) if number not in by_number]
    digits = len(first["number"])
    return [f"{first['series']}{number:0{digits}d}-of-{first['total']}" for number in missing]


def _in_folder(folder: Path, split_names: SplitNames) -> dict[str, list[Path]]:
    by_name: dict[str, list[Path]] = collections.defaultdict(list)
    for entry in sorted(folders.entries(folder), key=lambda path: folders.natural_order(path.name)):
        name = _split_name(entry.name, split_names)
        if name or format_of(entry.name):
            by_name[name] += shards_in(entry)
    found = {}
    for split, names in split_names.items():
        if preferred := next((name for name in names if by_name[name]), None):
            found[split] = by_name.pop(preferred)
    others = [path for paths in by_name.values() for path in paths]
    return found | {"": others} if others else found


def _split_name(entry: str, split_names: SplitNames) -> str:
    """Returns the name of a split that an entry has among its words, or else starts with.

    It has none if it is named for two splits, as trainval is.
    """
    split_of = {name: split for split, names in split_names.items() for name in names}
    starts = sorted((name for name in split_of if entry.lower().startswith(name)), key=len)
    words = [word for word in words_in(entry) if word in split_of]
    if len({split_of[word] for word in words}) > 1 or "trainval" in entry.lower():
        return ""
    if starts and ("_" in starts[-1] or not words):
        return starts[-1]
    return words[-1] if words else ""
