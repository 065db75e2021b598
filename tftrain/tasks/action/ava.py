"""AVA's annotations, results, label maps and lists of timestamps."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tftrain.data.faults import raise_or_collect
from tftrain.data.labels.tables import Table, plain_names, read_table
from tftrain.data.labels.text import bad_line, numbers_in, read_lines
from tftrain.errors import InputError
from tftrain.metrics.frame_map import Boxes
from tftrain.outputs import as_text

Key = tuple[str, float]  # A video and a second.
Cells = tuple[int, list[str]]  # With their line.

_MOST_OUTSIDE = 0.5  # A fraction that is further from 0..1 than this must be in pixels.
_FORM = "video, second, x1, y1, x2, y2, action id"
# What a header's names contain, in the usual order of the columns.
_COLUMNS = (
    *("video", "timestamp|second|time"),
    *("x1|xmin|left", "y1|ymin|top", "x2|xmax|right", "y2|ymax|bottom"),
    *("action|label|class", "score|confidence"),
)


class Row(NamedTuple):
    line: int
    key: Key
    box: tuple[float, ...]  # Empty for a key frame with nobody in it.
    action: int  # 0 if there is none, as for a detector's box.
    score: float


def read_rows(path: Path, scored: bool = False, labelled: bool = True) -> list[Row]:
    """With `scored`, the last column is a score. Without `labelled`, actions are not read."""
    if scored and not path.stat().st_size:
        return []
    rows = []
    for number, cells in _timed(path, _in_usual_order(read_table(path))):
        video, numbers = cells[0].removeprefix("'"), numbers_in(cells[1:6])
        actions = numbers_in(cells[6:7]) if labelled else [0]
        scores = numbers_in(cells[7 if labelled else 6 :][-1:]) if scored else [1.0]
        if len(cells) == 2 and numbers:
            rows.append(Row(number, (video, numbers[0]), (), 0, 0.0))
        elif len(numbers) < 5 or not actions or actions[0] % 1 or not scores or len(cells) > 8:
            form = _FORM + (", score" if scored else "")
            raise_or_collect(bad_line(path, number, form, ",".join(cells)))
        elif problem := _box_problem(numbers[1:]) or (labelled and actions[0] < 1 and "ids from 1"):
            raise_or_collect(bad_line(path, number, problem, ",".join(cells)))
        else:
            key = (video, numbers[0])
            rows.append(Row(number, key, tuple(numbers[1:]), int(actions[0]), scores[0]))
    return rows


def _timed(path: Path, rows: Iterable[Cells]) -> Iterator[Cells]:
    """The rows below any title, each with a video, and with a second that is not ambiguous."""
    rows = list(rows)
    for number, cells in list(itertools.dropwhile(lambda row: len(row[1]) == 1, rows)) or rows:
        if len(cells) > 1 and re.fullmatch(r"[1-9]\d?[.,\s]\d{3}", cells[1]):
            raise_or_collect(
                bad_line(path, number, "a second with no thousands separator", ",".join(cells))
            )
        elif not cells[0]:
            raise_or_collect(bad_line(path, number, "a video's name first", ",".join(cells)))
        else:
            yield number, cells


def _in_usual_order(table: Table) -> Iterable[Cells]:
    """A header that names the columns may have them in any order, and among others."""
    names = plain_names(table.header)
    places = [
        next((place for place, name in enumerate(names) if re.search(pattern, name)), None)
        for pattern in _COLUMNS
    ]
    if None in places[:6]:
        return table.rows

    def picked(cells: list[str]) -> list[str]:
        own = ["" if place is None or place >= len(cells) else cells[place] for place in places]
        return own if any(own[2:]) else own[:2]

    return [(number, picked(cells)) for number, cells in table.rows]


def _box_problem(box: Sequence[float]) -> str:
    if max(box) > 1 + _MOST_OUTSIDE or min(box) < -_MOST_OUTSIDE:
        return "a box in fractions of the frame, from 0 to 1, and not in pixels"
    return "a box with x1 <= x2 and y1 <= y2" if box[0] > box[2] or box[1] > box[3] else ""


def as_boxes(rows: Sequence[Row]) -> Boxes:
    rows = [row for row in rows if row.box]
    members = collections.defaultdict(list)
    for place, row in enumerate(rows):
        members[row.action].append(place)
    scores = np.array([row.score for row in rows])
    by_class = {action: (np.array(own), scores[own]) for action, own in members.items()}
    return Boxes([row.key for row in rows], np.reshape([r.box for r in rows], (-1, 4)), by_class)


def read_timestamps(path: Path) -> set[Key]:
    keys = set()
    for number, cells in _timed(path, read_table(path).rows if read_lines(path) else ()):
        if len(cells) == 2 and (seconds := numbers_in(cells[1:])):
            keys.add((cells[0].removeprefix("'"), seconds[0]))
        else:
            raise_or_collect(bad_line(path, number, "video, second", ",".join(cells)))
    return keys


def read_label_map(path: Path) -> dict[int, str]:
    """Names by their ids, rising. The ids may have gaps."""
    lines = dict(read_lines(path))
    text = "\n".join(lines.get(number, "") for number in range(1, max(lines, default=0) + 1))
    quoted = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
    text = re.sub(rf"({quoted})|#.*", lambda found: found[1] or "", text)
    names: dict[int, str] = {}
    for item in re.finditer(rf"\{{(?:{quoted}|[^{{}}\"'])*\}}?", text):
        fields = dict(re.findall(rf"(\w+)\s*:\s*({quoted}|[^\s,;}}]+)", item[0]))
        name, number = fields.get("name", "")[1:-1], fields.get("id") or fields.get("label_id", "")
        name = re.sub(r"\\([\\'\"])", r"\1", name)
        if not name or not number.isdecimal() or int(number) in names or name in names.values():
            line = text.count("\n", 0, item.start()) + 1
            form = 'item { name: "NAME" id: NUMBER }, with a name and an id of its own'
            raise bad_line(path, line, form, " ".join(item[0].split()))
        names[int(number)] = name
    if not names:
        raise InputError(f'{path} names no class. Write each as item {{ name: "NAME" id: 1 }}.')
    return dict(sorted(names.items()))


def write_results(path: Path, people: Iterable[tuple[Key, np.ndarray, dict[int, float]]]) -> None:
    """A row for each person and action id."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for (video, second), box, scores in people:
            # YouTube's ids may start with a hyphen. They run nothing, and AVA's tools need them so.
            name = video if re.fullmatch(r"[\w-]+", video) else as_text(video)
            start = [name, f"{second:.10g}", *(f"{x:.6g}" for x in box)]
            writer.writerows([*start, action, f"{x:.9g}"] for action, x in scores.items())
