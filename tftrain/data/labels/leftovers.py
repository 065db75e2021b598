"""Counts what a data set has and no split uses: lists, folders, files and rows."""

import functools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from tftrain.console import log
from tftrain.data.labels import folders, split_column, unused
from tftrain.data.labels.listing import Listing
from tftrain.data.labels.readings import LISTS, quietly
from tftrain.data.labels.split_names import SPLIT_NAMES, TEST_NAMES, splits_in
from tftrain.data.labels.tables import Table
from tftrain.errors import abbreviate


class Leftovers:
    """Warns of what was probably meant to be used, and returns notes on the rest for the plan.

    Args:
        root: The data set's folder.
        suffixes: Those of the examples.
        listings: The native splits, with the training split first.
        explained: The lists and folders that were read, or that the user has heard of.
    """

    def __init__(
        self,
        root: Path,
        suffixes: Collection[str],
        listings: Sequence[Listing],
        explained: Collection[Path],
    ) -> None:
        self._root = root
        self._suffixes = suffixes
        self._listings = listings
        self._explained = {*explained, *(listing.source for listing in listings)}
        self._files = {file for listing in listings for file in listing.files()}
        prefix = f"{root.as_posix()}/"
        below = (file.removeprefix(prefix) for file in self._files if file.startswith(prefix))
        self._used_folders = {path.partition("/")[0] for path in below if "/" in path}

    def report_files_and_folders(self, *, is_held_out: bool) -> list[str]:
        """Reports the label files and the folders of examples in the root that are not used."""
        paths = [path for path in unused.files_near(self._root) if self._is_label_file(path)]
        paths += [path for path in folders.subfolders(self._root) if self._is_unused_folder(path)]
        paths = [path for path in paths if path not in self._explained]
        wanted = [path for path in paths if is_held_out or self._may_be_for_training(path)]
        if wanted:
            has_other_format = any(unused.looks_like_labels(path) for path in wanted)
            log.warning(
                f"{self._root} also has {unused.names_from(self._root, wanted)}, which no split "
                "uses. To use a list or a folder, name it with data.train or data.eval."
                + (f" Only text tables are read. {unused.HOW_TO_LIST}" if has_other_format else "")
            )
        return [f"not used: {unused.names_from(self._root, paths)}"] if paths else []

    def report_unlisted(
        self, contents: Callable[[Path], folders.Contents], *, is_explained: bool
    ) -> list[str]:
        """Reports the examples that lie among the listed ones, and that no list names."""
        unlisted = []
        for name in sorted(self._used_folders):
            found = quietly(functools.partial(contents, self._root / name))
            paths = (f"{name}/{path}" for path in (found.examples if found else ()))
            unlisted += [path for path in paths if f"{self._root}/{path}" not in self._files]
        labels = {item.label for item in self._listings[0].items}
        wanted = [path for path in unlisted if _is_in_training_folder(path, labels)]
        if wanted and not is_explained:
            log.warning(
                f"{len(wanted):,} files in {self._root} are in no split's rows, and are left out: "
                f"{abbreviate(wanted, limit=3)}."
            )
        return [f"{len(unlisted):,} files beside the listed ones are not used"] if unlisted else []

    def report_rows(self, table: Table) -> None:
        """Warns of the training list's rows whose split is neither used nor a test split."""
        if not split_column.divides_rows(table):
            return
        used = [split_column.value_for(table, "train"), *TEST_NAMES]
        if len(self._listings) > 1:
            used.append(split_column.value_for(table, "eval"))
        counts = split_column.split_counts(table)
        others = {value: count for value, count in counts.items() if value not in used}
        if others:
            log.warning(
                f"{table.path} has rows that no split uses: {split_column.describe_counts(others)}."
                " The split column should say train or val, and data.eval may name this list too."
            )

    def _is_label_file(self, path: Path) -> bool:
        if not unused.is_list(path):
            return unused.looks_like_labels(path)
        return bool(splits_in(path.stem)) or unused.labels_examples(path, self._suffixes)

    def _is_unused_folder(self, folder: Path) -> bool:
        if folder.name in self._used_folders:
            return False
        return unused.holds_examples(folder, set(self._suffixes) - set(unused.LIST_SUFFIXES))

    def _may_be_for_training(self, path: Path) -> bool:
        splits = splits_in(path.stem)
        if path.is_dir():
            return "train" in splits
        if not unused.is_list(path) or not unused.labels_examples(path, self._suffixes):
            return False
        return "train" in splits or (not splits and self._listings[0].layout != LISTS)


def _is_in_training_folder(path: str, labels: Collection[str]) -> bool:
    top = path.partition("/")[0]
    return top.lower() in SPLIT_NAMES["train"] or top in labels
