"""Reads label files that give an example several labels: in one cell, or in a column each."""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from typing_extensions import override

from tftrain.console import log
from tftrain.data.labels.cells import NumberedRow
from tftrain.data.labels.column_values import ABSENT, PRESENT, cell_at
from tftrain.data.labels.label_files import (
    absent_flags,
    are_one_hot,
    label_column,
    labelled_files,
    locate_rows,
    read_flags,
    report_ignored_columns,
)
from tftrain.data.labels.label_text import clean_labels, tags_in
from tftrain.data.labels.listing import Item, Listing, class_numbers, in_order
from tftrain.data.labels.tables import Table

_TAG_SEPARATOR = re.compile(r"[;|,]")


@dataclasses.dataclass(frozen=True)
class MultiLabelListing(Listing):
    """Examples with any number of classes each. Its items have no label of their own.

    Attributes:
        multi_hot: int8 [examples, named classes], each `PRESENT`, `ABSENT` or `IGNORED`.
    """

    multi_hot: np.ndarray = dataclasses.field(kw_only=True)

    @override
    def only(self, indices: Iterable[int]) -> Self:
        rows = list(indices)
        items = [self.items[row] for row in rows]
        return dataclasses.replace(self, items=items, multi_hot=self.multi_hot[rows])

    @override
    def labels(self, classes: Sequence[str]) -> np.ndarray:
        """Returns `multi_hot` with a column for each of `classes`, in their order."""
        numbers = class_numbers(self.named_classes, classes, self.source)
        columns = [numbers[name] for name in self.named_classes]
        labels = np.full((len(self.items), len(classes)), ABSENT, np.int8)
        labels[:, columns] = self.multi_hot
        return labels


def read_tag_column(
    table: Table, column: int, root: Path, suffixes: Collection[str]
) -> MultiLabelListing:
    """Reads a table in which one cell lists all the classes of an example.

    They are separated by ; | or , or, if no cell has one of those, by spaces.
    """
    if table.header and column == table.columns.get("label"):
        label_column(table)  # It refuses a column that is only one of several guesses.
    texts = {line: cell_at(cells, column) for line, cells in table.rows}
    rows = _rows_with_a_path(table)
    table.taken[column] = "labels" if _has_separators(texts) else "labels between spaces"
    report_ignored_columns(table)
    return _tagged_listing(table, root, suffixes, rows, texts)


def read_headerless_tags(table: Table, root: Path, suffixes: Collection[str]) -> MultiLabelListing:
    """Reads a table with no header, whose rows have a path and then any number of classes."""
    columns = range(max(len(cells) for _, cells in table.rows))
    others = set(columns) - set(table.columns.values())
    texts = {
        line: ";".join(cell for column, cell in enumerate(cells) if column in others)
        for line, cells in table.rows
    }
    rows = _rows_with_a_path(table)
    table.taken.update(dict.fromkeys(sorted(others), "labels"))
    return _tagged_listing(table, root, suffixes, rows, texts)


def read_class_columns(
    table: Table, root: Path, suffixes: Collection[str], *, multi_label: bool | None = None
) -> Listing:
    """Reads a table that has no label column, and so should have a column for each class.

    If every row has exactly one class, that is its label, unless `multi_label` is set.
    """
    if not table.class_columns:
        return labelled_files(table, root, suffixes)  # It says what is missing.
    rows, classes, multi_hot = read_flags(table)
    if not multi_label and are_one_hot(multi_hot).all():
        valid_lines = {line for line, _ in rows}
        valid_rows = [row for row in table.rows if row[0] in valid_lines]
        return labelled_files(dataclasses.replace(table, rows=valid_rows), root, suffixes)
    folder, paths = locate_rows(table, rows, root, suffixes)
    items = _items(table, rows, paths)
    return MultiLabelListing(table.path, folder, items, classes, multi_hot=multi_hot)


def _rows_with_a_path(table: Table) -> list[NumberedRow]:
    """With no header, a row may have any number of cells."""
    if table.header:
        return table.cells("path")
    column = table.column("path")
    up_to_path = [(line, cells[: column + 1]) for line, cells in table.rows]
    return dataclasses.replace(table, rows=up_to_path, width=column + 1).cells("path")


def _has_separators(texts: dict[int, str]) -> bool:
    return any(_TAG_SEPARATOR.search(text) for text in texts.values())


def _tagged_listing(
    table: Table,
    root: Path,
    suffixes: Collection[str],
    rows: list[NumberedRow],
    texts: dict[int, str],
) -> MultiLabelListing:
    """`texts` holds each row's classes as they were typed, by the number of its line."""
    # Tools that mark stretches give each a row, under a name such as "door open".
    at_spaces = not _has_separators(texts) and not table.stretches
    tags_by_row = [tags_in(texts[line], at_spaces=at_spaces) for line, _ in rows]
    class_of_tag = clean_labels(itertools.chain.from_iterable(tags_by_row), table.path)
    classes = in_order(class_of_tag.values())
    numbers = {name: number for number, name in enumerate(classes)}
    multi_hot = absent_flags(table.path, len(rows), len(classes))
    for row, tags in enumerate(tags_by_row):
        for tag in tags:
            multi_hot[row, numbers[class_of_tag[tag]]] = PRESENT
    folder, paths = locate_rows(table, rows, root, suffixes)
    items = _items(table, rows, paths)
    listing = MultiLabelListing(table.path, folder, items, classes, multi_hot=multi_hot)
    return _with_rows_joined(listing)


def _items(table: Table, rows: list[NumberedRow], paths: list[str]) -> list[Item]:
    return [
        Item(path, label="", stretch=table.stretches.get(line))
        for path, (line, _) in zip(paths, rows, strict=True)
    ]


def _with_rows_joined(listing: MultiLabelListing) -> MultiLabelListing:
    """Makes one example of a file or stretch whose rows give it different classes."""
    multi_hot = listing.multi_hot
    first_rows: dict[str, int] = {}
    joined = set()
    for row, item in enumerate(listing.items):
        first = first_rows.setdefault(item.name, row)
        if first != row and (multi_hot[first] != multi_hot[row]).any():
            multi_hot[first] |= multi_hot[row]
            joined.add(item.name)
    if not joined:
        return listing
    log.info(f"{listing.source}: the rows of {len(joined):,} examples are joined, one an example.")
    return listing.only(
        row
        for row, item in enumerate(listing.items)
        if item.name not in joined or row == first_rows[item.name]
    )
