"""Reads the rows of a table as actions, each with its frames and its boxes in pixels."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tftrain.console import log
from tftrain.data import faults
from tftrain.data.labels.column_values import cell_at
from tftrain.data.labels.label_text import check_one_label_each, clean_labels
from tftrain.data.labels.rows import expected_width
from tftrain.data.labels.text import decimal_marks, numbers_in, thousands_mark
from tftrain.errors import InputError, abbreviate
from tftrain.tasks.action.table_columns import (
    FRAME_ROLES,
    NEEDED_COLUMNS,
    PIXEL_ROLES,
    box_form,
    describe_roles,
    find_roles,
)
from tftrain.tasks.action.table_files import RawTable, read_raw_table

# With one row per frame, the rows that agree in these and in their class are one action.
_IDENTIFYING_ROLES = ("video", "first", "last", "track", "split")
_MAX_NUMBER = 10**9  # Of a frame or a pixel.
_PLACEHOLDER_LABEL = "0"  # For a table with no label column.
_MAX_QUOTED_CHARACTERS = 200


@dataclasses.dataclass(frozen=True, kw_only=True)
class Action:
    """What one person does from a first to a last frame, both included."""

    location: str  # The file and its line, for messages.
    video: str
    label: str
    first: int
    last: int
    frames: np.ndarray  # [n]: the frame of each box, rising.
    boxes: np.ndarray  # [n, 4], as x1, y1, x2, y2 in pixels.
    split: str  # In lower case. Empty if the table has no such column.

    @property
    def length(self) -> int:
        """The number of frames that the action lasts."""
        return self.last - self.first + 1

    def frames_within(self, first: int, last: int) -> int:
        """Counts the action's frames from `first` to `last`, both included."""
        return max(min(self.last, last) - max(self.first, first) + 1, 0)

    def enclosing_box(self) -> np.ndarray:
        """Returns the smallest box that holds all of the action's boxes."""
        top_left = self.boxes[:, :2].min(axis=0)
        bottom_right = self.boxes[:, 2:].max(axis=0)
        return np.concatenate([top_left, bottom_right])

    def box_at(self, frame: int) -> np.ndarray:
        """Returns the latest box up to this frame, or the first box if all come later."""
        boxes_so_far = int(np.searchsorted(self.frames, frame, side="right"))
        return self.boxes[max(boxes_so_far - 1, 0)]


class ActionTable(NamedTuple):
    """The actions in a file."""

    actions: list[Action]
    description: str  # Which columns were taken, and which ignored.


class _Record(NamedTuple):
    """A row, with its cells by their roles."""

    location: str
    cells: dict[str, str]

    def error(self, expected: str) -> InputError:
        text = ", ".join(self.cells.values())[:_MAX_QUOTED_CHARACTERS]
        return InputError(f"{self.location}: expected {expected}, found {text!r}.")


def read_actions(
    path: Path,
    *,
    trust_pickle: bool,
    labelled: bool = True,
    path_column: str = "",
    label_column: str = "",
) -> ActionTable:
    """Reads a table with a row per action or, if it has a frame column, a row per frame.

    Args:
        path: A text file, a Parquet file or a pickled DataFrame.
        trust_pickle: Whether a pickle may be loaded, which can run any code.
        labelled: Whether the table must have a label column. If not, it is another table than the
            one that the next two keys were set for, and they count only where it has their names.
        path_column: The value of `data.path_column`, which names the videos' column.
        label_column: The value of `data.label_column`.
    """
    names = [path_column, label_column] if labelled else [path_column]
    table = read_raw_table(path, names, trust_pickle=trust_pickle)
    columns = find_roles(table, path_column, label_column, labelled=labelled)
    records = _records(table, columns)

    labels = [record.cells.get("label", _PLACEHOLDER_LABEL) for record in records]
    classes = clean_labels(labels, path)
    if labelled:
        check_one_label_each(set(classes.values()), path, is_stated=bool(label_column))
    marks = _decimal_marks(records)
    pieces_by_action: dict[tuple[str, ...], list[Action]] = collections.defaultdict(list)
    for record, label in zip(records, labels, strict=True):
        with faults.skippable():
            _check_thousands(record, marks)
            piece = _parse(record, classes[label])
            pieces_by_action[_action_key(record, piece.label)].append(piece)
    actions = []
    for pieces in pieces_by_action.values():
        with faults.skippable():
            actions.append(_join(pieces))
    if labelled:
        _report_shared_boxes(actions)
    return ActionTable(actions, describe_roles(table, columns))


def _action_key(record: _Record, label: str) -> tuple[str, ...]:
    """What the rows of one action have in common, and those of no other."""
    if "frame" not in record.cells:
        return (record.location,)
    return (label, *(record.cells.get(role, "") for role in _IDENTIFYING_ROLES))


def _records(table: RawTable, columns: dict[str, int]) -> list[_Record]:
    records = []
    for number, cells in table.rows:
        location = table.location(number)
        if len(cells) > len(table.header):
            whole_row = _Record(location, {str(column): cell for column, cell in enumerate(cells)})
            faults.raise_or_collect(whole_row.error(expected_width(len(table.header), cells)))
            continue
        record = _Record(location, {role: cell_at(cells, index) for role, index in columns.items()})
        if any("\n" in record.cells.get(role, "") for role in ("video", "label")):
            faults.raise_or_collect(record.error("a closing quote on the same line"))
        else:
            records.append(record)
    return records


