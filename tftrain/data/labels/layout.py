"""Finds a data set's splits in the layouts that all tasks share: class folders and label files."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, NoReturn

import numpy as np
from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.data.labels import folders, split_column, trees, unused
from tftrain.data.labels.class_files import read_class_file
from tftrain.data.labels.finder import Finder
from tftrain.data.labels.hold_out import held_out_share, report_hold_out, stratified
from tftrain.data.labels.label_files import labelled_files
from tftrain.data.labels.leftovers import Leftovers
from tftrain.data.labels.listing import Item, Listing, normal_name
from tftrain.data.labels.loose_or_shards import LooseOrShards
from tftrain.data.labels.readings import (
    AUTO,
    CLASS_SPLITS,
    FOLDERS,
    LISTS,
    NESTED,
    Reading,
    ReadOnce,
    choose,
    quietly,
)
from tftrain.data.labels.split_names import SPLIT_NAMES, is_split_name, splits_in
from tftrain.data.labels.tables import Table, read_table
from tftrain.data.shards.layout import SHARDS, Media, ShardedSplits, labelled_records
from tftrain.errors import InputError, abbreviate, suggestion

_SHARED_LAYOUTS = (FOLDERS, LISTS, NESTED, CLASS_SPLITS)
_LIST_ENDINGS = (".csv", ".tsv", ".txt", "_list.txt", "list.txt", "_labels.csv")


def named_classes(
    root: Path, data: ConfigDict, labels: Callable[[], Collection[str]] = tuple
) -> list[str]:
    """Returns the classes in the file that `data.classes` names, or nothing if it names none."""
    return read_class_file(root / data.classes, labels) if data.classes else []


class Layout:
    """Finds the splits and the classes of the data set in a folder.

    A split is "train" or "eval". A native split is one that the data set has itself, as against
    one that is held out. Subclasses set `suffixes`, and add the layouts of particular data sets
    in `own_layouts` and `own_readings`.
    """

    suffixes: Collection[str]  # Of the files that are examples.
    media: ClassVar[Media | None] = None  # What is read from shards, if the task reads those.
    own_layouts: ClassVar[Sequence[str]] = ()  # The names that the task adds for `data.layout`.
    split_names: ClassVar[Mapping[str, Sequence[str]]] = SPLIT_NAMES
    how_held_out = "class by class"

    def __init__(self, root: Path, data: ConfigDict) -> None:
        self.root = root
        self.data = data
        self.chosen_layout: str = data.get("layout") or AUTO
        known = (AUTO, *_SHARED_LAYOUTS, *self.own_layouts, *([SHARDS] if self.media else []))
        if self.chosen_layout not in known:
            raise InputError(
                f"data.layout is {self.chosen_layout}, which this task does not know."
                f"{suggestion(self.chosen_layout, known)} Use one of: {', '.join(known)}."
            )
        self.named_paths = [root / data[split] for split in self.split_names if data[split]]
        self._sharded = ShardedSplits(root, data, self.split_names)
        self._loose_or_shards = LooseOrShards(self, self._sharded, self._find_loose_split)
        self._native_splits = ReadOnce(self._loose_or_shards.read)
        self._tables = ReadOnce(self._parse_table)
        self._contents: dict[Path, folders.Contents] = {}
        self._finder = Finder(self)

    def listing(self, split: str) -> Listing:
        """Returns a split's files. Without an evaluation split, part of the other is held out."""
        if self.data.hold_out or not self._has_evaluation_split():
            return self._held_out[split]
        return self._training_split if split == "train" else self._required_split(split)

    def classes(self) -> list[str]:
        """Returns the classes of `data.classes`, or else those of the training split."""
        named = named_classes(self.root, self.data, lambda: self._labelled_split().classes())
        if named:
            return named
        listing = self._labelled_split()
        classes = listing.classes()
        if not classes:
            raise InputError(f"{listing.source} has no valid example.")
        if len(classes) == 1:
            advice = " If that folder is the data set, make it data.root."
            if listing.layout == FOLDERS:
                advice = unused.advice(self.root, listing.source) or advice
            else:
                advice = " A classifier needs two. Check the labels, and data.label_column."
            raise InputError(f"{listing.source} has only the class {classes[0]!r}.{advice}")
        return classes

    def native_split(self, split: str) -> Listing | None:
        """Returns the split as the data set has it, or None. The search runs only once."""
        return self._native_splits(split)

    def own_readings(self, split: str) -> list[Reading]:
        """Returns the ways to read a split in the task's own layouts. They go before the shared.

        It is called even if the split's key names something, since some layouts have a use for it.
        """
        return []

    def examine(self, listing: Listing) -> None:
        """Refuses or warns of what is wrong with a native split, in whichever layout."""

    def named_path(self, split: str) -> Path | None:
        """Returns the folder or list that the split's key names, such as `data.train`, if any."""
        name = self.data[split]
        if not name:
            return None
        path = self.root / name
        if not path.exists():
            raise InputError(f"data.{split} is {name}, which {self.root} does not hold.")
        return path

    def split_parents(self) -> list[Path]:
        """Returns the folders in which splits are looked for by their names."""
        return [self.root]

    def lists_named(self, name: str) -> list[str]:
        """Returns the file names that the list of a split of this name may have."""
        return [name + ending for ending in _LIST_ENDINGS]

    def table(self, path: Path) -> Table:
        """Returns a label file's rows. Each file is read only once."""
        return self._tables(path)

    def search(self, folder: Path) -> folders.Contents:
        """Finds the examples below a folder."""
        return folders.contents(folder, self.suffixes)

    def contents(self, folder: Path) -> folders.Contents:
        """Returns what `search` finds, without the folders that are named as other splits."""
        if folder not in self._contents:
            inside = [path for path in self.named_paths if folder in path.parents]
            prefixes = tuple(f"{path.relative_to(folder).as_posix()}/" for path in inside)
            examples, skipped = self.search(folder)
            self._contents[folder] = folders.Contents(
                [path for path in examples if not path.startswith(prefixes)],
                [path for path in skipped if not path.startswith(prefixes)],
            )
        return self._contents[folder]

    def is_labelled(self, folder: Path) -> bool:
        """Whether a folder's tree gives its examples their labels."""
        names = trees.top_folders(self.contents(folder).examples)
        if self.trusts_folders:
            return bool(names)
        if folder == self.root and len(names) == 1:  # With labels beside it, it holds all classes.
            label_files = filter(unused.looks_like_labels, unused.files_near(folder))
            if unused.lists_of_splits(folder) or any(label_files):
                return False
        return trees.could_be_classes(names)

    def read_folder(self, folder: Path) -> Listing:
        """Lists a folder of class folders."""
        if not self.is_labelled(folder):
            self._refuse_unlabelled(folder)
        examples, skipped = self.contents(folder)
        if not self.trusts_folders:
            trees.require_class_folders(folder, examples)
        if folder == self.root:  # Lists, scripts and archives lie beside the classes.
            skipped = [path for path in skipped if "/" in path]
        folders.report_skipped(folder, skipped)
        self._report_outside_classes(folder, examples)
        return folders.class_folders(folder, examples, nested=self.chosen_layout == NESTED)

    def read_list(self, path: Path, split: str) -> Listing | None:
        """Lists a split's rows of a label file, or returns None if its split column has none."""
        table = self.table(path)
        counts = split_column.split_counts(table)
        if not counts or split not in SPLIT_NAMES or self._is_all_for(table, split):
            return self.read_rows(table)
        value = split_column.value_for(table, split)
        if value is None:
            return None
        listing = self.read_rows(split_column.rows_with(table, value))
        return listing.noting(f"the {value!r} rows, of {split_column.describe_counts(counts)}")

    def read_table(self, table: Table) -> Listing:
        """Lists all rows of a table."""
        return labelled_files(table, self.root, self.suffixes)

    def read_shards(self, split: str) -> Listing | None:
        """Lists the records of a split's shards, or returns None if it has none with labels."""
        assert self.media
        return labelled_records(self._sharded, split, self.media)

    def hold_out(self, whole: Listing, share: float) -> dict[str, np.ndarray]:
        """Returns the indices in `whole` of "train" and of "eval"."""
        return stratified(whole.label_ranks(), share, self.data.split_seed)

    def read_class_splits(self, parent: Path, split: str) -> Listing | None:
        """Lists the files of CLASS/SPLIT/."""
        items = []
        skipped = []
        class_folders = folders.subfolders(parent)
        for class_folder in class_folders:
            split_folder = folders.child(class_folder, SPLIT_NAMES[split])
            if not split_folder or not split_folder.is_dir():
                continue
            prefix = f"{class_folder.name}/{split_folder.name}/"
            label = normal_name(class_folder.name)
            found = self.search_class(split_folder)
            items += [Item(prefix + path, label) for path in found.examples]
            skipped += [prefix + path for path in found.skipped]
        folders.report_skipped(parent, skipped)
        if split == "train":
            labels = {item.label for item in items}
            empty = [path.name for path in class_folders if normal_name(path.name) not in labels]
            _report_empty_classes(parent, empty)
        return Listing(parent, parent, items) if items else None

    def search_class(self, folder: Path) -> folders.Contents:
        """Finds the examples below a folder that holds those of one class."""
        return self.search(folder)

    def read_root(self) -> Listing:
        """Lists the classes in the root, without the files of a list that `data.eval` names."""
        named = self.named_path("eval")
        evaluation = self.native_split("eval") if named and named.is_file() else None
        if evaluation is None:
            return self.read_folder(self.root)
        taken = set(evaluation.files())
        examples, skipped = self.contents(self.root)
        kept = [path for path in examples if f"{self.root}/{path}" not in taken]
        self._contents[self.root] = folders.Contents(kept, skipped)
        return self.read_folder(self.root).noting("without the files that data.eval lists")

    def read_rows(self, table: Table) -> Listing:
        """Lists all rows of a table, with a note on its columns."""
        listing = self.read_table(table)
        return listing.noting(table.describe())  # Reading has shown which columns are taken.

    @property
    def trusts_folders(self) -> bool:
        """Whether the user has said which folders are the classes."""
        return self.chosen_layout in (FOLDERS, NESTED)

    def _find_loose_split(self, split: str) -> Listing | None:
        listing = choose(self._finder.readings(split), split, self._finder.explained)
        if listing:
            self.examine(listing)
        return listing

    def _parse_table(self, path: Path) -> Table:
        path_column = self.data.get("path_column", "")
        label_column = self.data.get("label_column", "")
        return read_table(path, self.suffixes, path_column=path_column, label_column=label_column)

    def _refuse_unlabelled(self, folder: Path) -> NoReturn:
        examples, skipped = self.contents(folder)
        advice = unused.advice(self.root, folder)
        if examples:
            problem = f"has no class folders for its {len(examples):,} files, such as {examples[0]}"
        else:
            kinds = folders.kinds(self.suffixes, skipped)
            problem = f"is empty, or has no class folder with files of a known kind ({kinds})"
        advice = advice or " Put each class's files in a folder named after it, or list them."
        if len(trees.top_folders(examples)) > 1:
            advice += " If its folders are the classes, set data.layout=folders."
        elif examples and is_split_name(folder.name) and len(folders.subfolders(self.root)) > 2:
            advice += f" If {folder.name} is itself a class, set data.layout=folders."
        raise InputError(f"{folder} {problem}.{advice}")

    def _report_outside_classes(self, folder: Path, examples: Sequence[str]) -> None:
        """Warns of examples that are in no class folder, and of class folders with no example."""
        loose = [path for path in examples if "/" not in path]
        loose = [name for name in loose if not unused.is_list(Path(name))]
        if loose:
            log.warning(
                f"{len(loose):,} files in {folder} are in no class folder, and are left out: "
                f"{abbreviate(loose, limit=3)}."
            )
        if "eval" in splits_in(folder.name):  # It need not have every class.
            return
        classes = trees.top_folders(examples)
        others = [path for path in folders.subfolders(folder) if path.name not in classes]
        others = [path for path in others if path not in self.named_paths]
        empty = [path.name for path in others if not unused.holds_examples(path, self.suffixes)]
        _report_empty_classes(folder, empty)

    def _is_all_for(self, table: Table, split: str) -> bool:
        """Whether a list is a split's own, with a split column that does not divide it."""
        is_for_both = self.data.train and self.named_path("train") == self.named_path("eval")
        if split_column.divides_rows(table) or is_for_both:
            return False
        other = "eval" if split == "train" else "train"
        named_for = splits_in(table.path.stem)
        if table.path.parent != self.root:
            named_for |= splits_in(table.path.parent.name)
        # The user may evaluate on a training list.
        return split in named_for or (bool(self.data[split]) and other in named_for)

    def _has_evaluation_split(self) -> bool:
        return bool(self.data.eval or self.native_split("eval"))

    def _labelled_split(self) -> Listing:
        return self.native_split("train") or self.listing("eval")

    def _required_split(self, split: str) -> Listing:
        listing = self.native_split(split)
        if listing is not None:
            return listing
        word = "training" if split == "train" else "evaluation"
        lists = [
            reading.source for reading in self._finder.readings(split) if reading.layout == LISTS
        ]
        if lists:
            counts = split_column.describe_counts(split_column.split_counts(self.table(lists[0])))
            raise InputError(
                f"{lists[0]} has no {word} rows: its split column has {counts}. Mark some as "
                f"{' or '.join(SPLIT_NAMES[split][:2])}, or change data.{split}."
            )
        raise InputError(
            f"{self.root} has no {word} split. Add {SPLIT_NAMES[split][0]}/, or set data.{split}."
            f"{unused.advice(self.root, self.root)}"
        )

    @functools.cached_property
    def _training_split(self) -> Listing:
        """The native training split, with notes and warnings on all that no split uses."""
        training = self._required_split("train")
        if training.layout not in (FOLDERS, NESTED, LISTS):
            return training
        others = []
        for split in self.split_names:
            read = functools.partial(self.native_split, split)
            listing = quietly(read) if self.data.hold_out else read()
            if listing and split != "train":
                others.append(listing)
        leftovers = Leftovers(self.root, self.suffixes, [training, *others], self._finder.explained)
        notes = leftovers.report_files_and_folders(is_held_out=not others)
        if training.layout == LISTS:
            table = self.table(training.source)
            leftovers.report_rows(table)
            # Another split's list or rows explain files that are left over.
            is_explained = bool(notes) or "split" in table.columns
            notes += leftovers.report_unlisted(self.contents, is_explained=is_explained)
        if shards := self._loose_or_shards.shards_near_root:
            names = unused.names_from(self.root, shards)
            notes.append(f"not used without data.layout=shards: {names}")
        return training.noting(*notes)

    @functools.cached_property
    def _held_out(self) -> dict[str, Listing]:
        """Both splits, as cut from the native training split."""
        whole = self._training_split
        indices = self.hold_out(whole, held_out_share(self.data))
        if not len(indices["eval"]) or not len(indices["train"]):
            raise InputError(
                f"{whole.source} has too few examples to hold some out for evaluation."
            )
        counts = f"{len(indices['eval']):,} of the {len(whole.items):,} examples"
        report_hold_out(self.data, f"{counts} in {whole.source} are held out, {self.how_held_out}")
        return {
            "train": whole.only(indices["train"]),
            "eval": dataclasses.replace(whole.only(indices["eval"]), notes=("held out",)),
        }


def _report_empty_classes(folder: Path, names: Sequence[str]) -> None:
    names = [name for name in names if trees.could_be_classes([name])]
    if names:
        log.warning(
            f"{folder} has folders with no example, which are no classes: {abbreviate(names)}."
        )
