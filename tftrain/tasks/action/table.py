"""A table of actions, each with its frames and its boxes in pixels: CSV, Parquet or a DataFrame."""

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
from tftrain.data.labels.column_names import find_columns, plain_name, plain_names
from tftrain.data.labels.column_values import are_distinct, are_splits, cell_at, group_alike
from tftrain.data.labels.label_text import check_one_label_each, clean_labels
from tftrain.data.labels.rows import expected_width, read_rows
from tftrain.data.labels.tables import describe_columns, stated_columns
from tftrain.data.labels.text import decimal_marks, numbers_in, thousands_mark
from tftrain.errors import InputError, abbreviate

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
# With one row per frame, the rows that agree in these and in their class are one action.
_IDENTIFYING_ROLES = ("video", "first", "last", "track", "split")
_FRAME_ROLES = ("first", "last", "frame")
_CORNERS = ("x1", "y1", "x2", "y2")
_CORNER_AND_SIZE = ("x1", "y1", "width", "height")
_MAX_NUMBER = 10**9  # Of a frame or a pixel.
_PLACEHOLDER_LABEL = "0"  # For a table with no label column.
_MAX_QUOTED_CHARACTERS = 200
_MAX_EXAMINED_COLUMNS = 64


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


class _RawTable(NamedTuple):
    """A table of any format, as text."""

    header: list[str]
    rows: dict[str, list[str]]  # The cells of each row, by its location.
    title_lines: list[int]

    def values(self, column: int) -> list[str]:
        return [cell_at(cells, column) for cells in self.rows.values()]


class _Record(NamedTuple):
    """A row, with its cells by their roles."""

    location: str
    cells: dict[str, str]

    def error(self, expected: str) -> InputError:
        text = ", ".join(self.cells.values())[:_MAX_QUOTED_CHARACTERS]
        return InputError(f"{self.location}: expected {expected}, found {text!r}.")


def is_action_table(path: Path, path_column: str = "") -> bool:
    """Tells a table of actions from AVA's CSV, which has no column of frames."""
    if path.suffix.lower() not in _TEXT_SUFFIXES:
        return True
    columns = find_columns(read_rows(path, names=[path_column]).header, _ALIASES)
    return any(role in columns for role in _FRAME_ROLES)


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
    if path.suffix.lower() in _DATAFRAME_SUFFIXES:
        table = _read_dataframe(path, trust_pickle=trust_pickle)
    else:
        table = _read_text(path, names=[path_column, label_column if labelled else ""])
    if not labelled:
        names = plain_names(table.header)
        path_column = path_column if plain_name(path_column) in names else ""
        label_column = label_column if plain_name(label_column) in names else ""
    columns = _find_roles(path, table, path_column, label_column, labelled=labelled)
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
    taken = {column: role for role, column in columns.items()}
    return ActionTable(actions, _describe(table, taken))


def _describe(table: _RawTable, taken: dict[int, str]) -> str:
    """Groups the columns of the frames and those of the box, to keep the line short."""
    groups = dict.fromkeys(_FRAME_ROLES, "frames")
    groups |= dict.fromkeys((*_CORNERS, *_CORNER_AND_SIZE), "boxes")
    grouped = {column: groups.get(role, role) for column, role in taken.items()}
    return describe_columns(table.header, grouped, table.title_lines)


def _action_key(record: _Record, label: str) -> tuple[str, ...]:
    """What the rows of one action have in common, and those of no other."""
    if "frame" not in record.cells:
        return (record.location,)
    return (label, *(record.cells.get(role, "") for role in _IDENTIFYING_ROLES))


