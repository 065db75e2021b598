"""Tells class folders from trees that only look like them."""

import collections
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from tftrain.console import log
from tftrain.data.labels.split_names import SPLIT_NAMES, is_split_name, splits_in, words_in
from tftrain.errors import InputError, abbreviate

# Folders that are named for what kind of files they hold, and not for a class.
_KINDS_OF_FILES = frozenset((
    "images", "image", "imgs", "img", "jpegimages", "pictures", "pics", "photos", "videos", "video",
    "clips", "frames", "rawframes", "clouds", "points", "meshes", "files", "data", "labels",
    "annotations", "masks", "unknown", "unlabeled", "unlabelled",
))  # fmt: skip
# Words for where or when files were recorded, by which people divide a class's folder.
_SOURCES = frozenset((
    "batch", "cam", "camera", "chunk", "clip", "day", "fold", "part", "person", "run", "scene",
    "seq", "sequence", "session", "shard", "site", "source", "subject", "take", "track", "tracklet",
    "vid", "video",
))  # fmt: skip
_DATE = re.compile(r"(?<!\d)(19|20)\d\d([-_.]?\d\d){0,2}(?!\d)")
_AS_THEY_ARE = "If these folders are the classes, set data.layout=folders."

# Each top folder's subfolders, with their numbers of examples. "" counts those directly in it.
_Tree = Mapping[str, collections.Counter[str]]


def top_folders(paths: Sequence[str]) -> set[str]:
    """Returns the first folder of each path that has one."""
    return {path.partition("/")[0] for path in paths if "/" in path}


def could_be_classes(names: Collection[str]) -> bool:
    """Whether any of these folders has another name than such as images/, masks/ or test/."""
    kinds = [name for name in names if name.lower() in _KINDS_OF_FILES]
    if len(names) == 1:
        return not kinds and not any(name.lower() in SPLIT_NAMES["eval"] for name in names)
    return len(kinds) < len(names)


def require_class_folders(folder: Path, paths: Sequence[str]) -> None:
    """Refuses a folder whose subfolders seem to be splits, data sets or groups of classes.

    `paths` are those of the examples below it.
    """
    tree: _Tree = collections.defaultdict(collections.Counter)
    for path in paths:
        top, *below = path.split("/", maxsplit=2)
        if below:
            tree[top][below[0] if len(below) > 1 else ""] += 1
    _refuse_splits(folder, tree)
    _refuse_data_sets(folder, tree)
    _refuse_split_among_classes(folder, tree)
    _refuse_nested_classes(folder, tree)


def _refuse_splits(folder: Path, tree: _Tree) -> None:
    """Looks for such as seg_train/ and seg_test/. Among many classes may be a "test tube"."""
    training = [name for name in tree if splits_in(name) == {"train"}]
    evaluation = [name for name in tree if splits_in(name) == {"eval"}]
    if training and evaluation and 2 * len(training + evaluation) >= len(tree):
        raise InputError(
            f"The folders in {folder} look like splits, and not like classes. Set "
            f"data.train={folder / training[0]} and data.eval={folder / evaluation[0]}, or name "
            f"their lists with those keys. {_AS_THEY_ARE}"
        )


def _refuse_data_sets(folder: Path, tree: _Tree) -> None:
    data_sets = [top for top, inner in tree.items() if any(map(_is_training_split, inner))]
    # A group of vehicles may have a class "train", but then it has no "test" beside it.
    data_sets = [top for top in data_sets if all(map(_is_split_or_kind, tree[top]))]
    if data_sets:
        alternative = " If they are the classes, set data.layout=class_splits."
        raise InputError(
            f"{folder} holds data sets with splits of their own, and not classes: "
            f"{abbreviate(data_sets)}. Make one of them data.root, such as "
            f"{folder / data_sets[0]}.{alternative if len(data_sets) > 1 else ''}"
        )


def _is_training_split(name: str) -> bool:
    return "train" in splits_in(name)


def _is_split_or_kind(name: str) -> bool:
    return not name or bool(splits_in(name)) or name.lower() in _KINDS_OF_FILES


def _refuse_split_among_classes(folder: Path, tree: _Tree) -> None:
    """Looks for such as holdout/cat/ and holdout/dog/ beside cat/ and dog/."""
    for top, inner in tree.items():
        repeated = [name for name in inner if name in tree and name != top]
        if repeated and len(repeated) == len(inner):
            raise InputError(
                f"{folder / top} holds the same classes as {folder} ({abbreviate(repeated)}), so "
                f"it is no class itself. Set data.eval={folder / top}, or move it away. "
                f"{_AS_THEY_ARE}"
            )


def _refuse_nested_classes(folder: Path, tree: _Tree) -> None:
    groups = [top for top, inner in tree.items() if _is_group_of_classes(top, inner)]
    if not groups:
        return
    first = groups[0]
    inner_classes = abbreviate((f"{top}/{name}" for top in groups for name in tree[top]), limit=4)
    if 2 * len(groups) < len(tree):
        log.warning(
            f"The subfolders of {abbreviate(groups)} in {folder} do not count as classes: "
            f"{inner_classes}. If they should, set data.layout=nested. {_AS_THEY_ARE}"
        )
    elif len(tree) == 1:
        raise InputError(
            f"{folder} has only the class {first!r}, which holds folders ({inner_classes}). If "
            f"those are the classes, make {folder / first} data.root, or name it with data.train "
            "or data.eval."
        )
    elif any(tree[top].keys() & tree[first].keys() for top in groups[1:]):
        raise InputError(
            f"{abbreviate(groups)} in {folder} have subfolders of the same names "
            f"({abbreviate(tree[first], limit=4)}), so they look like variants of one data set. "
            f"Make one of them data.root, such as {folder / first}, or name it with data.train or "
            f"data.eval. {_AS_THEY_ARE} If each of their subfolders is, set data.layout=nested."
        )
    else:
        raise InputError(
            f"{folder} has folders within folders, and either could be the classes. Set "
            f"data.layout=folders for {abbreviate(tree, limit=4)}, or data.layout=nested for "
            f"{inner_classes}."
        )


def _is_group_of_classes(top: str, inner: collections.Counter[str]) -> bool:
    """Whether a folder's examples lie in several subfolders that could each be a class."""
    names = [name for name in inner if name]
    if len(names) < 2 or 2 * inner[""] >= inner.total():
        return False
    has_one_example_each = all(inner[name] == 1 for name in names)
    if has_one_example_each and all(re.search(r"\d", name) for name in names):
        return False
    return not all(_names_a_source(name, top) for name in names)


def _names_a_source(name: str, top: str) -> bool:
    """Whether a subfolder is named as session2, 2024-05-01 or v_diving_01 in diving/ are."""
    words = words_in(name)
    if is_split_name(name):
        return False
    if _SOURCES.intersection(words) or _DATE.search(name):
        return True
    is_numbered = name[-1].isdigit()
    return is_numbered and (top.lower() in name.lower() or words[:1] == ["v"])