def _decimal_marks(records: Sequence[_Record]) -> dict[str, set[str]]:
    """Returns, for each role of a number, the marks that the table shows to be decimal ones."""

    def cells_in(roles: Sequence[str]) -> set[str]:
        return {record.cells.get(role, "") for record in records for role in roles}

    pixels = cells_in(PIXEL_ROLES)
    of_boxes = decimal_marks(pixels)
    # No frame is 10,000 pixels wide, so 12.345 has decimals.
    of_boxes |= {thousands_mark(cell) for cell in pixels if len(cell.lstrip("-+")) > len("9,999")}
    of_frames = decimal_marks(cells_in(FRAME_ROLES))
    return dict.fromkeys(PIXEL_ROLES, of_boxes) | dict.fromkeys(FRAME_ROLES, of_frames)


def _check_thousands(record: _Record, decimal: dict[str, set[str]]) -> None:
    for role, marks in decimal.items():
        cell = record.cells.get(role, "")
        mark = thousands_mark(cell)
        if mark and mark not in marks:
            readings = f"{cell} may be {cell.replace(mark, '')} or {numbers_in([cell])[0]:g}"
            raise record.error(f"numbers with no thousands separator ({readings})")


def _report_shared_boxes(actions: Sequence[Action]) -> None:
    labels: dict[tuple[str, int, int, bytes], str] = {}
    shared = []
    for action in actions:
        place = (action.video, action.first, action.last, action.boxes.tobytes())
        if labels.setdefault(place, action.label) != action.label:
            shared.append(action.location)
    if shared:
        log.warning(
            f"{abbreviate(shared, limit=3)}: the same box has another label in an earlier row, and "
            "counts as two people. For several labels per person, use AVA's form."
        )


def _parse(record: _Record, label: str) -> Action:
    """Reads one row, which is a whole action or one frame of it."""
    cells = record.cells
    for role in (*FRAME_ROLES, *PIXEL_ROLES):
        if role in cells and not numbers_in([cells[role]]):
            raise record.error(f"a number for {role}, and not {cells[role][:20]!r}")
    frame_numbers = _parse_frame_numbers(cells)
    boxes = _parse_boxes(cells)
    if not (cells["video"] and label and frame_numbers and len(boxes)):
        raise record.error(NEEDED_COLUMNS)

    first, box_frame, last = frame_numbers
    are_whole = all(number.is_integer() for number in frame_numbers)
    if not are_whole or not 0 <= first <= box_frame <= last:
        raise record.error("whole frame numbers, in order")
    if last > _MAX_NUMBER:
        raise record.error(f"frame numbers up to {_MAX_NUMBER:,}")
    length = last - first + 1
    if len(boxes) not in (1, length):
        raise record.error(f"one box, or one for each of the {length:.0f} frames")
    if (boxes[:, 2:] < boxes[:, :2]).any():
        raise record.error("a box with x1 <= x2 and y1 <= y2")
    if boxes.max() <= 1 and (boxes % 1).any():
        raise record.error("a box in pixels, and not in fractions of the frame")
    return Action(
        location=record.location,
        video=cells["video"],
        label=label,
        first=int(first),
        last=int(last),
        frames=int(box_frame) + np.arange(len(boxes)),
        boxes=boxes,
        split=cells.get("split", "").casefold(),
    )


def _parse_frame_numbers(cells: dict[str, str]) -> list[float]:
    """Returns the first frame, that of the row's first box, and the last; or nothing if bad."""
    box_frame = cells["frame"] if "frame" in cells else cells["first"]
    return numbers_in([cells.get("first", box_frame), box_frame, cells.get("last", box_frame)])


def _parse_boxes(cells: dict[str, str]) -> np.ndarray:
    """Returns [n, 4] as x1, y1, x2, y2, with no rows if the cells are not whole boxes."""
    if "boxes" in cells:
        # The numbers may stand in any nesting of brackets.
        numbers = numbers_in(re.findall(r"[^\s,;()\[\]]+", cells["boxes"]))
    else:
        numbers = numbers_in(cells[role] for role in box_form(cells))
    if len(numbers) % 4 or any(abs(number) > _MAX_NUMBER for number in numbers):
        return np.zeros((0, 4))
    boxes = np.reshape(numbers, (-1, 4))
    if "width" in cells:
        boxes[:, 2:] += boxes[:, :2]
    return boxes


def _join(pieces: list[Action]) -> Action:
    """Makes one action of the rows of its frames."""
    pieces = sorted(pieces, key=lambda piece: piece.frames[0])
    for before, after in itertools.pairwise(pieces):
        if before.frames[0] == after.frames[0]:
            raise InputError(
                f"{after.location}: this action already has a box in frame {after.frames[0]}. "
                "Tell two people apart with a column named track."
            )
    return dataclasses.replace(
        pieces[0],
        last=max(piece.last for piece in pieces),
        frames=np.concatenate([piece.frames for piece in pieces]),
        boxes=np.concatenate([piece.boxes for piece in pieces]),
    )
