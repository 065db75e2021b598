"""Recognises the layouts in which a data set's folder may have a split."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

from tftrain.console import log
from tftrain.data.labels import folders, split_column, trees, unused
from tftrain.data.labels.listing import Listing
from tftrain.data.labels.readings import (
    AUTO,
    CLASS_SPLITS,
    FOLDERS,
    LISTS,
    NESTED,
    Reading,
    is_quiet,
    quietly,
)
from tftrain.data.labels.split_names import SPLIT_NAMES, TEST_NAMES, is_split_name, words_in
from tftrain.errors import InputError, abbreviate

if TYPE_CHECKING:
    from tftrain.data.labels.layout import Layout

_WHOLE_LIST_STEMS = ("labels", "annotations", "metadata", "data", "list")
_MAX_LISTS_IN_A_SPLIT = 3  # A folder with more has a text file for each example.


class Finder:
    """Says which of a layout's readers fit which of the files, and leaves the reading to them.

    Attributes:
        explained: The lists and folders that were read, compared, or skipped with a word.
    """

    def __init__(self, layout: "Layout") -> None:
        self._layout = layout
        self._root = layout.root
        self._data = layout.data
        self.explained: set[Path] = set()

    def readings(self, split: str) -> list[Reading]:
        """Returns the ways to read a split that `data.layout` allows, the likeliest first."""
        own = self._layout.own_readings(split)
        if self._data[split]:
            return self._allowed(own) or [self._named_reading(split)]
        if self._layout.chosen_layout == AUTO:
            return own + self._shared_readings(split, is_last_resort=not own)
        readings = own + self._shared_readings(split, is_last_resort=True)
        chosen = self._allowed(readings)
        if chosen or split != "train":
            return chosen or self._folders_beside_lists(readings)
        if self._layout.chosen_layout == LISTS and self._has_list("eval"):
            return self._folders_beside_lists(readings)
        if not self.readings("eval"):
            found = abbreviate(dict.fromkeys(reading.layout for reading in readings)) or "none"
            raise InputError(
                f"data.layout is {self._layout.chosen_layout}, which does not fit {self._root}. "
                f"Of the other layouts, it has {found}."
            )
        return []

    def _allowed(self, readings: list[Reading]) -> list[Reading]:
        chosen_layout = self._layout.chosen_layout
        return [reading for reading in readings if chosen_layout in (AUTO, reading.layout)]

    def _folders_beside_lists(self, readings: list[Reading]) -> list[Reading]:
        """With `data.layout=lists`, a split that has no list may still have class folders."""
        if self._layout.chosen_layout != LISTS:
            return []
        return [reading for reading in readings if reading.layout == FOLDERS]

    def _has_list(self, split: str) -> bool:
        return any(reading.layout == LISTS for reading in self.readings(split))

    def _named_reading(self, split: str) -> Reading:
        path = self._layout.named_path(split)
        assert path
        if path.is_dir():
            return (self._folder_readings(path, split) or [self._folder_reading(path)])[0]
        return self._list_reading(path, split)

    def _shared_readings(self, split: str, *, is_last_resort: bool) -> list[Reading]:
        """Returns the split's own lists and folder, one list of all, and then looser fits."""
        if split in SPLIT_NAMES and is_last_resort and self._has_a_class_called_train():
            return self._readings_of_class_splits(split)
        readings = self._readings_by_name(split)
        if split not in SPLIT_NAMES:
            return readings or self._refusals(split)
        if not any(reading.layout == LISTS for reading in readings):
            readings += self._readings_of_whole_list(split, is_rival=bool(readings))
        if not is_last_resort:
            return readings
        training_folder = folders.child(self._root, SPLIT_NAMES["train"])
        if self._layout.chosen_layout == CLASS_SPLITS or not training_folder:
            readings += self._readings_of_class_splits(split)
        layouts = {reading.layout for reading in readings}
        if split == "train" and (CLASS_SPLITS not in layouts or self._layout.trusts_folders):
            fits = quietly(self._has_classes_in_root) if readings else self._has_classes_in_root()
            if fits:
                readings.append(Reading(self._folder_layout, self._root, self._layout.read_root))
        if not readings or (self._layout.chosen_layout == LISTS and LISTS not in layouts):
            readings = self._readings_of_loose_lists(split) + readings
        return readings or self._refusals(split)

    def _readings_by_name(self, split: str) -> list[Reading]:
        """Returns the lists and the folder under the first of the split's names that has labels."""
        for name in self._layout.split_names[split]:
            readings = []
            for parent in self._layout.split_parents():
                paths = (folders.child(parent, [file]) for file in self._layout.lists_named(name))
                lists = [path for path in paths if path and self._has_labels(path, name)]
                readings += [self._list_reading(path, split) for path in lists]
                folder = folders.child(parent, [name])
                if folder and folder.is_dir():
                    readings += self._folder_readings(folder, split, has_list=bool(lists))
            if readings:
                return readings
        return []

    def _has_labels(self, path: Path, name: str) -> bool:
        """Whether a list is to be read. A test list may have no labels: it has a column less."""
        if name not in TEST_NAMES:
            return True
        training_list = folders.child(self._root, self._list_names("train"))
        training_width = unused.first_row_width(training_list) if training_list else 0
        if unused.first_row_width(path) >= max(training_width, 2):
            return True
        if quietly(lambda: self._layout.read_rows(self._layout.table(path))):
            return True
        self._pass_over(path)
        return False

    def _folder_readings(
        self, folder: Path, split: str, *, has_list: bool = False
    ) -> list[Reading]:
        """Reads a split's folder by its class folders, or by a list that lies in it."""
        is_labelled = self._layout.is_labelled(folder)
        readings = [self._folder_reading(folder)] if is_labelled else []
        if has_list or (is_labelled and self._layout.trusts_folders):
            return readings
        lists = [path for path in folders.entries(folder) if unused.is_list(path)]
        if len(lists) > _MAX_LISTS_IN_A_SPLIT:
            return readings
        lists = [path for path in lists if unused.labels_examples(path, self._layout.suffixes)]
        listed = [self._list_reading(path, split) for path in lists]
        return listed + readings if self._layout.chosen_layout == LISTS else readings + listed

    def _folder_reading(self, folder: Path) -> Reading:
        return Reading(self._folder_layout, folder, lambda: self._layout.read_folder(folder))

    def _list_reading(self, path: Path, split: str) -> Reading:
        return Reading(LISTS, path, lambda: self._layout.read_list(path, split))

    def _readings_of_whole_list(self, split: str, *, is_rival: bool) -> list[Reading]:
        """Reads one list of all examples. The training list is one if it has a split column."""
        if split == "train":
            path = quietly(lambda: self._whole_list) if is_rival else self._whole_list
        else:
            path = self._divided_training_list() or quietly(lambda: self._whole_list)
        if path is None:
            return []
        if quietly(lambda: "split" in self._layout.table(path).columns):
            return [self._list_reading(path, split)]
        if split == "eval" and not quietly(lambda: self._read_by_folder(path, split)):
            return []
        return [Reading(LISTS, path, lambda: self._read_by_folder(path, split))]

    def _divided_training_list(self) -> Path | None:
        names = (file for name in SPLIT_NAMES["train"] for file in self._layout.lists_named(name))
        path = None if self._data.train else folders.child(self._root, names)
        is_divided = path and quietly(lambda: split_column.divides_rows(self._layout.table(path)))
        return path if is_divided else None

    def _read_by_folder(self, path: Path, split: str) -> Listing | None:
        """Reads a list with no split column, which the folders train/ and val/ may divide."""
        training = folders.child(self._root, SPLIT_NAMES["train"])
        evaluation = folders.child(self._root, SPLIT_NAMES["eval"])
        if not training or not evaluation:
            return self._layout.read_rows(self._layout.table(path)) if split == "train" else None
        whole = self._layout.read_rows(self._layout.table(path))
        prefix = f"{(training if split == 'train' else evaluation).as_posix()}/"
        indices = [index for index, file in enumerate(whole.files()) if file.startswith(prefix)]
        if not indices:
            return whole if split == "train" else None
        if len(indices) == len(whole.items):
            return whole
        return whole.only(indices).noting(f"the {len(indices):,} rows of files in {prefix}")

    def _readings_of_class_splits(self, split: str) -> list[Reading]:
        """Reads CLASS/SPLIT/, in the root or a little below it."""
        read = self._layout.read_class_splits
        return [
            Reading(CLASS_SPLITS, parent, functools.partial(read, parent, split))
            for parent in folders.find_folders(self._root, self._has_splits_inside_classes)
        ]

    def _has_a_class_called_train(self) -> bool:
        """Whether train/ is one of several classes that each hold their splits."""
        if not folders.child(self._root, SPLIT_NAMES["train"]):
            return False
        return any(folders.find_folders(self._root, self._has_splits_inside_classes, depth=0))

    def _has_splits_inside_classes(self, folder: Path) -> bool:
        """Data sets side by side also have a train/ each, but those hold class folders."""
        candidates = [path for path in folders.subfolders(folder) if (path / "train").is_dir()]
        candidates = [path for path in candidates if not is_split_name(path.name)]
        if len(candidates) < 2 or not trees.could_be_classes([path.name for path in candidates]):
            return False
        if self._layout.chosen_layout == CLASS_SPLITS:
            return True
        return not trees.could_be_classes(
            trees.top_folders(self._layout.contents(candidates[0] / "train").examples)
        )

    def _has_classes_in_root(self) -> bool:
        """Whether the root has no folder of a split, but for one that a key names."""
        names = [name for names in self._layout.split_names.values() for name in names]
        splits = [path for path in folders.subfolders(self._root) if path.name.lower() in names]
        splits = [path for path in splits if path not in self._layout.named_paths]
        if self._layout.trusts_folders:  # A class may be called "train".
            splits = [path for path in splits if self._layout.is_labelled(path)]
        if splits:
            return False
        has_evaluation_list = folders.child(self._root, self._list_names("eval"))
        has_training_list = folders.child(self._root, self._list_names("train"))
        if has_evaluation_list and not has_training_list and not self._data.eval:
            return False
        return self._layout.is_labelled(self._root)

    def _list_names(self, split: str) -> list[str]:
        return [
            file
            for name in self._layout.split_names[split]
            for file in self._layout.lists_named(name)
        ]

    def _readings_of_loose_lists(self, split: str) -> list[Reading]:
        """Reads such as meta/set_train_v2.csv, where nothing has a usual name."""
        if not self._loose_lists:
            return []
        if (
            split == "eval"
            and self._layout.chosen_layout != LISTS
            and not self._unlabelled_folders(split)
        ):
            training = quietly(lambda: self._layout.native_split("train"))
            if training and training.source not in self._loose_lists:
                return []
        for name in SPLIT_NAMES[split]:
            paths = [path for path in self._loose_lists if name in words_in(path.stem)]
            paths = [path for path in paths if self._has_labels(path, name)]
            if paths:
                return [self._list_reading(path, split) for path in paths]
        return []

    def _refusals(self, split: str) -> list[Reading]:
        """Returns a reading that says why the split's folder has no labels, if it has a folder."""
        for folder in self._unlabelled_folders(split):
            if folder.name.lower() not in TEST_NAMES:
                return [self._folder_reading(folder)]
            self._pass_over(folder)
        evaluation_names = [*self._layout.split_names["eval"], *self._list_names("eval")]
        has_evaluation = self._data.eval or folders.child(self._root, evaluation_names)
        return [self._folder_reading(self._root)] if split == "train" and not has_evaluation else []

    def _unlabelled_folders(self, split: str) -> list[Path]:
        paths = (folders.child(self._root, [name]) for name in self._layout.split_names[split])
        return [path for path in paths if path and path.is_dir()]

    def _pass_over(self, path: Path) -> None:
        if path not in self.explained and not is_quiet():
            self.explained.add(path)
            log.info(f"{path} has no labels, so it is skipped. `tftrain predict` can label it.")

    @property
    def _folder_layout(self) -> str:
        return NESTED if self._layout.chosen_layout == NESTED else FOLDERS

    @functools.cached_property
    def _loose_lists(self) -> list[Path]:
        return unused.lists_of_splits(self._root)

    @functools.cached_property
    def _whole_list(self) -> Path | None:
        """One list of all examples. A labels.txt that only names the classes is none."""
        names = (file for stem in _WHOLE_LIST_STEMS for file in self._layout.lists_named(stem))
        path = folders.child(self._root, names)
        if path is None or self._layout.trusts_folders or path == self._root / self._data.classes:
            return None
        table = self._layout.table(path)
        if table.header or folders.suffix_of(table.first_cells[0]) in self._layout.suffixes:
            return path
        return path if self._data.get("path_column") else None
