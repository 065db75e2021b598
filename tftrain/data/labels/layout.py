"""Finds a data set's splits in the layouts that all tasks share: class folders and label files."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from ml_collections import ConfigDict

from tftrain.data.cache import synthetic_data
from tftrain.data.labels import folders
from tftrain.data.labels.hold_out import held_out_share, report_hold_out, stratified
from tftrain.data.labels.label_files import labelled_files
from tftrain.data.labels.listing import Listing, normal_name
from tftrain.data.labels.tables import Table, read_table
from tftrain.data.labels.text import read_lines
from tftrain.errors import InputError, abbreviate

# What data sets call each split, in order of preference.
SPLIT_NAMES = {
    "train": ("train", "training"),
    "eval": ("val", "valid", "validation", "eval", "test", "testing"),
}
_LIST_ENDINGS = (".csv", ".tsv", ".txt", "_list.txt", "list.txt", "_labels.csv")
_WHOLE_LIST_STEMS = ("labels", "annotations", "metadata", "data", "list")


def data_root(data: ConfigDict, generated: str, write: Callable[[Path], None]) -> Path:
    """Returns the data set's folder.

    That is `data.root`, or else the folder that holds `data.train` or `data.eval`. Without those,
    `data.synthetic` takes the set that `write` generates, which the cache calls `generated`.
    """
    if data.root:
        root = Path(data.root)
        if not root.is_dir():
            problem = "is not a folder" if root.exists() else "does not exist"
            raise InputError(f"data.root is {root}, which {problem}. Name the data set's folder.")
        return root
    named = data.train or data.eval
    if named:
        path = Path(named)
        if not path.is_absolute() or not path.exists():
            raise InputError(
                f"{named} does not exist. Check data.train and data.eval, or set data.root."
            )
        return path.parent
    if data.synthetic:
        return synthetic_data(generated, write)
    raise InputError("data.root is empty. Pass --config.data.root=FOLDER.")


def named_classes(root: Path, data: ConfigDict) -> list[str]:
    """Returns the lines of the file that `data.classes` names, or nothing if it names none."""
    if not data.classes:
        return []
    path = root / data.classes
    names = [normal_name(line.strip()) for _, line in read_lines(path)]
    repeated = [name for name, count in collections.Counter(names).items() if count > 1]
    if repeated:
        raise InputError(f"{path} names {abbreviate(repeated)} twice. List each class once.")
    return names


class Layout:
    """Finds the splits and the classes of the data set in a folder.

    A split is "train" or "eval". A native split is one that the data set has itself, as against
    one that is held out. Subclasses set `suffixes`, and add the layouts of particular data sets
    by overriding `_find_native_split`.
    """

    suffixes: Collection[str]  # Of the files that are examples.

    def __init__(self, root: Path, data: ConfigDict) -> None:
        self.root = root
        self.data = data
        self._native_splits: dict[str, Listing | None] = {}
        self._tables: dict[Path, Table] = {}

    def listing(self, split: str) -> Listing:
        """Returns a split's files. Without an evaluation split, part of the other is held out."""
        if self.data.hold_out or not self._has_evaluation_split():
            return self._held_out[split]
        return self._required_split(split)

    def classes(self) -> list[str]:
        """Returns the classes of `data.classes`, or else those of the training split."""
        named = named_classes(self.root, self.data)
        if named:
            return named
        listing = self.native_split("train") or self.listing("eval")
        classes = listing.classes()
        if len(classes) < 2:
            raise InputError(
                f"{self.root} has only the class {classes[0]!r}. If that folder is the data set, "
                "make it data.root."
            )
        return classes

    def native_split(self, split: str) -> Listing | None:
        """Returns the split as the data set has it, or None. The search runs only once."""
        if split not in self._native_splits:
            self._native_splits[split] = self._find_native_split(split)
        return self._native_splits[split]

    def named_path(self, split: str) -> Path | None:
        """Returns the folder or list that the split's key names, such as `data.train`, if any."""
        name = self.data[split]
        if not name:
            return None
        path = self.root / name
        if not path.exists():
            raise InputError(f"data.{split} is {name}, which {self.root} does not hold.")
        return path

    def find_by_name(self, stems: Sequence[str], endings: Sequence[str] = ("",)) -> Path | None:
        """Returns the first list in the root with one of these stems, or other entry by `endings`.

        A list wins over a folder of its name, which then holds the listed files.
        """
        all_endings = (*_LIST_ENDINGS, *endings)
        names = (stem + ending for stem in stems for ending in all_endings)
        return folders.child(self.root, names)

    def table(self, path: Path) -> Table:
        """Returns a label file's rows. Each file is read only once."""
        if path not in self._tables:
            self._tables[path] = read_table(path, self.suffixes)
        return self._tables[path]

    def read_folder(self, folder: Path) -> Listing:
        """Lists a folder of class folders."""
        paths = folders.files_below(folder, self.suffixes)
        return folders.class_folders(folder, paths, self.suffixes)

    def read_list(self, path: Path, split: str) -> Listing | None:
        """Lists a split's rows of a label file, or returns None if its split column has none."""
        table = self.table(path)
        if "split" not in table.columns or _is_named_for_a_split(path):
            return self.read_table(table)
        row_splits = [name.casefold() for _, (name,) in table.cells("split")]
        for name in SPLIT_NAMES[split]:
            if name in row_splits:
                pairs = zip(table.rows, row_splits, strict=True)
                rows = [row for row, row_split in pairs if row_split == name]
                return self.read_table(dataclasses.replace(table, rows=rows))
        return None

    def read_table(self, table: Table) -> Listing:
        """Lists all rows of a table."""
        return labelled_files(table, self.root, self.suffixes)

    def hold_out(self, whole: Listing, share: float) -> dict[str, list[int]]:
        """Returns the indices in `whole` of "train" and of "eval"."""
        return stratified([item.label for item in whole.items], share, self.data.split_seed)

    def _find_native_split(self, split: str) -> Listing | None:
        """Tries the split's own folder or list, then one list of all, then classes in the root."""
        path = self.named_path(split) or self.find_by_name(SPLIT_NAMES[split])
        if path:
            return self.read_folder(path) if path.is_dir() else self.read_list(path, split)
        if self._whole_list:
            if split == "train" or "split" in self.table(self._whole_list).columns:
                return self.read_list(self._whole_list, split)
            return None
        if split == "train" and not self.find_by_name(SPLIT_NAMES["eval"]):
            return self.read_folder(self.root)
        return None

    def _has_evaluation_split(self) -> bool:
        return bool(self.data.eval or self.native_split("eval"))

    def _required_split(self, split: str) -> Listing:
        listing = self.native_split(split)
        if listing is None:
            raise InputError(f"{self.root} has no training split. Add train/, or set data.train.")
        return listing

    @functools.cached_property
    def _whole_list(self) -> Path | None:
        """One list of all examples. A labels.txt that only names the classes is none."""
        path = self.find_by_name(_WHOLE_LIST_STEMS, endings=())
        if path is None:
            return None
        table = self.table(path)
        if table.header or folders.suffix_of(table.first_cells[0]) in self.suffixes:
            return path
        return None

    @functools.cached_property
    def _held_out(self) -> dict[str, Listing]:
        """Both splits, as cut from the native training split."""
        whole = self._required_split("train")
        indices = self.hold_out(whole, held_out_share(self.data))
        if not indices["eval"] or not indices["train"]:
            raise InputError(
                f"{whole.source} has too few examples to hold some out for evaluation."
            )
        counts = f"{len(indices['eval']):,} of the {len(whole.items):,} examples"
        report_hold_out(self.data, f"{counts} in {whole.source} are held out, class by class")
        return {split: whole.only(indices[split]) for split in indices}


def _is_named_for_a_split(path: Path) -> bool:
    stem = path.stem.lower()
    return any(name in stem for name in (*SPLIT_NAMES["train"], *SPLIT_NAMES["eval"]))
