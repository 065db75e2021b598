"""Reads label files that give an image several labels: tables of two forms, and PASCAL VOC's."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from typing_extensions import override

from tftrain.data.faults import raise_or_collect
from tftrain.data.images.decode import IMAGE_SUFFIXES
from tftrain.data.labels import folders
from tftrain.data.labels.label_files import clean_labels, locate
from tftrain.data.labels.listing import Item, Listing, class_numbers, in_order
from tftrain.data.labels.tables import Table
from tftrain.data.labels.text import bad_line, read_lines
from tftrain.errors import InputError

PRESENT = 1
ABSENT = 0
IGNORED = -1

VOC_LISTS = "ImageSets/Main"

_CELL_VALUES = {"1": PRESENT, "true": PRESENT, "0": ABSENT, "false": ABSENT, "-1": IGNORED}
_ZERO_DECIMALS = re.compile(r"[.,]0+$")  # A spreadsheet may save 1 as 1.0 or 1,00.
_TAG_SEPARATOR = re.compile(r"\s*[;|,]\s*")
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
    texts = [_cell(cells, column) for _, cells in table.rows]
    has_separators = any(_TAG_SEPARATOR.search(text) for text in texts)
    separator = _TAG_SEPARATOR if has_separators else re.compile(r"\s+")
    tags_by_row = [list(filter(None, separator.split(text))) for text in texts]

    class_of_tag = clean_labels(itertools.chain.from_iterable(tags_by_row), table.path)
    classes = in_order(class_of_tag.values())
    numbers = {name: number for number, name in enumerate(classes)}
    multi_hot = np.full((len(tags_by_row), len(classes)), ABSENT, np.int8)
    for row, tags in enumerate(tags_by_row):
        for tag in tags:
            multi_hot[row, numbers[class_of_tag[tag]]] = PRESENT
    return _listing(table, root, classes, multi_hot)


def read_headerless_tags(table: Table, root: Path) -> MultiLabelListing:
    """Reads a table with no header, whose rows have a path and then any number of classes."""
    rows = [(line, [cells[0], ";".join(cells[1:])]) for line, cells in table.rows]
    two_columns = Table(table.path, header=["path", "labels"], columns={"path": 0}, rows=rows)
    return read_tag_column(two_columns, 1, root)


def read_class_columns(table: Table, root: Path) -> MultiLabelListing:
    """Reads a table in which every column but the path and the split is a class."""
    other_columns = {table.columns.get("path"), table.columns.get("split")}
    columns = [column for column in range(len(table.header)) if column not in other_columns]
    classes = [table.header[column] for column in columns]
    multi_hot = np.full((len(table.rows), len(classes)), IGNORED, np.int8)
    for row, (line, cells) in enumerate(table.rows):
        values = [_class_value(_cell(cells, column)) for column in columns]
        if None in values:
            name = classes[values.index(None)]
            expected = f"1, 0 or -1 (ignore) under {name!r}, or else a column named label"
            raise_or_collect(bad_line(table.path, line, expected, ", ".join(cells)))
        else:
            multi_hot[row] = np.array(values)
    return _listing(table, root, classes, multi_hot)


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
    items = [Item(f"JPEGImages/{image}.jpg", label="") for image in values_by_image]
    classes = [path.name.removesuffix(ending) for path in paths]
    multi_hot = np.array(list(values_by_image.values()), np.int8)
    return MultiLabelListing(lists, voc, items, classes, multi_hot=multi_hot)


def _cell(cells: list[str], column: int) -> str:
    """A row lacks the empty cells at its end."""
    return cells[column] if column < len(cells) else ""


def _class_value(text: str) -> int | None:
    return _CELL_VALUES.get(_ZERO_DECIMALS.sub("", text.lower()))


def _listing(
    table: Table, root: Path, classes: list[str], multi_hot: np.ndarray
) -> MultiLabelListing:
    """Finds the table's images. `multi_hot` has all its rows, even those with no valid path."""
    valid_rows = [(line, cells[0]) for line, cells in table.cells("path")]
    folder, paths = locate(table.path, valid_rows, root, IMAGE_SUFFIXES)
    items = [Item(path, label="") for path in paths]
    all_lines = [line for line, _ in table.rows]
    valid_lines = [line for line, _ in valid_rows]
    is_valid = np.isin(all_lines, valid_lines)
    return MultiLabelListing(table.path, folder, items, classes, multi_hot=multi_hot[is_valid])
