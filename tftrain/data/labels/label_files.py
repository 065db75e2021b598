"""From the rows of a label file to files that exist, with one label each."""

import collections
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from tftrain.console import log
from tftrain.data.faults import raise_or_collect
from tftrain.data.labels import column_values as values
from tftrain.data.labels import folders
from tftrain.data.labels.cells import NumberedRow
from tftrain.data.labels.column_names import ALIASES, FURTHER_LABEL, PART_OF_FILE, plain_names
from tftrain.data.labels.label_text import check_one_label_each, clean_labels, tags_in
from tftrain.data.labels.listing import Item, Listing
from tftrain.data.labels.locating import locate
from tftrain.data.labels.tables import Table
from tftrain.data.labels.text import bad_line
from tftrain.data.store_paths import exists
from tftrain.errors import InputError, abbreviate

_FRAME_COUNT = "frame count"
_SAMPLED_FOLDERS = 20
_MAX_FLAGS = 2**31
_ADVICE_ON_TIMES = (
    " The video task reads seconds under the names start and end, unless data.times is false."
)


def labelled_files(
    table: Table, root: Path, suffixes: Collection[str], *, camera: bool = False
) -> Listing:
    """Reads rows of a path and a label. With `camera`, that is an identity, with its camera."""
    if table.class_columns:
        return _one_hot_files(table, root, suffixes)
    columns = {"path": table.column("path")}
    if table.header:
        columns |= _named_columns(table, camera=camera)
    else:
        columns |= _unnamed_columns(table, suffixes, camera=camera)
    rows = table.take(columns)
    if not table.header:
        rows = _without_unknown_header(table, rows)
    base, paths = locate_rows(table, rows, root, suffixes)
    if _FRAME_COUNT in columns:
        _check_frame_counts(table, [base / path for path in paths], rows)

    labels = [label for _, (_, label, *_) in rows]
    classes = clean_labels(labels, table.path)
    check_one_label_each(set(classes.values()), table.path, is_stated=table.is_label_stated)
    if values.hardly_repeat(labels) and not camera and not table.is_label_stated:
        log.warning(
            f"{table.path} has {len(classes):,} classes in {len(labels):,} rows. If "
            f"{table.name_of(columns['label'])} is not the label, set data.label_column."
        )
    items = []
    for path, (line, cells) in zip(paths, rows, strict=True):
        by_role = dict(zip(columns, cells, strict=True))
        label = classes[by_role["label"]]
        items.append(Item(path, label, by_role.get("camera", ""), table.stretches.get(line)))
    report_ignored_columns(table)
    _report_conflicts(table.path, items)
    return Listing(table.path, base, items)


def locate_rows(
    table: Table, rows: Sequence[NumberedRow], root: Path, suffixes: Collection[str]
) -> tuple[Path, list[str]]:
    """Finds the files of rows that start with a path, as `locate` does."""
    splits = set()
    if "split" in table.columns:
        splits = {name.casefold() for name in values.values_in(table.rows, table.columns["split"])}
    split = splits.pop() if len(splits) == 1 else ""
    return locate(table.path, [(line, cells[0]) for line, cells in rows], root, suffixes, split)


def read_flags(table: Table) -> tuple[list[NumberedRow], list[str], np.ndarray]:
    """Reads a table with a column per class.

    Returns:
        The valid rows with their paths, the classes, and int8 [rows, classes] of each `flag`.
    """
    classes = [table.header[column] for column in table.class_columns]
    repeated = [name for name, count in collections.Counter(classes).items() if count > 1]
    if repeated:
        raise InputError(f"{table.path} has two columns for {abbreviate(repeated)}. Keep one.")
    path_rows = table.cells("path")
    table.taken.update(dict.fromkeys(table.class_columns, "classes"))
    report_ignored_columns(table)
    cells_by_line = dict(table.rows)
    rows: list[NumberedRow] = []
    flags = absent_flags(table.path, len(path_rows), len(classes))
    for line, path in path_rows:
        cells = cells_by_line[line]
        row = [values.flag(values.cell_at(cells, column)) for column in table.class_columns]
        if None in row:
            name = classes[row.index(None)]
            expected = f"1, 0 or -1 (ignore) under {name!r}, or else data.label_column to be set"
            raise_or_collect(bad_line(table.path, line, expected, ", ".join(cells)))
        else:
            flags[len(rows)] = np.array(row)
            rows.append((line, path))
    if not rows:
        raise InputError(f"{table.path} has no valid row.")
    return rows, classes, flags[: len(rows)]


