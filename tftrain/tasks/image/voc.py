"""Reads the lists of PASCAL VOC, which give an image several labels."""

import re
from pathlib import Path

import numpy as np

from tftrain.data.faults import raise_or_collect
from tftrain.data.labels import folders
from tftrain.data.labels.column_values import ABSENT, IGNORED, PRESENT
from tftrain.data.labels.listing import Item
from tftrain.data.labels.multi_label import MultiLabelListing
from tftrain.data.labels.text import bad_line, read_lines
from tftrain.errors import InputError

VOC_LISTS = "ImageSets/Main"

_VOC_VALUES = {"1": PRESENT, "-1": ABSENT, "0": IGNORED}  # Its 0 is a difficult case.
_VOC_ROW = re.compile(r"\s*(?P<image>[^\s,;]+)[\s,;]+(?P<value>-1|0|1)\s*")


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
