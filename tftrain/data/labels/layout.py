"""Finds a split among the layouts that all tasks share: class folders and label files."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TypeVar

from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.data.cache import synthetic_data
from tftrain.data.labels import folders
from tftrain.data.labels.label_files import labelled_files
from tftrain.data.labels.listing import Listing, normal_name
from tftrain.data.labels.tables import Table, read_table
from tftrain.data.labels.text import read_lines
from tftrain.errors import InputError, abbreviate
from tftrain.sampling import Stream, generator

T = TypeVar("T")

SPLIT_NAMES = {
    "train": ("train", "training"),
    "eval": ("val", "valid", "validation", "eval", "test", "testing"),
}
_LIST_ENDINGS = (".csv", ".tsv", ".txt", "_list.txt", "list.txt", "_labels.csv")
_WHOLE_LISTS = ("labels", "annotations", "metadata", "data", "list")


def data_root(data: ConfigDict, generated: str, write: Callable[[Path], None]) -> Path:
    """Returns data.root, or with `data.synthetic` the data set that `write` generates."""
    if not data.root and (named := data.train or data.eval):
        if Path(named).is_absolute() and Path(named).exists():
            return Path(named).parent
        raise InputError(
            f"{named} does not exist. Check data.train and data.eval, or set data.root."
        )
    if not data.root:
        if data.synthetic:
            return synthetic_data(generated, write)
        raise InputError("data.root is empty. Pass --config.data.root=FOLDER.")
    path = Path(data.root)
    if not path.is_dir():
        problem = "is not a folder" if path.exists() else "does not exist"
        raise InputError(f"data.root is {path}, which {problem}. Name the data set's folder.")
    return path


def named_classes(root: Path, data: ConfigDict) -> list[str]:
    """The lines of the file that `data.classes` names, if it names one."""
    if not data.classes:
        return []
    names = [normal_name(line.strip()) for _, line in read_lines(root / data.classes)]
    if twice := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise InputError(
            f"{root / data.classes} names {abbreviate(twice)} twice. List each class once."
        )
    return names


def stratified(labels: Sequence[str], share: float, seed: int) -> dict[str, list[int]]:
    """Holds out a share of each class, and at least one example of a class that has two."""
    members = collections.defaultdict(list)
    for index, label in enumerate(labels):
        members[label].append(index)
    rng = generator(seed, Stream.HOLD_OUT)
    held = set()
    for _, indices in sorted(members.items()):
        count = min(max(round(share * len(indices)), 1), len(indices) - 1)
        held.update(rng.permutation(indices)[:count].tolist())
    return {"train": [i for i in range(len(labels)) if i not in held], "eval": sorted(held)}


def hold_out_groups(
    items: Sequence[T], group: Callable[[T], str], data: ConfigDict, what: str
) -> dict[str, list[T]]:
    """Parts "train" from "eval" so that no group is on both sides. `what` names the groups."""
    names = sorted({group(item) for item in items})
    if len(names) < 2:
        raise InputError(f"There are too few {what} to hold some out. Add more, or set data.eval.")
    numbers = stratified([""] * len(names), data.hold_out or 0.2, data.split_seed)["eval"]
    held = {names[number] for number in numbers}
    _report_hold_out(data, f"{len(held):,} of the {len(names):,} {what} are held out")
    return {
        "train": [item for item in items if group(item) not in held],
        "eval": [item for item in items if group(item) in held],
    }


def _report_hold_out(data: ConfigDict, result: str) -> None:
    reason = "data.hold_out is set" if data.hold_out else "There is no evaluation split"
    log.info(f"{reason}, so {result}, with data.split_seed={data.split_seed}.")


class Layout:
    """Subclasses add the layouts of particular data sets by overriding `_find_native_split`."""

    suffixes: Collection[str]

    def __init__(self, root: Path, data: ConfigDict) -> None:
        self.root = root
        self.data = data
        self._found: dict[str, Listing | None] = {}
        self._tables: dict[Path, Table] = {}

    def listing(self, split: str) -> Listing:
        """Returns "train" or "eval". Without an evaluation split, part of the other is held out."""
        if self.data.hold_out or (not self.data.eval and not self.native_split("eval")):
            return self._held_out[split]
        found = self.native_split(split)
        if found is None:
            raise InputError(f"{self.root} has no training split. Add train/, or set data.train.")
        return found

    def classes(self) -> list[str]:
        if named := named_classes(self.root, self.data):
            return named
        classes = (self.native_split("train") or self.listing("eval")).classes()
        if len(classes) < 2:
            raise InputError(
                f"{self.root} has only the class {classes[0]!r}. If that folder is the data set, "
                "make it data.root."
            )
        return classes

    def native_split(self, split: str) -> Listing | None:
        if split not in self._found:
            self._found[split] = self._find_native_split(split)
        return self._found[split]

    def _find_native_split(self, split: str) -> Listing | None:
        """The split as the data set has it, or None."""
        place = self.named(split) or self.usual_place(SPLIT_NAMES[split])
        if place:
            return self.read_folder(place) if place.is_dir() else self.read_list(place, split)
        if whole := self._whole_list:
            has_split = split == "train" or "split" in self.table(whole).columns
            return self.read_list(whole, split) if has_split else None
        has_eval = self.usual_place(SPLIT_NAMES["eval"])
        return self.read_folder(self.root) if split == "train" and not has_eval else None

    def named(self, split: str) -> Path | None:
        if self.data[split] and not (self.root / self.data[split]).exists():
            raise InputError(
                f"data.{split} is {self.data[split]}, which {self.root} does not hold."
            )
        return self.root / self.data[split] if self.data[split] else None

    def usual_place(self, stems: Sequence[str], endings: Sequence[str] = ("",)) -> Path | None:
        """A list wins over a folder of its name, which then holds the listed files."""
        names = (stem + ending for stem in stems for ending in (*_LIST_ENDINGS, *endings))
        return folders.child(self.root, names)

    def read_folder(self, folder: Path) -> Listing:
        paths = folders.files_below(folder, self.suffixes)
        return folders.class_folders(folder, paths, self.suffixes)

    def table(self, path: Path) -> Table:
        if path not in self._tables:
            self._tables[path] = read_table(path, self.suffixes)
        return self._tables[path]

    def read_list(self, path: Path, split: str) -> Listing | None:
        table = self.table(path)
        if "split" in table.columns and not self._is_named_for_a_split(path):
            given = [cells[0].casefold() for _, cells in table.cells("split")]
            name = next((name for name in SPLIT_NAMES[split] if name in given), None)
            if name is None:
                return None
            rows = [row for row, theirs in zip(table.rows, given, strict=True) if theirs == name]
            table = dataclasses.replace(table, rows=rows)
        return self.read_table(table)

    def read_table(self, table: Table) -> Listing:
        return labelled_files(table, self.root, self.suffixes)

    @functools.cached_property
    def _whole_list(self) -> Path | None:
        """One list of all examples. A labels.txt that only names the classes is none."""
        path = self.usual_place(_WHOLE_LISTS, ())
        table = self.table(path) if path else None
        lists_files = table and (
            table.header or folders.suffix_of(table.rows[0][1][0]) in self.suffixes
        )
        return path if lists_files else None

    def _is_named_for_a_split(self, path: Path) -> bool:
        return any(name in path.stem.lower() for names in SPLIT_NAMES.values() for name in names)

    def hold_out(self, whole: Listing, share: float) -> dict[str, list[int]]:
        return stratified([item.label for item in whole.items], share, self.data.split_seed)

    @functools.cached_property
    def _held_out(self) -> dict[str, Listing]:
        whole = self.native_split("train")
        if whole is None:
            raise InputError(f"{self.root} has no training split. Add train/, or set data.train.")
        parts = self.hold_out(whole, self.data.hold_out or 0.2)
        if not parts["eval"] or not parts["train"]:
            raise InputError(
                f"{whole.source} has too few examples to hold some out for evaluation."
            )
        counts = f"{len(parts['eval']):,} of the {len(whole.items):,} examples"
        _report_hold_out(self.data, f"{counts} in {whole.source} are held out, class by class")
        return {split: whole.only(indices) for split, indices in parts.items()}