def absent_flags(source: Path, row_count: int, class_count: int) -> np.ndarray:
    """Returns int8 [rows, classes], in which every class is absent."""
    if row_count * class_count > _MAX_FLAGS:
        raise InputError(
            f"{source} has {row_count:,} rows and {class_count:,} classes. The limit on their "
            f"product is {_MAX_FLAGS:,}. Check data.label_column, or use fewer classes."
        )
    return np.full((row_count, class_count), values.ABSENT, np.int8)


def are_one_hot(flags: np.ndarray) -> np.ndarray:
    """Returns for each row whether one class is present and all others are absent."""
    return ((flags == values.PRESENT).sum(axis=1) == 1) & (flags != values.IGNORED).all(axis=1)


def report_ignored_columns(table: Table) -> None:
    """Warns of columns that were not read, but may change what a row means.

    It refuses times or boxes that differ between the rows of one file.
    """
    names = plain_names(table.header)
    ignored = [column for column in range(table.width) if column not in table.taken]
    if table.header:
        parts = [column for column in ignored if PART_OF_FILE.fullmatch(names[column])]
    else:
        parts = [column for column in ignored if column != table.columns.get("split")]
    if parts:
        _check_whole_files(table, parts)
    if parts and (table.header or not table.is_label_stated):
        log.warning(
            f"{table.path}: each file is used whole, so any times or boxes in "
            f"{abbreviate(map(table.name_of, parts))} are ignored.{_ADVICE_ON_TIMES}"
        )
    lists = ALIASES["labels"].split()
    further = [
        table.name_of(column)
        for column in ignored
        if table.header and (names[column] in lists or FURTHER_LABEL.fullmatch(names[column]))
    ]
    if further:
        log.warning(f"{table.path}: the further labels in {abbreviate(further)} are ignored.")


def _check_whole_files(table: Table, parts: list[int]) -> None:
    first_rows: dict[str, tuple[int, list[str]]] = {}
    for line, cells in table.rows:
        path = values.cell_at(cells, table.columns["path"])
        part = [cell for column, cell in enumerate(cells) if column in parts]
        first_line, first_part = first_rows.setdefault(path, (line, part))
        if part != first_part:
            raise InputError(
                f"{table.path}, lines {first_line} and {line}: {path!r} comes twice, with other "
                f"values in {abbreviate(map(table.name_of, parts))}. Labels for parts of a file, "
                "such as times or boxes, are not supported here. Cut each part into a file of its "
                f"own, or for people in videos, use the action task.{_ADVICE_ON_TIMES}"
            )


def _named_columns(table: Table, *, camera: bool) -> dict[str, int]:
    if "label" not in table.columns and "labels" in table.columns:
        columns = {"label": _column_of_single_labels(table)}
    elif camera:
        columns = {"label": _identity_column(table)}
    else:
        columns = {"label": label_column(table)}
    if camera and "camera" in table.columns:
        columns["camera"] = table.columns["camera"]
    return columns


def label_column(table: Table) -> int:
    """Returns the column of the classes, which is not an `id` that only numbers the rows."""
    column = table.column("label")
    if table.is_label_stated or plain_names(table.header)[column] != "id":
        return column
    ids = values.values_in(table.rows, column)
    if len(ids) > 2 and values.are_distinct(ids):
        raise InputError(
            f"{table.path} has no label column among {abbreviate(table.header)}: each row has an "
            "id of its own. Add a column named label, or set data.label_column."
        )
    return column


def _identity_column(table: Table) -> int:
    """An `id` that repeats is the identity. One that does not may also be a row's number."""
    names = plain_names(table.header)
    column = table.columns.get("label")
    if column is not None and names[column] == "id":
        return column
    column = table.column("label")
    is_guessed = not table.is_label_stated and names[column] not in ALIASES["label"].split()
    if is_guessed and "id" in names and names.index("id") != table.columns["path"]:
        raise table.ambiguous("label", [names.index("id"), column])
    return column


