"""AVA's CSV files: annotations, results, a detector's boxes, and lists of key frames."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tftrain.data.faults import raise_or_collect
from tftrain.data.labels.column_names import plain_names
from tftrain.data.labels.rows import Rows, expected_width
from tftrain.data.labels.rows import read_rows as read_cells
from tftrain.data.labels.tables import describe_columns
from tftrain.data.labels.text import bad_line, numbers_in, read_lines, thousands_mark
from tftrain.errors import InputError
from tftrain.metrics.frame_map import Boxes, ClassRows
from tftrain.outputs import as_text

NO_ACTION = 0  # AVA's ids count from 1.

# For each column, in the usual order, a pattern that its name in a header contains.
_COLUMN_PATTERNS = (
    "video",
    "timestamp|second|time",
    "x1|xmin|left",
    "y1|ymin|top",
    "x2|xmax|right",
    "y2|ymax|bottom",
    "action|label|class",
    "score|confidence",
)
_COLUMN_ROLES = ("video", "second", "box", "box", "box", "box", "action id")
_TIME_SPAN = re.compile(r"(time|timestamp)?(end|stop)(time|timestamp|seconds?|s)?")
_BOX_SIZES = {"w", "h", "width", "height"}
_KEY_CELLS = 2  # A row starts with the video and the second.
_BOX_CELLS = slice(2, 6)
_ACTION_CELL = 6
_MAX_CELLS = 8  # The last is a score in results, and a person's id in annotations.

# A spreadsheet may save second 1002 as "1,002" or "1.002", which would be read as about 1.
_THOUSANDS = re.compile(r"[1-9]\d?[.,\s]\d{3}")
_MAX_OVERHANG = 0.5  # A coordinate that is further than this outside 0..1 must be in pixels.


class FrameKey(NamedTuple):
    """Names a key frame, as the annotations do."""

    video: str
    time: float  # In AVA's files, a second. In a table of actions, a clip's first frame.


class Row(NamedTuple):
    """One action of one person in a key frame."""

    line: int
    key: FrameKey
    box: tuple[float, ...]  # x1, y1, x2, y2 from 0 to 1. Empty for a key frame with nobody in it.
    action_id: int  # `NO_ACTION` if there is none, as for a detector's box.
    score: float


class ScoredPerson(NamedTuple):
    """A box in a key frame, with the model's score for each class."""

    key: FrameKey
    box: np.ndarray
    scores: list[float]


class _Line(NamedTuple):
    """A line of a file, as cells in the usual order."""

    path: Path
    number: int
    cells: list[str]

    def error(self, expected: str) -> InputError:
        return bad_line(self.path, self.number, expected, ",".join(self.cells))


def read_rows(path: Path, *, scored: bool = False, labelled: bool = True) -> list[Row]:
    """Reads rows of `video, second, x1, y1, x2, y2, action id`, and one more optional cell.

    Args:
        path: The file, with or without a header.
        scored: Whether each row ends in a score. If not, every box scores 1.
        labelled: Whether to read the action ids. If not, they may be empty or missing.
    """
    if scored and path.is_file() and not path.stat().st_size:  # A model may find nobody.
        return []
    return _parse_rows(path, read_cells(path), scored=scored, labelled=labelled)


def read_annotations(path: Path) -> tuple[list[Row], str]:
    """Returns the rows of true boxes, and which columns were taken and which ignored."""
    table = read_cells(path)
    rows = _parse_rows(path, table, scored=False, labelled=True)
    width = max(len(cells) for _, cells in table.rows)
    names = table.header or [f"column {column + 1}" for column in range(width)]
    columns = _named_columns(path, table.header) or range(_MAX_CELLS)
    pairs = zip(columns, _COLUMN_ROLES, strict=False)
    taken = {column: role for column, role in pairs if column is not None and column < len(names)}
    return rows, describe_columns(names, taken, table.title_lines)


