"""Reads and writes the files of labels/, whose lines are `x y z dx dy dz heading class`."""

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tftrain.data.faults import raise_or_collect
from tftrain.data.labels.text import bad_line, numbers_in, read_lines
from tftrain.geometry import BOX_COLUMNS, SIZE, YAW
from tftrain.tasks.lidar.kitti import split_fields

_FIELDS = "x y z dx dy dz heading class"
_KITTI_FIELDS = 15
_MAX_HEADING = 4 * math.pi  # Tools add quarter turns without wrapping them.
_MAX_METRES = 1e9
_QUOTED_NAME = re.compile(r'"(?P<name>[^"]*[^\d\s.,"-][^"]*)"')


class Objects(NamedTuple):
    """The lines of one file."""

    names: np.ndarray  # [n]
    boxes: np.ndarray  # [n, 7], in the sensor's frame.
    scores: np.ndarray  # [n], which are 1 for labels.


def read_objects(path: Path, *, are_results: bool = False) -> Objects:
    """Reads a label file, or with `are_results` one whose lines end in a score."""
    names = []
    rows = []
    for number, line in read_lines(path):
        if line.lstrip().startswith("#"):
            continue
        fields = _fields_of(line)
        if " ".join(fields).lower() in (_FIELDS, f"{_FIELDS} score"):
            continue
        values = numbers_in(fields[:BOX_COLUMNS] + fields[BOX_COLUMNS + 1 :])
        expected = _fault(fields, values, are_results=are_results)
        if expected:
            raise_or_collect(bad_line(path, number, expected, line))
            continue
        names.append(fields[BOX_COLUMNS])
        rows.append(values if are_results else [*values, 1.0])
    table = np.reshape(rows, (-1, BOX_COLUMNS + 1))
    return Objects(np.array(names, str), table[:, :BOX_COLUMNS], table[:, BOX_COLUMNS])


def write_results(path: Path, objects: Objects) -> None:
    """Writes lines as those of labels, each with its score at the end."""
    lines = []
    for name, box, score in zip(*objects, strict=True):
        numbers = " ".join(f"{value:.6f}" for value in box)
        field = f'"{name}"' if re.search(r"[\s,;]", name) else name
        lines.append(f"{numbers} {field} {score:.6f}\n")
    path.write_text("".join(lines), encoding="utf-8")


def _fields_of(line: str) -> list[str]:
    """A class's name in quotes is one field, whatever it holds."""
    fields = split_fields(line, BOX_COLUMNS)
    quoted = _QUOTED_NAME.search(line)
    if quoted and len(fields) > BOX_COLUMNS + 1:
        with_stand_in = split_fields(line.replace(quoted[0], "_"), BOX_COLUMNS)
        if with_stand_in[BOX_COLUMNS:][:1] == ["_"]:
            fields = with_stand_in
            fields[BOX_COLUMNS] = quoted["name"]
    return fields


def _fault(fields: list[str], values: list[float], *, are_results: bool) -> str | None:
    """Returns what a line should have had, if it is malformed."""
    form = f"{_FIELDS} score" if are_results else _FIELDS
    count = len(form.split())
    if len(fields) >= _KITTI_FIELDS and numbers_in(fields[1:]):
        return f"{count} fields, {form}, but this is KITTI's form (use --config=lidar/small)"
    if len(fields) > count and numbers_in(fields[-1:]):
        return f"{count} fields, {form}, and no score or id after them"
    if len(fields) > count:
        return f"{count} fields, {form}, with quotes round a class's name that has spaces"
    if len(fields) < count or not values or not fields[BOX_COLUMNS]:
        return f"{count} fields, {form}"
    if not all(number.is_integer() for number in numbers_in([fields[BOX_COLUMNS]])):
        return f"{form}, with a name or a whole number as the class"
    if min(values[SIZE]) <= 0:
        return "a box with a size: make dx, dy and dz more than 0, or remove the line"
    if max(map(abs, values)) > _MAX_METRES:
        return "a position and a size in metres"
    if abs(values[YAW]) > _MAX_HEADING:
        return "a heading in radians, not in degrees"
    return None
