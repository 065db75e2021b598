"""Writes predictions as JSON, CSV or arrays, in which file and class names stay text."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tftrain.errors import InputError

if TYPE_CHECKING:
    from tftrain.task import Arrays, Split

TOP_CLASSES = 5
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_json(path: Path, value: object) -> None:
    """Writes JSON for people to read. A file name that is not valid Unicode is escaped."""
    text = json.dumps(value, indent=1, ensure_ascii=False) + "\n"
    path.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Writes a CSV file that is safe to open in a spreadsheet."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        for row in rows:
            writer.writerow([as_text(cell) for cell in row])


def as_text(cell: object) -> object:
    """Puts a quote before a cell that a spreadsheet would run as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell


def is_npz(path: Path) -> bool:
    """Whether an output is to be an archive of NumPy arrays."""
    return path.suffix.lower() == ".npz"


def is_csv(path: Path) -> bool:
    """Whether an output is to be CSV and not JSON. Any other suffix is refused."""
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".json"):
        raise InputError(f"--output is {path}. Give it the suffix .json or .csv.")
    return suffix == ".csv"


def write_table(path: Path, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Writes CSV with a header, or JSON with an object for each row."""
    if is_csv(path):
        write_csv(path, [columns, *rows])
    else:
        write_json(path, [dict(zip(columns, row, strict=True)) for row in rows])


def write_by_name(path: Path, split: Split, predictions: Arrays, outputs: list[Any]) -> None:
    """Writes JSON with one entry per example of the split. That of an unreadable one is null.

    `outputs` has an item for each row of `predictions`.
    """
    entries: dict[str, Any] = {split.name(index): None for index in range(len(split))}
    for index, output in zip(predictions["index"], outputs, strict=True):
        entries[split.name(index)] = output
    write_json(path, entries)


def write_classes(
    path: Path, split: Split, predictions: Arrays, scores: np.ndarray, classes: Sequence[str]
) -> None:
    """Writes each example's likeliest classes, from probabilities [rows, classes]."""
    rankings = [_likeliest(row, classes) for row in scores]
    if not is_csv(path):
        write_by_name(path, split, predictions, rankings)
        return
    rows: list[Sequence[object]] = [("file", "rank", "class", "score")]
    for index, ranking in zip(predictions["index"], rankings, strict=True):
        for rank, entry in enumerate(ranking, 1):
            rows.append((split.name(index), rank, entry["class"], entry["score"]))
    write_csv(path, rows)


def write_arrays(path: Path, predictions: Arrays, split: Split) -> None:
    """Writes each example's predicted arrays. In CSV, each of their numbers has a column.

    A .npz file has the arrays with a row for each readable example, and their "name".
    """
    arrays = {name: array for name, array in predictions.items() if name != "index"}
    if is_npz(path):
        names = np.array([split.name(index) for index in predictions["index"]])
        with path.open("wb") as file:  # Given a path, NumPy would add ".npz" to ".NPZ".
            np.savez(file, allow_pickle=False, **{"name": names, **arrays})
        return
    if is_csv(path):
        write_csv(path, _array_rows(arrays, predictions["index"], split))
        return
    outputs = []
    for row in range(len(predictions["index"])):
        outputs.append({name: array[row].tolist() for name, array in arrays.items()})
    write_by_name(path, split, predictions, outputs)


def _likeliest(scores: np.ndarray, classes: Sequence[str]) -> list[dict[str, Any]]:
    """Returns the top classes, and any further ones that are more likely than not."""
    count = max(TOP_CLASSES, np.sum(scores > 0.5))
    best = np.argsort(-scores, kind="stable")[:count]
    return [{"class": classes[number], "score": round(float(scores[number]), 6)} for number in best]


def _array_rows(arrays: Arrays, indices: np.ndarray, split: Split) -> Iterator[list[object]]:
    header: list[object] = ["file"]
    for name, array in arrays.items():
        if array.ndim == 1:
            header.append(name)
        else:
            header += [f"{name}_{column}" for column in range(array[0].size)]
    yield header
    for row, index in enumerate(indices):
        cells: list[object] = [split.name(index)]
        for array in arrays.values():
            cells += array[row].flat
        yield cells
