"""Reads label files that give an image several labels: tables of two forms, and PASCAL VOC's."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from typing_extensions import override

from tftrain.console import log
from tftrain.data.faults import raise_or_collect
from tftrain.data.images.decode import IMAGE_SUFFIXES
from tftrain.data.labels import folders
from tftrain.data.labels.cells import NumberedRow
from tftrain.data.labels.column_values import ABSENT, IGNORED, PRESENT, cell_at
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
from tftrain.data.labels.text import bad_line, read_lines
from tftrain.errors import InputError

VOC_LISTS = "ImageSets/Main"

_TAG_SEPARATOR = re.compile(r"[;|,]")
_VOC_VALUES = {"1": PRESENT, "-1": ABSENT, "0": IGNORED}  # Its 0 is a difficult case.
_VOC_ROW = re.compile(r"\s*(?P<image>[^\s,;]+)[\s,;]+(?P<value>-1|0|1)\s*")


@dataclasses.dataclass(frozen=True)
class MultiLabelListing(Listing):
    """Images with any number of classes each. Its items have no label of their own.

    Attributes:
        multi_hot: int8 [images, named classes], each `PRESENT`, `ABSENT` or `IGNORED`.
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


def read_tag_column(table: Table, column: int, root: Path) -> MultiLabelListing:
    """Reads a table in which one cell lists all the classes of an image.

    They are separated by ; | or , or, if no cell has one of those, by spaces.
    """
    if table.header and column == table.columns.get("label"):
        label_column(table)  # It refuses a column that is only one of several guesses.
    texts = {line: cell_at(cells, column) for line, cells in table.rows}
    rows = _rows_with_a_path(table)
    table.taken[column] = "labels" if _has_separators(texts) else "labels between spaces"
    report_ignored_columns(table)
    return _tagged_listing(table, root, rows, texts)


def read_headerless_tags(table: Table, root: Path) -> MultiLabelListing:
    """Reads a table with no header, whose rows have a path and then any number of classes."""
    columns = range(max(len(cells) for _, cells in table.rows))
    others = set(columns) - set(table.columns.values())
    texts = {
        line: ";".join(cell for column, cell in enumerate(cells) if column in others)
        for line, cells in table.rows
    }
    rows = _rows_with_a_path(table)
    table.taken.update(dict.fromkeys(sorted(others), "labels"))
    return _tagged_listing(table, root, rows, texts)


def read_class_columns(table: Table, root: Path, *, multi_label: bool | None = None) -> Listing:
    """Reads a table that has no label column, and so should have a column for each class.

    If every row has exactly one class, that is its label, unless `multi_label` is set.
    """
    if not table.class_columns:
        return labelled_files(table, root, IMAGE_SUFFIXES)  # It says what is missing.
    rows, classes, multi_hot = read_flags(table)
    if not multi_label and are_one_hot(multi_hot).all():
        valid_lines = {line for line, _ in rows}
        valid_rows = [row for row in table.rows if row[0] in valid_lines]
        return labelled_files(dataclasses.replace(table, rows=valid_rows), root, IMAGE_SUFFIXES)
    folder, paths = locate_rows(table, rows, root, IMAGE_SUFFIXES)
    items = [Item(path, label="") for path in paths]
    return MultiLabelListing(table.path, folder, items, classes, multi_hot=multi_hot)


def usual_voc_split(voc: Path, split: str) -> str:
    """Returns VOC's name for "train" or "eval". Only VOC 2007 publishes its test labels."""
    lists = voc / VOC_LISTS
    if any(lists.glob("*_test.txt")) and any(lists.glob("*_trainval.txt")):
        return "trainval" if split == "train" else "test"
    return "train" if split == "train" else "val"


def read_voc(voc: Path, split_name: str) -> MultiLabelListing:
    """Reads a split's CLASS_SPLIT.txt files. A class is ignored for an image that it omits."""
    lists = voc / VOC_LISTS
    ending = f"_{split_name}.txt"
    paths = [path for path in folders.entries(lists) if path.name.endswith(ending)]
    if not paths:
        raise InputError(
            f"{lists} has no CLASS{ending}. Name VOC splits as train, val, trainval or test."
        )
    values_by_image: dict[str, list[int]] = {}
    for column, path in enumerate(paths):
        for line, text in read_lines(path):
            row = _VOC_ROW.fullmatch(text)
            if not row:
                raise_or_collect(bad_line(path, line, "an image's id, then 1, -1 or 0", text))
                continue
            values = values_by_image.setdefault(row["image"], [IGNORED] * len(paths))
            values[column] = _VOC_VALUES[row["value"]]
    if not values_by_image:
        raise InputError(f"The files CLASS{ending} in {lists} have no valid row.")
    items = [Item(f"JPEGImages/{image}.jpg", label="") for image in values_by_image]
    classes = [path.name.removesuffix(ending) for path in paths]
    multi_hot = np.array(list(values_by_image.values()), np.int8)
    return MultiLabelListing(lists, voc, items, classes, multi_hot=multi_hot)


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
    table: Table, root: Path, rows: list[NumberedRow], texts: dict[int, str]
) -> MultiLabelListing:
    """`texts` holds each row's classes as they were typed, by the number of its line."""
    at_spaces = not _has_separators(texts)
    tags_by_row = [tags_in(texts[line], at_spaces=at_spaces) for line, _ in rows]
    class_of_tag = clean_labels(itertools.chain.from_iterable(tags_by_row), table.path)
    classes = in_order(class_of_tag.values())
    numbers = {name: number for number, name in enumerate(classes)}
    multi_hot = absent_flags(table.path, len(rows), len(classes))
    for row, tags in enumerate(tags_by_row):
        for tag in tags:
            multi_hot[row, numbers[class_of_tag[tag]]] = PRESENT
    folder, paths = locate_rows(table, rows, root, IMAGE_SUFFIXES)
    items = [Item(path, label="") for path in paths]
    listing = MultiLabelListing(table.path, folder, items, classes, multi_hot=multi_hot)
    return _with_rows_joined(listing)


def _with_rows_joined(listing: MultiLabelListing) -> MultiLabelListing:
    """Makes one example of an image whose rows give it different classes."""
    multi_hot = listing.multi_hot
    first_rows: dict[str, int] = {}
    joined = set()
    for row, item in enumerate(listing.items):
        first = first_rows.setdefault(item.path, row)
        if first != row and (multi_hot[first] != multi_hot[row]).any():
            multi_hot[first] |= multi_hot[row]
            joined.add(item.path)
    if not joined:
        return listing
    log.info(f"{listing.source}: the rows of {len(joined):,} images are joined, one an image.")
    return listing.only(
        row
        for row, item in enumerate(listing.items)
        if item.path not in joined or row == first_rows[item.path]
    )