def has_scores(path: Path) -> bool:
    """Tells a detector's boxes, which end in a score, from annotations, which end in an id.

    The header or the first row decides.
    """
    table = read_cells(path)
    if "score" in "".join(table.header).lower():
        return True
    cells = _below_title(_lines_of(path, table))[0].cells
    if len(cells) <= _ACTION_CELL:
        return False
    leaves_action_empty = len(cells) == _MAX_CELLS and not cells[_ACTION_CELL]
    ends_in_a_fraction = "." in cells[-1] or "," in cells[-1]
    return leaves_action_empty or ends_in_a_fraction


def read_timestamps(path: Path) -> set[FrameKey]:
    """Reads a list of key frames, as rows of `video, second`. It may be empty."""
    if not read_lines(path):
        return set()
    keys = set()
    for line in _below_title(_lines_of(path, read_cells(path))):
        try:
            keys.add(_parse_timestamp(line))
        except InputError as error:
            raise_or_collect(error)
    return keys


def as_boxes(rows: Sequence[Row]) -> Boxes:
    """Returns the rows that have a box as frame-mAP takes them, with action ids as classes."""
    rows = [row for row in rows if row.box]
    indices_by_action = collections.defaultdict(list)
    for index, row in enumerate(rows):
        indices_by_action[row.action_id].append(index)
    scores = np.array([row.score for row in rows])
    return Boxes(
        frames=[row.key for row in rows],
        rectangles=np.reshape([row.box for row in rows], (-1, 4)),
        by_class={
            action_id: ClassRows(np.array(indices), scores[indices])
            for action_id, indices in indices_by_action.items()
        },
    )


def write_results(path: Path, people: Iterable[ScoredPerson], action_ids: Sequence[int]) -> None:
    """Writes a row for each person and class. `action_ids` has the id of each class."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for key, box, scores in people:
            # YouTube's ids may start with a hyphen. They run nothing, and AVA's tools need them so.
            is_plain_name = re.fullmatch(r"[\w-]+", key.video)
            video = key.video if is_plain_name else as_text(key.video)
            corners = [f"{corner:.6g}" for corner in box]
            for action_id, score in zip(action_ids, scores, strict=True):
                writer.writerow([video, f"{key.time:.10g}", *corners, action_id, f"{score:.9g}"])


def _parse_rows(path: Path, table: Rows, *, scored: bool, labelled: bool) -> list[Row]:
    rows = []
    for line in _below_title(_in_usual_order(path, table)):
        try:
            rows.append(_parse_row(line, scored=scored, labelled=labelled))
        except InputError as error:
            raise_or_collect(error)
    return rows


def _lines_of(path: Path, table: Rows) -> list[_Line]:
    return [_Line(path, number, cells) for number, cells in table.rows]


def _in_usual_order(path: Path, table: Rows) -> list[_Line]:
    """A header that names the key's and the box's columns may have them anywhere, among others."""
    columns = _named_columns(path, table.header)
    if not columns:
        return _lines_of(path, table)
    # A header in the usual order may leave out the person's id.
    has_usual_order = columns[: _ACTION_CELL + 1] == list(range(_ACTION_CELL + 1))
    width = max(len(table.header), _MAX_CELLS if has_usual_order else 0)
    lines = []
    for line in _lines_of(path, table):
        if len(line.cells) > width:
            raise_or_collect(line.error(expected_width(len(table.header), line.cells)))
        else:
            lines.append(line._replace(cells=_pick(line.cells, columns)))
    return lines


def _named_columns(path: Path, header: list[str]) -> list[int | None]:
    """Returns the header's columns in the usual order, or nothing if it does not name enough."""
    names = plain_names(header)
    columns = [_find_column(names, pattern) for pattern in _COLUMN_PATTERNS]
    has_all = None not in columns[:_ACTION_CELL]
    for name, plain_name in zip(header, names, strict=True):
        if _TIME_SPAN.fullmatch(plain_name) or (plain_name in _BOX_SIZES and not has_all):
            raise InputError(
                f"{path} has the column {name}, but a row of AVA's form has one second, and x1, "
                "y1, x2, y2 from 0 to 1. For actions that last, or boxes with a width and a "
                "height, give frame numbers under first_frame and last_frame, and pixels."
            )
    return columns if has_all else []


