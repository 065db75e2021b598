"""Finds the files that annotate each split of a data set of actions."""

import re
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from tftrain.data.labels import folders
from tftrain.data.labels.split_names import SPLIT_NAMES
from tftrain.errors import InputError, abbreviate
from tftrain.tasks.action.table_files import TABLE_SUFFIXES

# AVA comes with other CSV files that also have "train" or "val" in their names.
_NOT_ANNOTATIONS = re.compile("exclud|includ|timestamps|predict|detect|propos|result|file_names")
_WHOLE_SET_NAMES = ("actions", "annotations", "labels")
_VERSION = re.compile(r"[\W_]v\d+(\.\d+)*")


class AnnotationFiles:
    """The files in a data set's root and in its folders of annotations.

    Attributes:
        root: The data set's folder.
        paths: All the files, label maps and lists of timestamps among them.
        main: The training split's annotations, or if there are none the evaluation split's.
    """

    def __init__(self, root: Path, data: ConfigDict) -> None:
        self.root = root
        self._data = data
        self.paths = folders.entries(root)
        for folder in folders.subfolders(root):
            if is_annotation_folder(folder):
                self.paths += folders.entries(folder)
        main = self.of_split("train") or self.of_split("eval")
        if main is None:
            raise InputError(
                f"{root} has no annotations, nor has its annotations/. Add AVA's ava_train*.csv, "
                "or a table named train.csv or actions.csv, or set data.train."
            )
        self.main = main

    def of_split(self, split: str) -> Path | None:
        """Returns the file that the config names for "train" or "eval", or else the usual one."""
        named = self._data[split]
        if not named:
            usual = self._usual_file(split)
            # A name such as train_val.csv fits both, and the file is then the training split's.
            return None if split == "eval" and usual == self.of_split("train") else usual
        if not (self.root / named).is_file():
            raise InputError(f"data.{split} is {named}, which {self.root} does not hold.")
        return self.root / named

    def _usual_file(self, split: str) -> Path | None:
        """The best table that has one of the split's names as a word in its own."""
        tables = [
            path
            for path in reversed(self.paths)  # So that v2.2 comes before v2.1.
            if folders.suffix_of(path.name) in TABLE_SUFFIXES
            and not _NOT_ANNOTATIONS.search(path.name.lower())
        ]
        tables.sort(key=lambda path: TABLE_SUFFIXES.index(folders.suffix_of(path.name)))
        names = list(SPLIT_NAMES[split])
        if split == "train":
            names += _WHOLE_SET_NAMES
        for name in names:
            fitting = [path for path in tables if name in re.split(r"[\W_]", path.stem.lower())]
            if fitting:
                return _only_table(fitting, name, split)
        return None


def is_annotation_folder(folder: Path) -> bool:
    """Whether a folder is named as one that keeps the annotations apart from the videos."""
    return "annotation" in folder.name.lower()


def _only_table(fitting: Sequence[Path], name: str, split: str) -> Path:
    """Returns the first of the tables, if the others are its older versions or other formats."""
    rivals = [path for path in fitting if path.suffix.lower() == fitting[0].suffix.lower()]
    exact = [path for path in rivals if _VERSION.sub("", path.stem.lower()) == name]
    rivals = exact or rivals
    if len({_VERSION.sub("", path.stem.lower()) for path in rivals}) > 1:
        raise InputError(
            f"Several files could be the {split} split: {abbreviate(sorted(rivals))}. "
            f"Name one with data.{split}."
        )
    return rivals[0]
