"""A table of actions, each with its frames and its boxes in pixels: CSV, Parquet or a DataFrame."""

import collections
import dataclasses
import itertools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tftrain.data import faults
from tftrain.data.labels.label_files import clean_labels
from tftrain.data.labels.tables import find_columns, read_table
from tftrain.data.labels.text import numbers_in
from tftrain.errors import InputError

TABLE_SUFFIXES = ("csv", "tsv", "parquet", "pkl", "pickle")  # In order of preference.
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_DATAFRAME_SUFFIXES = (".parquet", ".pkl", ".pickle")

# The names that a header may give the column of each role, without case, spaces or punctuation.
_ALIASES = {
    "video": "video videoid videoname videopath path file filename",
    "label": "label class classname action category",
    "first": "firstframe startframe first start framestart",
    "last": "lastframe endframe last end frameend",
    "frame": "frame framenr framenumber",
    "track": "track trackid actionid personid person id",
    "boxes": "boxes box bbox bboxes",
    "x1": "x1 xmin left x",
    "y1": "y1 ymin top y",
    "x2": "x2 xmax right",
    "y2": "y2 ymax bottom",
    "width": "width w",
    "height": "height h",
    "split": "split subset",
}
_NEEDED_COLUMNS = (
    "video, label, first_frame, last_frame, and x1, y1, x2, y2 (or x, y, width, height; or boxes)"
)
# With one row per frame, the rows that agree in these are one action.
_IDENTIFYING_ROLES = ("video", "label", "first", "last", "track")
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


class _RawTable(NamedTuple):
    """A table of any format, as text."""

    header: list[str]
    rows: dict[str, list[str]]  # The cells of each row, by its location.


class _Record(NamedTuple):
    """A row, with its cells by their roles."""

    location: str
    cells: dict[str, str]

    def error(self, expected: str) -> InputError:
        text = ", ".join(self.cells.values())[:_MAX_QUOTED_CHARACTERS]
        return InputError(f"{self.location}: expected {expected}, found {text!r}.")


def is_action_table(path: Path) -> bool:
    """Tells a table of actions from AVA's CSV, which has no column of frames."""
    if path.suffix.lower() not in _TEXT_SUFFIXES:
        return True
    columns = find_columns(read_table(path).header, _ALIASES)
    return any(role in columns for role in ("first", "last", "frame"))


def read_actions(path: Path, *, trust_pickle: bool, labelled: bool = True) -> list[Action]:
    """Reads a table with a row per action or, if it has a frame column, a row per frame.

    Args:
        path: A text file, a Parquet file or a pickled DataFrame.
        trust_pickle: Whether a pickle may be loaded, which can run any code.
        labelled: Whether the table must have a label column.
    """
    pieces_by_action: dict[tuple[str, ...], list[Action]] = collections.defaultdict(list)
    for record in _read_records(path, trust_pickle=trust_pickle, labelled=labelled):
        with faults.skippable():
            piece = _parse(record)
            pieces_by_action[_action_key(record)].append(piece)
    classes = clean_labels((pieces[0].label for pieces in pieces_by_action.values()), path)
    actions = []
    for pieces in pieces_by_action.values():
        with faults.skippable():
            action = _join(pieces)
            actions.append(dataclasses.replace(action, label=classes[action.label]))
    return actions


def _action_key(record: _Record) -> tuple[str, ...]:
    """What the rows of one action have in common, and those of no other."""
    if "frame" not in record.cells:
        return (record.location,)
    return tuple(record.cells.get(role, "") for role in _IDENTIFYING_ROLES)