def _find_roles(
    path: Path, table: _RawTable, path_column: str, label_column: str, *, labelled: bool
) -> dict[str, int]:
    """Returns the columns that are used, by their roles."""
    header = table.header
    if not header:
        raise InputError(
            f"{path} has no header that names the videos' column. Add one with {_NEEDED_COLUMNS}, "
            "or set data.path_column."
        )
    stated = stated_columns(path, header, len(header), path_column, label_column)
    unstated = ["" if column in stated.values() else name for column, name in enumerate(header)]
    columns = find_columns(unstated, _ALIASES)
    columns |= {"video" if role == "path" else role: column for role, column in stated.items()}

    box_roles = _box_roles(set(columns))
    has_label = "label" in columns or not labelled
    has_frames = {"first", "last"} <= columns.keys() or "frame" in columns
    if not ("video" in columns and has_label and has_frames and box_roles):
        raise InputError(
            f"{path} has the columns {abbreviate(header, limit=20)}. It needs {_NEEDED_COLUMNS}. "
            "data.path_column and data.label_column can name the first two."
        )
    if labelled and not label_column:
        _check_one_label_column(path, table, columns["label"])
    if "split" not in columns:
        free = (column for column in range(len(header)) if column not in columns.values())
        for column in itertools.islice(free, _MAX_EXAMINED_COLUMNS):
            if are_splits(table.values(column)):
                columns.setdefault("split", column)
    used = ["video", "label", *_FRAME_ROLES, *box_roles, "split"]
    if "frame" in columns and "track" in columns and not _numbers_the_rows(path, table, columns):
        used.append("track")
    return {role: columns[role] for role in used if role in columns}


def _box_roles(roles: set[str]) -> Sequence[str]:
    """Returns the first whole form of a box that these roles have, or nothing."""
    for form in (_CORNERS, _CORNER_AND_SIZE, ("boxes",)):
        if roles.issuperset(form):
            return form
    return ()


def _check_one_label_column(path: Path, table: _RawTable, label: int) -> None:
    rows = list(enumerate(table.rows.values()))
    aliases = _ALIASES["label"].split()
    named = [column for column, name in enumerate(plain_names(table.header)) if name in aliases]
    for column in named[:_MAX_EXAMINED_COLUMNS]:
        if len(set(table.values(column))) > 1 and not group_alike(rows, label, column):
            raise InputError(
                f"{path} has several columns that could be the label: {table.header[label]} and "
                f"{table.header[column]}. Set data.label_column to the right one's name, or its "
                "number from 1."
            )


def _numbers_the_rows(path: Path, table: _RawTable, columns: dict[str, int]) -> bool:
    """Whether the column that would tell tracks apart is an `id` that differs in every row."""
    track = columns["track"]
    if plain_name(table.header[track]) != "id" or not are_distinct(table.values(track)):
        return False
    if "first" not in columns or "last" not in columns:
        return True
    roles = ("video", "label", "first", "last")
    spans = zip(*(table.values(columns[role]) for role in roles if role in columns), strict=True)
    if len(set(spans)) < len(table.rows):
        raise InputError(
            f"{path} has a row per frame, and an id of its own in each row. If id tells people "
            "apart, rename it track. If it only numbers the rows, remove it."
        )
    return False


def _records(table: _RawTable, columns: dict[str, int]) -> list[_Record]:
    records = []
    for location, cells in table.rows.items():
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

    box_roles = (*_CORNERS, "width", "height")
    pixels = cells_in(box_roles)
    of_boxes = decimal_marks(pixels)
    # No frame is 10,000 pixels wide, so 12.345 has decimals.
    of_boxes |= {thousands_mark(cell) for cell in pixels if len(cell.lstrip("-+")) > len("9,999")}
    of_frames = decimal_marks(cells_in(_FRAME_ROLES))
    return dict.fromkeys(box_roles, of_boxes) | dict.fromkeys(_FRAME_ROLES, of_frames)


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


def _read_text(path: Path, names: Sequence[str]) -> _RawTable:
    header, rows, title_lines = read_rows(path, names=names)
    by_location = {f"{path}, line {number}": cells for number, cells in rows}
    return _RawTable(header, by_location, title_lines)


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
    return _RawTable([str(name) for name in dataframe.columns], rows, title_lines=[])


def _parse(record: _Record, label: str) -> Action:
    """Reads one row, which is a whole action or one frame of it."""
    cells = record.cells
    for role in (*_FRAME_ROLES, *_CORNERS, "width", "height"):
        if role in cells and not numbers_in([cells[role]]):
            raise record.error(f"a number for {role}, and not {cells[role][:20]!r}")
    frame_numbers = _parse_frame_numbers(cells)
    boxes = _parse_boxes(cells)
    if not (cells["video"] and label and frame_numbers and len(boxes)):
        raise record.error(_NEEDED_COLUMNS)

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
        numbers = numbers_in(cells[role] for role in _box_roles(set(cells)))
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
