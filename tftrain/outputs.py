"""Writes predictions as JSON or CSV, in which file and class names stay text."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tftrain.errors import InputError

if TYPE_CHECKING:
    from tftrain.task import Arrays, Split

TOP_CLASSES = 5


def write_by_name(path: Path, split: Split, predictions: Arrays, answers: list[Any]) -> None:
    """Writes JSON with one entry per file of the split. That of an unreadable one is null."""
    entries: dict[str, Any] = dict.fromkeys(split.name(index) for index in range(len(split)))
    entries |= zip(map(split.name, predictions["index"]), answers, strict=True)
    write_json(path, entries)


def write_json(path: Path, value: object) -> None:
    text = json.dumps(value, indent=1, ensure_ascii=False) + "\n"
    path.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows([as_text(cell) for cell in row] for row in rows)


def as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{cell}" if is_formula else cell


def is_csv(path: Path) -> bool:
    if path.suffix.lower() not in (".csv", ".json"):
        raise InputError(f"--output is {path}. Give it the suffix .json or .csv.")
    return path.suffix.lower() == ".csv"


def write_classes(
    path: Path, split: Split, predictions: Arrays, scores: np.ndarray, classes: Sequence[str]
) -> None:
    """Each file's five likeliest classes, and any further ones that are more likely than not."""
    answers = []
    for row in scores:
        order = np.argsort(-row, kind="stable")[: max(TOP_CLASSES, np.sum(row > 0.5))]
        answers.append([{"class": classes[n], "score": round(float(row[n]), 6)} for n in order])
    if not is_csv(path):
        write_by_name(path, split, predictions, answers)
        return
    rows = (
        (split.name(index), rank, *item.values())
        for index, items in zip(predictions["index"], answers, strict=True)
        for rank, item in enumerate(items, 1)
    )
    write_csv(path, [("file", "rank", "class", "score"), *rows])


def write_arrays(path: Path, predictions: Arrays, split: Split) -> None:
    """In CSV, each number of each array has a column."""
    arrays = {name: x for name, x in predictions.items() if name != "index"}
    count = len(predictions["index"])
    if not is_csv(path):
        answers = [{name: x[row].tolist() for name, x in arrays.items()} for row in range(count)]
        write_by_name(path, split, predictions, answers)
        return
    header = [f"{k}_{n}" if x.ndim > 1 else k for k, x in arrays.items() for n in range(x[0].size)]
    rows = (
        [split.name(index), *(value for x in arrays.values() for value in x[row].flat)]
        for row, index in enumerate(predictions["index"])
    )
    write_csv(path, [["file", *header], *rows])
