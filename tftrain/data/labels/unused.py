"""Finds the label files and folders of a data set that its layout does not use."""

import functools
import itertools
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from tftrain.data.labels import folders
from tftrain.data.labels.readings import quietly
from tftrain.data.labels.split_names import splits_in, words_in
from tftrain.errors import abbreviate

LIST_SUFFIXES = ("csv", "tsv", "txt")
HOW_TO_LIST = (
    "Write the labels to train.csv and val.csv, with the header path,label and a row for each file."
)

_LABEL_FOLDERS = ("annotations", "labels", "lists", "meta", "metadata", "splits")
_LABEL_WORDS = frozenset(("annotation", "annotations", "label", "labels", "metadata", "via"))
_OTHER_FORMATS = {
    "json": "JSON",
    "jsonl": "JSON Lines",
    "xml": "XML",
    "yaml": "YAML",
    "yml": "YAML",
    "mat": "MATLAB files",
    "xls": "spreadsheets",
    "xlsx": "spreadsheets",
    "ods": "spreadsheets",
    "pkl": "pickles",
}
_ARCHIVES = ("7z", "bz2", "gz", "rar", "tar", "tgz", "xz", "zip")
_HEAD_BYTES = 4096
_SEARCHED_FOLDERS = 50


def files_near(root: Path) -> list[Path]:
    """Returns the files in the root and in its folders of labels, such as annotations/."""
    paths = folders.entries(root)
    for folder in folders.subfolders(root):
        if folder.name.lower() in _LABEL_FOLDERS:
            paths += folders.entries(folder)
    return [path for path in paths if not folders.is_clutter(path.name) and path.is_file()]


def is_list(path: Path) -> bool:
    """Whether a file has the suffix of a list. A competition's sample of answers is none."""
    has_suffix = folders.suffix_of(path.name) in LIST_SUFFIXES
    return has_suffix and "submission" not in words_in(path.stem)


def lists_of_splits(root: Path) -> list[Path]:
    """Returns the lists in or near the root whose names have a word for one split."""
    return [path for path in files_near(root) if is_list(path) and len(splits_in(path.stem)) == 1]


def labels_examples(path: Path, suffixes: Collection[str]) -> bool:
    """Whether a list's first lines name a file of these suffixes, and say more about it."""
    suffix = rf"\.({'|'.join(suffixes)})"
    pattern = rf'{suffix}"?[ \t,;|]+[\w"]|[\t,;|].*{suffix}\b'
    return bool(re.search(pattern, _head(path), re.IGNORECASE))


def first_row_width(path: Path) -> int:
    """Returns roughly how many cells a list's first line has, even if it is no valid table."""
    line, _, _ = _head(path).strip().partition("\n")
    return len(re.split(r"[\t,;|]|(?<=\.\w{3}) +|(?<=\.\w{4}) +| +(?=\d+$)", line.strip()))


def looks_like_labels(path: Path) -> bool:
    """Whether a file in a format that is not read is named for a split or for labels."""
    if folders.suffix_of(path.name) not in _OTHER_FORMATS:
        return False
    return bool(splits_in(path.stem) or _LABEL_WORDS.intersection(words_in(path.stem)))


def holds_examples(folder: Path, suffixes: Collection[str]) -> bool:
    """Whether the first few folders below this one have a file of these suffixes."""

    def search() -> bool:
        for _, names in itertools.islice(folders.walk(folder), _SEARCHED_FOLDERS):
            if any(folders.suffix_of(name) in suffixes for name in names):
                return True
        return False

    return bool(quietly(search))


def advice(root: Path, folder: Path) -> str:
    """Says where the labels seem to be, for a refusal of a folder that has no classes.

    The text starts with a space, or is empty if nothing near the root or the folder tells.
    """
    paths = list(dict.fromkeys(files_near(root) + files_near(folder)))
    for subfolder in folders.subfolders(folder)[:_SEARCHED_FOLDERS]:
        paths += quietly(functools.partial(folders.entries, subfolder)) or []
    others = [path for path in paths if folders.suffix_of(path.name) in _OTHER_FORMATS]
    others = [path for path in others if looks_like_labels(path)] or others
    lists = [path for path in paths if is_list(path) and not folders.is_clutter(path.name)]
    archives = [path for path in paths if folders.suffix_of(path.name) in _ARCHIVES]
    text = ""
    if others:
        name = _OTHER_FORMATS[folders.suffix_of(others[0].name)]
        text += (
            f" The labels seem to be in {name} ({names_from(root, others)}), a format that is not "
            f"read. {HOW_TO_LIST}"
        )
    if lists:
        text += (
            f" If one of {names_from(root, lists)} lists the files with their labels, name it "
            "with data.train or data.eval."
        )
    if archives:
        text += f" Archives are not read, so unpack {names_from(root, archives)}."
    return text


def names_from(root: Path, paths: Iterable[Path]) -> str:
    """Joins the first few paths, each from the root if it is below that."""
    short = (path.relative_to(root) if path.is_relative_to(root) else path for path in paths)
    return abbreviate(dict.fromkeys(short), limit=4)


def _head(path: Path) -> str:
    """Returns a file's start, well enough to find suffixes and delimiters, even in UTF-16."""
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES).replace(b"\0", b"").decode("latin-1")
    except OSError:
        return ""
