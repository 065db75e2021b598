"""Reads a point cloud from text, as programs and spreadsheets write it.

`np.loadtxt` would refuse quoted numbers, decimal commas and mixed separators, and its errors do not
give the line of the file.
"""

import re
from pathlib import Path

import numpy as np

from tftrain.data.labels.text import read_lines
from tftrain.errors import InputError, UnreadableError

MAX_COLUMNS = 16  # A table with more columns than this, but no more rows, is transposed.

_AXES = ("x", "y", "z")
_MAX_HEADER_LINES = 3  # A title, the columns' names and a count of the points.
_MIN_COUNTED_ROWS = 8  # Fewer points may have the x values 0, 1, 2 by chance.
_QUOTED_COMMA = re.compile(r'"([-+]?\d+),(\d[\d.eE+-]*)"')
# Three or more numbers between spaces, of which none has more than one comma.
_SPACED_NUMBERS = re.compile(r"(?:[^\s,]+(?:,\d[^\s,]*)?(?: +|$)){3,}+")


def read_text_cloud(path: Path) -> np.ndarray:
    """Returns [n, 3]: the columns that a header calls x, y and z, or else the first three.

    A header, a count of the points and comments are skipped.
    """
    try:
        lines = read_lines(path)
    except InputError as error:
        raise UnreadableError(str(error)) from None
    lines = [(number, line) for number, line in lines if not line.startswith(("#", "//"))]
    columns = [0, 1, 2]
    header: list[str] = []
    rows: list[list[float]] = []
    width = 0  # Of the first row.
    for position, (number, line) in enumerate(lines):
        cells = _split_cells(line)
        xyz = _numbers_at(cells, columns)
        if xyz:
            width = width or len(cells)
            if "," in line and any(cells[width:]):
                raise UnreadableError(
                    f"{path}, line {number}: it has {len(cells)} cells and the first row {width}. "
                    "Remove any comma inside a number"
                )
            rows.append(xyz)
        elif rows or position >= _MAX_HEADER_LINES or not _is_header(cells):
            raise UnreadableError(
                f"{path}, line {number}: expected x, y and z as numbers, found {line[:200]!r}"
            )
        elif set(_AXES) <= {cell.lower() for cell in cells}:
            header = [cell.lower() for cell in cells]
            columns = [header.index(axis) for axis in _AXES]
    points = np.reshape(rows, (-1, 3))
    if width > max(len(header), len(_AXES)):
        _check_unnamed_columns(path, points, width)
    return points


def _check_unnamed_columns(path: Path, points: np.ndarray, width: int) -> None:
    """Refuses a table whose first three columns, of more, do not seem to be x, y and z."""
    if len(points) <= MAX_COLUMNS < width:
        raise UnreadableError(
            f"{path}: it has {len(points)} lines of {width:,} numbers. Write one point on each line"
        )
    row_numbers = points[0, 0] + np.arange(len(points))
    if len(points) >= _MIN_COUNTED_ROWS and np.array_equal(points[:, 0], row_numbers):
        raise UnreadableError(
            f"{path}: its first column may be x, or may number the points. Start the file with a "
            f"line that names all {width} columns, such as id,x,y,z"
        )


def _split_cells(line: str) -> list[str]:
    """Splits a line at its separators, and gives its decimal commas as points."""
    line = line.strip()
    if '"' in line:
        # "1,200.5" becomes no number, and is refused.
        line = _QUOTED_COMMA.sub(r"\1.\2", line).replace('"', "")
    if "," in line and (";" in line or "\t" in line or _SPACED_NUMBERS.fullmatch(line)):
        line = line.replace(",", ".")
    # An empty cell stays one, so that it does not shift the cells after it.
    parts = re.split(r"[,;]\t*|\t+", line)
    if len(parts) >= len(_AXES) and not _numbers_at(parts[0].split(), [0, 1]):
        return [part.strip() for part in parts]  # Here a space may be part of a name.
    return [cell for part in parts for cell in part.split() or [""]]


def _numbers_at(cells: list[str], columns: list[int]) -> list[float]:
    """Returns these cells as numbers, which may be NaN, or nothing if any is not one."""
    try:
        return [float(cells[column]) for column in columns]
    except (IndexError, ValueError):
        return []


def _is_header(cells: list[str]) -> bool:
    """Whether a line before the points counts them, or names the columns."""
    has_number = any(_numbers_at(cells, [column]) for column in range(len(cells)))
    return len(cells) == 1 or not has_number
