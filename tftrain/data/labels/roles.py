"""Works out which column of a label file has the paths, and which the labels."""

import collections
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tftrain.data.labels import column_values as values
from tftrain.data.labels.cells import NumberedRow
from tftrain.data.labels.column_names import (
    ALIASES,
    BOOKKEEPING,
    PART_OF_FILE,
    ROW_NUMBER,
    find_columns,
    names_a_time,
    plain_names,
)

# More columns than this are classes or features, and only their names are looked at.
_MAX_EXAMINED_COLUMNS = 64
_SAMPLED_ROWS = 200


class Roles(NamedTuple):
    """What the columns of a table are for."""

    columns: dict[str, int]  # By the roles of `ALIASES`.
    rivals: dict[str, list[int]]  # All the columns that fit a role, where several do.
    class_columns: list[int]  # If the table has a column for each class.


def usual_width(rows: Sequence[NumberedRow]) -> int:
    """Returns the commonest number of cells in a row, or the least of several such."""
    counts = collections.Counter(len(cells) for _, cells in rows)
    return max(sorted(counts), key=counts.__getitem__)


def find_roles(
    header: Sequence[str],
    rows: Sequence[NumberedRow],
    suffixes: Collection[str],
    stated: Mapping[str, int],
) -> Roles:
    """Goes by the roles that the user has `stated`, then by the names, then by the values.

    Without a header, the label is left open: each task has its own order of columns.
    """
    names = plain_names(header)
    columns = _columns_by_name(header, stated)
    roles = Roles(columns, {}, [])
    width = len(header) or usual_width(rows)
    examined = range(min(width, _MAX_EXAMINED_COLUMNS))

    def free(candidates: Sequence[int]) -> list[int]:
        return [column for column in candidates if column not in columns.values()]

    if "path" not in columns and "youtube_id" not in columns:
        _assign(roles, "path", _path_candidates(names, rows, free(examined), suffixes))
    sample = rows[:_SAMPLED_ROWS]
    for column in free(examined):
        # The sample rules out most columns at little cost.
        could_be_splits = not values.are_numbers(values.values_in(sample, column))
        if could_be_splits and values.are_splits(values.values_in(rows, column)):
            columns.setdefault("split", column)
    if not header or "label" in stated or "labels" in stated:
        return roles

    roles.class_columns.extend(_class_columns(names, rows, columns))
    if roles.class_columns:
        for role in columns.keys() - {"path", "split"}:
            del columns[role]
    elif "label" in columns:
        _assign(roles, "label", _named_label_candidates(names, rows, columns["label"]))
    elif "labels" not in columns:
        _assign(roles, "label", _label_candidates(names, rows, free(examined)))
    return roles


def _assign(roles: Roles, role: str, candidates: list[int]) -> None:
    """Gives the role to the first candidate. A reader refuses it while it has rivals."""
    if candidates:
        roles.columns[role] = candidates[0]
    if len(candidates) > 1:
        roles.rivals[role] = candidates


def _columns_by_name(header: Sequence[str], stated: Mapping[str, int]) -> dict[str, int]:
    unstated = ["" if column in stated.values() else name for column, name in enumerate(header)]
    columns = find_columns(unstated)
    if "label" in stated or "labels" in stated:
        columns.pop("label", None)
        columns.pop("labels", None)
    return columns | dict(stated)


def _path_candidates(
    names: Sequence[str], rows: Sequence[NumberedRow], free: list[int], suffixes: Collection[str]
) -> list[int]:
    """The columns of file names, or else the first that could hold them without their suffix."""
    sample = rows[:_SAMPLED_ROWS]
    with_suffixes = [
        column
        for column in free
        if values.are_file_names(values.values_in(sample, column), suffixes)
    ]
    if with_suffixes or not names:
        return with_suffixes or free[:1]
    ids = [column for column in free if names[column] == "id"]
    others = [column for column in free if not ROW_NUMBER.fullmatch(names[column])]
    return (ids or others)[:1]


def _class_columns(
    names: Sequence[str], rows: Sequence[NumberedRow], columns: Mapping[str, int]
) -> list[int]:
    """Returns the columns of a table that has one for each class, or else nothing."""
    sample = rows[:_SAMPLED_ROWS]
    classes = []
    certain = []  # Those whose names are not also those of bookkeeping, as "date" is.
    # Either of a start and an end may happen to be only 0 and 1.
    has_times = any(
        names_a_time(name) and not values.could_be_flags(values.values_in(rows, column))
        for column, name in enumerate(names)
    )
    for column, name in enumerate(names):
        if column in (columns.get("path"), columns.get("split")) or ROW_NUMBER.fullmatch(name):
            continue
        if has_times and names_a_time(name):
            continue
        if not BOOKKEEPING.fullmatch(name):
            certain.append(column)
            classes.append(column)
        elif values.could_be_flags(values.values_in(rows, column)):
            classes.append(column)
    # A class may be called "target" or "label", as one of several that exclude each other.
    fewest = 3 if "label" in columns or "labels" in columns else 2
    if len(classes) >= fewest and all(_is_one_hot(cells, classes) for _, cells in rows):
        return classes
    if "label" in columns or "labels" in columns or len(certain) < 2:
        return []
    # A few bad cells must not make their column the label.
    are_classes = all(values.are_mostly_flags(values.values_in(sample, c)) for c in certain)
    return classes if are_classes else []


def _is_one_hot(cells: Sequence[str], columns: Sequence[int]) -> bool:
    flags = [values.flag(values.cell_at(cells, column)) for column in columns]
    return flags.count(values.PRESENT) == 1 and flags.count(values.ABSENT) == len(flags) - 1


def _named_label_candidates(
    names: Sequence[str], rows: Sequence[NumberedRow], label: int
) -> list[int]:
    """The label's column, and others with a label's name that sort the rows differently."""
    aliases = ALIASES["label"].split()
    named = [column for column, name in enumerate(names) if name in aliases and column != label]
    rivals = [
        column
        for column in named[:_MAX_EXAMINED_COLUMNS]
        if len(set(values.values_in(rows, column))) > 1
        and not values.group_alike(rows, label, column)
    ]
    return [label, *rivals]


def _label_candidates(
    names: Sequence[str], rows: Sequence[NumberedRow], free: list[int]
) -> list[int]:
    """The columns that could hold classes, in a header that names none. An `id` comes first."""
    cells = {column: values.values_in(rows, column) for column in free}
    ids = [column for column in free if names[column] == "id"]
    possible = [column for column in free if _could_be_classes(names[column], cells[column])]
    varying = [column for column in possible if len(set(cells[column])) > 1]
    # One row says nothing of its columns.
    candidates = varying or (possible if len(rows) > 1 else [])
    repeating_ids = [column for column in ids if not values.are_distinct(cells[column])]
    return repeating_ids + candidates or ids


def _could_be_classes(name: str, cells: Sequence[str]) -> bool:
    if any(pattern.fullmatch(name) for pattern in (ROW_NUMBER, BOOKKEEPING, PART_OF_FILE)):
        return False
    return bool(cells) and not values.are_measurements(cells) and not values.hardly_repeat(cells)