def _column_of_single_labels(table: Table) -> int:
    """A column that is named for several labels will do if no row has more than one."""
    column = table.columns["labels"]
    for line, cells in table.rows:
        cell = values.cell_at(cells, column)
        has_spaces = len(cell.split()) > 1 and not table.is_label_stated
        if len(tags_in(cell)) > 1 or has_spaces:
            raise InputError(
                f"{table.path}, line {line}: {table.name_of(column)} has several labels for one "
                f"file, {cell[:80]!r}. Several labels per file are not read here. Give each "
                "file one, in a column named label, or name such a column with "
                "data.label_column. Images and videos may have several, with data.multi_label=true."
            )
    return column


def _unnamed_columns(table: Table, suffixes: Collection[str], *, camera: bool) -> dict[str, int]:
    """Tells the columns of a list with no header by their order and their values."""
    others = [column for column in range(table.width) if column not in table.columns.values()]
    if "label" in table.columns:
        columns = {"label": table.columns["label"]}
        if camera and len(others) == 1 and others[0] > columns["label"]:
            columns["camera"] = others[0]
        return columns
    if len(others) <= 1:
        # With no second column, each row is reported as one that lacks its label.
        return {"label": others[0] if others else table.width}
    if camera:
        if others != [1, 2]:
            raise table.ambiguous("label", others)
        return {"label": 1, "camera": 2}
    words = [c for c in others if not values.are_numbers(values.values_in(table.rows, c))]
    if len(words) == 1:
        return {"label": words[0]}
    has_suffixes = values.are_file_names(values.values_in(table.rows, 0), suffixes)
    if others == [1, 2] and not words and not has_suffixes:
        return {"label": 2, _FRAME_COUNT: 1}
    raise table.ambiguous("label", words or others)


def _check_frame_counts(table: Table, paths: list[Path], rows: list[NumberedRow]) -> None:
    """In `folder 120 3`, the disk must show that the first number counts the folder's frames."""
    counts = [count for _, (_, _, count) in rows]
    sample = list(zip(paths, counts, strict=True))[:: max(len(rows) // _SAMPLED_FOLDERS, 1)]
    agreeing = 0
    for path, count in sample:
        files = len(folders.entries(path)) if exists(path) and path.is_dir() else 0
        # Optical flow adds two images a frame, and one frame fewer.
        possible = {(files + slack) // series for series in (1, 3) for slack in (-1, 0, 1, 2)}
        agreeing += files > 0 and count in map(str, possible)
    if agreeing <= len(sample) / 2:
        raise table.ambiguous("label", [1, 2])


def _without_unknown_header(table: Table, rows: list[NumberedRow]) -> list[NumberedRow]:
    """Drops a first row such as `photo,species`, which has no suffix to tell it from a file's."""
    (line, first), *others = rows
    is_words = not any(character.isdigit() or character in "./" for character in "".join(first))
    if not is_words or len(others) < 2 or any(cells[1] == first[1] for _, cells in others):
        return rows
    # Below a header, the paths are of another kind.
    if not all(any(c.isdigit() or c in "./" for c in cells[0]) for _, cells in others):
        return rows
    log.warning(f"{table.path}, line {line}: {', '.join(first)!r} is taken for a header.")
    return others


def _one_hot_files(table: Table, root: Path, suffixes: Collection[str]) -> Listing:
    rows, classes, flags = read_flags(table)
    for (line, _), is_one_hot in zip(rows, are_one_hot(flags), strict=True):
        if not is_one_hot:
            raise InputError(
                f"{table.path}, line {line}: expected a 1 under exactly one of "
                f"{abbreviate(classes)}. Images and videos may have several labels or none, with "
                "data.multi_label=true. If one column is the label, set data.label_column."
            )
    base, paths = locate_rows(table, rows, root, suffixes)
    numbers = flags.argmax(axis=1)
    items = [
        Item(path, classes[number], stretch=table.stretches.get(line))
        for path, number, (line, _) in zip(paths, numbers, rows, strict=True)
    ]
    _report_conflicts(table.path, items)
    return Listing(table.path, base, items, classes)


def _report_conflicts(source: Path, items: Sequence[Item]) -> None:
    first_labels: dict[str, str] = {}
    conflicts = {
        item.name for item in items if first_labels.setdefault(item.name, item.label) != item.label
    }
    if conflicts:
        log.warning(
            f"{source} gives {len(conflicts):,} files several labels, in rows of their own: "
            f"{abbreviate(sorted(conflicts))}. Each row counts as an example with one label. For "
            "images and videos, data.multi_label=true joins them."
        )