def _read_records(path: Path, *, trust_pickle: bool, labelled: bool) -> list[_Record]:
    if path.suffix.lower() in _DATAFRAME_SUFFIXES:
        table = _read_dataframe(path, trust_pickle=trust_pickle)
    else:
        table = _read_text(path)
    columns = find_columns(table.header, _ALIASES)
    if not _has_needed_columns(set(columns), labelled=labelled):
        raise InputError(
            f"{path} has the columns {', '.join(table.header)}. It needs {_NEEDED_COLUMNS}."
        )
    records = []
    for location, cells in table.rows.items():
        padded = cells + [""] * (len(table.header) - len(cells))
        by_role = {role: padded[column] for role, column in columns.items()}
        records.append(_Record(location, by_role))
    return records


def _has_needed_columns(roles: set[str], *, labelled: bool) -> bool:
    has_label = "label" in roles or not labelled
    has_frames = {"first", "last"} <= roles or "frame" in roles
    has_boxes = (
        {"x1", "y1", "x2", "y2"} <= roles
        or {"x1", "y1", "width", "height"} <= roles
        or "boxes" in roles
    )
    return "video" in roles and has_label and has_frames and has_boxes


def _read_text(path: Path) -> _RawTable:
    table = read_table(path)
    rows = {f"{path}, line {number}": cells for number, cells in table.rows}
    return _RawTable(table.header, rows)


def _read_dataframe(path: Path, *, trust_pickle: bool) -> _RawTable:
    import pandas as pd  # Slow to import, and seldom needed.

    is_parquet = path.suffix.lower() == ".parquet"
    if not is_parquet and not trust_pickle:
        raise InputError(
            f"{path} is a pickle, and loading one can run any code. If you trust where it came "
            "from, set data.trust_pickle=true; otherwise ask for CSV or Parquet."
        )
    try:
        dataframe = pd.read_parquet(path) if is_parquet else pd.read_pickle(path)
        has_named_index = any(dataframe.index.names)  # Such an index counts as columns.
        dataframe = dataframe.reset_index(drop=not has_named_index)
    except ImportError as error:
        hint = 'pip install ".[parquet]"' if is_parquet else "Install that, or save it as CSV"
        raise InputError(f"{path} needs a package: {str(error).splitlines()[0]} {hint}.") from None
    except Exception as error:  # Each library, and each pickle, has errors of its own.
        raise InputError(f"{path} is damaged, or holds no DataFrame: {error}") from None

    def as_cell(value: object) -> str:
        if isinstance(value, list | tuple | np.ndarray):
            return " ".join(as_cell(item) for item in value)
        return "" if pd.isna(value) else str(value).strip()

    rows = {}
    for number, values in enumerate(dataframe.itertuples(index=False), start=1):
        rows[f"{path}, row {number}"] = [as_cell(value) for value in values]
    return _RawTable([str(name) for name in dataframe.columns], rows)


def _parse(record: _Record) -> Action:
    """Reads one row, which is a whole action or one frame of it."""
    cells = record.cells
    label = cells.get("label", _PLACEHOLDER_LABEL)
    frame_numbers = _parse_frame_numbers(cells)
    boxes = _parse_boxes(cells)
    if not (cells["video"] and label and frame_numbers and len(boxes)):
        raise record.error(_NEEDED_COLUMNS)

    first, box_frame, last = frame_numbers
    are_whole = all(number.is_integer() for number in frame_numbers)
    if not are_whole or not 0 <= first <= box_frame <= last:
        raise record.error("whole frame numbers, in order")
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
    if "x1" not in cells:
        # The numbers may stand in any nesting of brackets.
        numbers = numbers_in(re.findall(r"[^\s,;()\[\]]+", cells["boxes"]))
        return np.zeros((0, 4)) if len(numbers) % 4 else np.reshape(numbers, (-1, 4))
    if "x2" in cells and "y2" in cells:
        numbers = numbers_in(cells[role] for role in ("x1", "y1", "x2", "y2"))
        return np.reshape(numbers, (-1, 4))
    numbers = numbers_in(cells[role] for role in ("x1", "y1", "width", "height"))
    top_left, size = np.hsplit(np.reshape(numbers, (-1, 4)), 2)
    return np.hstack([top_left, top_left + size])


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