def _find_column(names: Sequence[str], pattern: str) -> int | None:
    for column, name in enumerate(names):
        if re.search(pattern, name):
            return column
    return None


def _pick(cells: list[str], columns: Sequence[int | None]) -> list[str]:
    """Returns the cells of these columns, or only the key's if all the others are empty."""
    picked = [
        cells[column] if column is not None and column < len(cells) else "" for column in columns
    ]
    return picked if any(picked[_KEY_CELLS:]) else picked[:_KEY_CELLS]


def _below_title(lines: list[_Line]) -> list[_Line]:
    """Skips leading lines of one cell. If all are such, they stay, to be reported as bad rows."""
    return list(itertools.dropwhile(lambda line: len(line.cells) == 1, lines)) or lines


def _parse_key(line: _Line, expected: str) -> FrameKey:
    """Reads the first two cells. `expected` is the form of the whole row, for messages."""
    video = line.cells[0]
    if len(line.cells) > 1 and _THOUSANDS.fullmatch(line.cells[1]):
        raise line.error("a second with no thousands separator")
    if not video:
        raise line.error("a video's name first")
    seconds = numbers_in(line.cells[1:_KEY_CELLS])
    if not seconds:
        raise line.error(expected)
    # A leading quote keeps a spreadsheet from running a name as a formula.
    return FrameKey(video.removeprefix("'"), seconds[0])


def _parse_timestamp(line: _Line) -> FrameKey:
    expected = "video, second"
    key = _parse_key(line, expected)
    if len(line.cells) != _KEY_CELLS:
        raise line.error(expected)
    return key


def _parse_row(line: _Line, *, scored: bool, labelled: bool) -> Row:
    expected = "video, second, x1, y1, x2, y2, action id"
    if scored:
        expected += ", score"
    key = _parse_key(line, expected)
    if len(line.cells) == _KEY_CELLS:
        return Row(line.number, key, box=(), action_id=NO_ACTION, score=0.0)

    box = numbers_in(line.cells[_BOX_CELLS])
    action_id = _parse_action_id(line.cells) if labelled else NO_ACTION
    score = _parse_score(line.cells, labelled=labelled) if scored else 1.0
    if len(box) != 4 or action_id is None or score is None or len(line.cells) > _MAX_CELLS:
        raise line.error(expected)
    if min(box) < -_MAX_OVERHANG or max(box) > 1 + _MAX_OVERHANG:
        raise line.error("a box in fractions of the frame, from 0 to 1, and not in pixels")
    x1, y1, x2, y2 = box
    if x1 > x2 or y1 > y2:
        raise line.error("a box with x1 <= x2 and y1 <= y2")
    if labelled and action_id < 1:
        raise line.error("ids from 1")
    return Row(line.number, key, tuple(box), action_id, score)


def _parse_action_id(cells: list[str]) -> int | None:
    if len(cells) <= _ACTION_CELL:
        return None
    if thousands_mark(cells[_ACTION_CELL]) == ",":
        return None
    numbers = numbers_in([cells[_ACTION_CELL]])
    return int(numbers[0]) if numbers and numbers[0].is_integer() else None


def _parse_score(cells: list[str], *, labelled: bool) -> float | None:
    """The score is the last cell. A detector may write it in the action id's place."""
    cells_before_score = _ACTION_CELL + 1 if labelled else _ACTION_CELL
    if len(cells) <= cells_before_score:
        return None
    numbers = numbers_in([cells[-1]])
    return numbers[0] if numbers else None
