"""A table of actions, each with its frames and its boxes in pixels: CSV, Parquet or a DataFrame."""

import dataclasses
import itertools
import re
from pathlib import Path

import numpy as np

from tftrain.data import faults
from tftrain.data.labels.label_files import clean_labels
from tftrain.data.labels.tables import find_columns, read_table
from tftrain.data.labels.text import numbers_in
from tftrain.errors import InputError

TABLE_SUFFIXES = ("csv", "tsv", "parquet", "pkl", "pickle")

# The names that a header may give each column, without case, spaces or punctuation.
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
_NEEDED = (
    "video, label, first_frame, last_frame, and x1, y1, x2, y2 (or x, y, width, height; or boxes)"
)

Cells = dict[str, str]


@dataclasses.dataclass(frozen=True)
class Action:
    place: str  # The file and its line, for messages.
    video: str
    label: str
    first: int
    last: int
    frames: np.ndarray  # The frame of each box, rising.
    boxes: np.ndarray  # [n, 4] as left, top, right and bottom.
    split: str


def is_action_table(path: Path) -> bool:
    """As against AVA's CSV, which has no column of frames."""
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return True
    return bool({"first", "last", "frame"} & find_columns(read_table(path).header, _ALIASES).keys())


def read_actions(path: Path, trusted: bool, labelled: bool = True) -> list[Action]:
    """With a frame column, rows that differ only in their frame and box are one action."""
    groups: dict[tuple[str, ...], list[Action]] = {}
    for place, cells in _rows(path, trusted, labelled):
        with faults.skippable():
            action = _parse(place, cells)
            alike = tuple(cells.get(x, "") for x in ("video", "label", "first", "last", "track"))
            groups.setdefault(alike if "frame" in cells else (place,), []).append(action)
    names = clean_labels((parts[0].label for parts in groups.values()), path)
    actions = []
    for parts in groups.values():
        with faults.skippable():
            actions.append(dataclasses.replace(_joined(parts), label=names[parts[0].label]))
    return actions


def _rows(path: Path, trusted: bool, labelled: bool) -> list[tuple[str, Cells]]:
    if path.suffix.lower() in (".parquet", ".pkl", ".pickle"):
        header, rows = _read_frame(path, trusted)
    else:
        table = read_table(path)
        header, rows = table.header, [(f"{path}, line {n}", cells) for n, cells in table.rows]
    columns = find_columns(header, _ALIASES)
    choices = (
        [{"video", "label"} if labelled else {"video"}],
        [{"first", "last"}, {"frame"}],
        [{"x1", "y1", "x2", "y2"}, {"x1", "y1", "width", "height"}, {"boxes"}],
    )
    if not all(any(roles <= columns.keys() for roles in choice) for choice in choices):
        raise InputError(f"{path} has the columns {', '.join(header)}. It needs {_NEEDED}.")
    return [
        (place, {role: cells[n] if n < len(cells) else "" for role, n in columns.items()})
        for place, cells in rows
    ]


def _read_frame(path: Path, trusted: bool) -> tuple[list[str], list[tuple[str, list[str]]]]:
    import pandas as pd  # Slow to import, and seldom needed.

    is_parquet = path.suffix.lower() == ".parquet"
    if not is_parquet and not trusted:
        raise InputError(
            f"{path} is a pickle, and loading one can run any code. If you trust where it came "
            "from, set data.trust_pickle=true; otherwise ask for CSV or Parquet."
        )
    try:
        frame = pd.read_parquet(path) if is_parquet else pd.read_pickle(path)
        frame = frame.reset_index(drop=not any(frame.index.names))
    except ImportError as error:
        hint = 'pip install ".[parquet]"' if is_parquet else "Install that, or save it as CSV"
        raise InputError(f"{path} needs a package: {str(error).splitlines()[0]} {hint}.") from None
    except Exception as error:  # Each library, and each pickle, has errors of its own.
        raise InputError(f"{path} is damaged, or holds no DataFrame: {error}") from None

    def text(value: object) -> str:
        if isinstance(value, list | tuple | np.ndarray):
            return " ".join(map(text, value))
        return "" if pd.isna(value) else str(value).strip()

    rows = enumerate(frame.itertuples(index=False), 1)
    return list(map(str, frame.columns)), [(f"{path}, row {n}", [*map(text, x)]) for n, x in rows]


def _parse(place: str, cells: Cells) -> Action:
    def wrong(expected: str) -> InputError:
        return InputError(
            f"{place}: expected {expected}, found {', '.join(cells.values())[:200]!r}."
        )

    span = numbers_in(cells.get(x, cells.get("frame", "")) for x in ("first", "last"))
    own = numbers_in([cells["frame"]]) if "frame" in cells else span[:1]
    boxes = _boxes(cells)
    if not (cells["video"] and cells.get("label", "0") and span and own and len(boxes)):
        raise wrong(_NEEDED)
    if any(x % 1 for x in span + own) or not 0 <= span[0] <= own[0] <= span[1]:
        raise wrong("whole frame numbers, in order")
    if len(boxes) not in (1, span[1] - span[0] + 1):
        raise wrong(f"one box, or one for each of the {span[1] - span[0] + 1:.0f} frames")
    if (boxes[:, 2:] < boxes[:, :2]).any():
        raise wrong("a box with x1 <= x2 and y1 <= y2")
    if boxes.max() <= 1 and (boxes % 1).any():
        raise wrong("a box in pixels, and not in fractions of the frame")
    frames, split = int(own[0]) + np.arange(len(boxes)), cells.get("split", "").casefold()
    label = cells.get("label", "0")
    return Action(place, cells["video"], label, int(span[0]), int(span[1]), frames, boxes, split)


def _boxes(cells: Cells) -> np.ndarray:
    if "x1" not in cells:
        values = numbers_in(re.findall(r"[^\s,;()\[\]]+", cells["boxes"]))
        return np.reshape([] if len(values) % 4 else values, (-1, 4))
    has_corners = "x2" in cells and "y2" in cells
    roles = ("x1", "y1", *(("x2", "y2") if has_corners else ("width", "height")))
    boxes = np.reshape(numbers_in(cells[role] for role in roles), (-1, 4))
    return boxes if has_corners else np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def _joined(parts: list[Action]) -> Action:
    parts = sorted(parts, key=lambda part: part.frames[0])
    for before, after in itertools.pairwise(parts):
        if before.frames[0] == after.frames[0]:
            raise InputError(
                f"{after.place}: this action already has a box in frame {after.frames[0]}. "
                "Tell two people apart with a column named track."
            )
    frames, boxes = (np.concatenate([getattr(x, k) for x in parts]) for k in ("frames", "boxes"))
    last = max(part.last for part in parts)
    return dataclasses.replace(parts[0], last=last, frames=frames, boxes=boxes)
