"""Finds splits, classes and files in a data set's folders."""

import dataclasses
import os
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

from tftrain.errors import InputError, some, suggestion

_SPLIT_FOLDERS = {"train": ("train", "training"), "eval": ("val", "valid", "validation", "test")}


@dataclasses.dataclass(frozen=True, slots=True)
class Item:
    path: str  # Below its listing's folder, with forward slashes.
    label: str


@dataclasses.dataclass(frozen=True)
class Listing:
    """The labelled files of one split."""

    folder: Path
    items: list[Item]

    def classes(self) -> list[str]:
        return sorted({item.label for item in self.items})

    def labels(self, classes: Sequence[str]) -> list[int]:
        numbers = {name: number for number, name in enumerate(classes)}
        if unknown := [name for name in self.classes() if name not in numbers]:
            raise InputError(
                f"{self.folder} has classes that the training split lacks: {some(unknown)}."
                f"{suggestion(unknown[0], classes)} Rename or remove them."
            )
        return [numbers[item.label] for item in self.items]


def existing_root(root: str) -> Path:
    if not root:
        raise InputError("data.root is empty. Pass --config.data.root=FOLDER.")
    path = Path(root)
    if not path.is_dir():
        problem = "is not a folder" if path.exists() else "does not exist"
        raise InputError(f"data.root is {root}, which {problem}. Name the data set's folder.")
    return path


def is_visible(name: str) -> bool:
    """Leaves out what file managers and archivers add."""
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir")


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and is_visible(path.name))


def split_folder(root: Path, split: str) -> Path | None:
    folders = {path.name.lower(): path for path in subfolders(root)}
    return next((folders[name] for name in _SPLIT_FOLDERS[split] if name in folders), None)


def files_below(folder: Path, suffixes: Collection[str]) -> list[str]:
    """Returns relative paths, in an order that no file system or locale changes."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = filter(is_visible, folders)
        prefix = Path(parent).relative_to(folder).as_posix()
        for name in filter(is_visible, names):
            if name.rpartition(".")[2].lower() in suffixes:
                found.append(name if prefix == "." else f"{prefix}/{name}")
    return sorted(found, key=normal_name)


def normal_name(name: str) -> str:
    """macOS stores an accent apart from its letter; other systems do not."""
    return unicodedata.normalize("NFC", name)


def class_folders(folder: Path, suffixes: Collection[str]) -> Listing:
    paths = [path for path in files_below(folder, suffixes) if "/" in path]
    if not paths:
        raise InputError(
            f"{folder} has no class folder with a file of a known kind ({some(sorted(suffixes), 20)}). "
            "Put each class's files in a folder named after it."
        )
    return Listing(folder, [Item(path, normal_name(path.partition("/")[0])) for path in paths])
