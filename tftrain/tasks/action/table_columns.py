"""Works out what each column of a table of actions holds."""

import itertools
from collections.abc import Collection, Sequence
from pathlib import Path

from tftrain.data.labels.column_names import find_columns, plain_name, plain_names
from tftrain.data.labels.column_values import are_distinct, are_splits, group_alike, values_in
from tftrain.data.labels.rows import read_rows
from tftrain.data.labels.tables import describe_columns, stated_columns
from tftrain.errors import InputError, abbreviate
from tftrain.tasks.action.table_files import RawTable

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
NEEDED_COLUMNS = (
    "video, label, first_frame, last_frame, and x1, y1, x2, y2 (or x, y, width, height; or boxes)"
)
_CORNERS = ("x1", "y1", "x2", "y2")
_CORNER_AND_SIZE = ("x1", "y1", "width", "height")
# The roles of the columns that hold one number each.
FRAME_ROLES = ("first", "last", "frame")
PIXEL_ROLES = (*_CORNERS, "width", "height")

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_MAX_EXAMINED_COLUMNS = 64


def is_action_table(path: Path, path_column: str = "") -> bool:
    """Tells a table of actions from AVA's CSV, which has no column of frames."""
    if path.suffix.lower() not in _TEXT_SUFFIXES:
        return True
    columns = find_columns(read_rows(path, names=[path_column]).header, _ALIASES)
    return any(role in columns for role in FRAME_ROLES)


def find_roles(
    table: RawTable, path_column: str, label_column: str, *, labelled: bool
) -> dict[str, int]:
    """Returns the columns that are used, by their roles. `read_actions` explains the arguments."""
    path = table.path
    header = table.header
    if not header:
        raise InputError(
            f"{path} has no header that names the videos' column. Add one with {NEEDED_COLUMNS}, "
            "or set data.path_column."
        )
    if not labelled:
        names = plain_names(header)
        path_column = path_column if plain_name(path_column) in names else ""
        label_column = label_column if plain_name(label_column) in names else ""
    stated = stated_columns(path, header, len(header), path_column, label_column)
    unstated = ["" if column in stated.values() else name for column, name in enumerate(header)]
    columns = find_columns(unstated, _ALIASES)
    columns |= {"video" if role == "path" else role: column for role, column in stated.items()}

    box_roles = box_form(columns)
    has_label = "label" in columns or not labelled
    has_frames = {"first", "last"} <= columns.keys() or "frame" in columns
    if not ("video" in columns and has_label and has_frames and box_roles):
        raise InputError(
            f"{path} has the columns {abbreviate(header, limit=20)}. It needs {NEEDED_COLUMNS}. "
            "data.path_column and data.label_column can name the first two."
        )
    if labelled and not label_column:
        _check_one_label_column(table, columns["label"])
    if "split" not in columns:
        free = (column for column in range(len(header)) if column not in columns.values())
        for column in itertools.islice(free, _MAX_EXAMINED_COLUMNS):
            if are_splits(values_in(table.rows, column)):
                columns.setdefault("split", column)
    used = ["video", "label", *FRAME_ROLES, *box_roles, "split"]
    if "frame" in columns and "track" in columns and not _numbers_the_rows(table, columns):
        used.append("track")
    return {role: columns[role] for role in used if role in columns}


def box_form(roles: Collection[str]) -> Sequence[str]:
    """Returns the first whole form of a box that these roles have, or nothing."""
    for form in (_CORNERS, _CORNER_AND_SIZE, ("boxes",)):
        if all(role in roles for role in form):
            return form
    return ()


def describe_roles(table: RawTable, columns: dict[str, int]) -> str:
    """Says which columns were taken, with those of the frames and of the box in groups."""
    groups = dict.fromkeys(FRAME_ROLES, "frames") | dict.fromkeys(PIXEL_ROLES, "boxes")
    taken = {column: groups.get(role, role) for role, column in columns.items()}
    return describe_columns(table.header, taken, table.title_lines)


def _check_one_label_column(table: RawTable, label: int) -> None:
    aliases = _ALIASES["label"].split()
    named = [column for column, name in enumerate(plain_names(table.header)) if name in aliases]
    for column in named[:_MAX_EXAMINED_COLUMNS]:
        varies = len(set(values_in(table.rows, column))) > 1
        if varies and not group_alike(table.rows, label, column):
            raise InputError(
                f"{table.path} has several columns that could be the label: {table.header[label]} "
                f"and {table.header[column]}. Set data.label_column to the right one's name, or "
                "its number from 1."
            )


def _numbers_the_rows(table: RawTable, columns: dict[str, int]) -> bool:
    """Whether the column that would tell tracks apart is an `id` that differs in every row."""
    track = columns["track"]
    if plain_name(table.header[track]) != "id" or not are_distinct(table.cells_in(track)):
        return False
    if "first" not in columns or "last" not in columns:
        return True
    roles = ("video", "label", "first", "last")
    spans = zip(*(table.cells_in(columns[role]) for role in roles if role in columns), strict=True)
    if len(set(spans)) < len(table.rows):
        raise InputError(
            f"{table.path} has a row per frame, and an id of its own in each row. If id tells "
            "people apart, rename it track. If it only numbers the rows, remove it."
        )
    return False
