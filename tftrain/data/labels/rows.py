"""Finds a label file's title, header and delimiter, and reads the rows below them."""

import collections
import itertools
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from tftrain.data.labels.cells import (
    DELIMITERS,
    SPACES,
    NumberedRow,
    is_row,
    split_line,
    split_rows,
    suffix_pattern,
    trimmed,
    unwrapped,
)
from tftrain.data.labels.column_names import ALIASES, names_a_time, plain_name, plain_names
from tftrain.data.labels.text import read_all_lines
from tftrain.errors import InputError

_MAX_TITLE_LINES = 20
_MAX_COLUMNS = 100_000
_SAMPLED_LINES = 200
_NUMBER = re.compile(r"-?\d+|\d*[.,]\d+")
_DECIMAL_FRACTION = re.compile(r"\d*[.,]\d+")
_PATH_NAMES = frozenset(f"{ALIASES['path']} {ALIASES['youtube_id']}".split())
_KNOWN_NAMES = frozenset(("id", *" ".join(ALIASES.values()).split()))


class Rows(NamedTuple):
    """A file as cells. A row lacks the empty cells at its end."""

    header: list[str]  # Empty if the file has none.
    rows: list[NumberedRow]  # At least one.
    title_lines: list[int]  # The numbers of the lines that were skipped above them.


class _Form(NamedTuple):
    """How a file is laid out."""

    title_length: int  # In lines that hold something.
    delimiter: str
    has_header: bool


def read_rows(path: Path, suffixes: Collection[str] = (), names: Collection[str] = ()) -> Rows:
    """Reads a delimited file or a list, and skips its title and its comments.

    Args:
        path: The file.
        suffixes: Those of the listed files. They show where a path with spaces ends.
        names: Names of columns that the user has given, by which the header is known.
    """
    lines = read_all_lines(path)
    numbered = ((index, line) for index, line in enumerate(lines) if is_row(line))
    sample = dict(itertools.islice(numbered, _SAMPLED_LINES))
    no_rows = InputError(f"{path} has no rows. It should have one per example.")
    if not sample:
        raise no_rows
    for index, line in sample.items():  # Before they are split in every way, to save the memory.
        _check_width(path, index + 1, 1 + max(map(line.count, DELIMITERS)))
        _check_width(path, index + 1, len(line.split(maxsplit=_MAX_COLUMNS)))
    if all(unwrapped(line) != line for line in sample.values()):
        lines = [unwrapped(line) for line in lines]

    suffix = suffix_pattern(suffixes)
    indices = list(sample)
    form = _find_form([lines[index] for index in indices], suffix, names)
    rows = []
    for number, cells in split_rows(
        path, lines, indices[form.title_length], form.delimiter, suffix
    ):
        _check_width(path, number, len(cells))
        rows.append((number, cells))
    full_header = rows.pop(0)[1] if form.has_header and rows else []
    header = trimmed(full_header)
    # Files that were joined end to end repeat their header.
    rows = [row for row in _trim_rows(rows, full_header) if row[1] and row[1] != header]
    if not rows:
        raise no_rows
    return Rows(header, rows, [index + 1 for index in indices[: form.title_length]])


def expected_width(width: int, cells: Sequence[str]) -> str:
    """Returns what to expect of a row that has too many cells, for its message."""
    return f"{width} cells and not {len(cells)} (put quotes round a cell that holds the delimiter)"


def _check_width(path: Path, number: int, width: int) -> None:
    if width > _MAX_COLUMNS:
        raise InputError(f"{path}, line {number}: a row may have at most {_MAX_COLUMNS:,} cells.")


def _trim_rows(rows: list[NumberedRow], header: list[str]) -> list[NumberedRow]:
    """Drops empty last cells, unless they show that a cell too many has shifted a row.

    Where the last column is mostly empty, such a row would otherwise seem to fit the header.
    """
    lengths = collections.Counter(
        len(trimmed(cells)) for _, cells in rows if len(cells) == len(header)
    )
    usual_length = max(lengths, key=lengths.__getitem__, default=_MAX_COLUMNS)
    kept = []
    for number, cells in rows:
        short = trimmed(cells)
        is_shifted = len(cells) > len(header) and len(short) > usual_length
        kept.append((number, cells if is_shifted else short))
    return kept


def _find_form(lines: list[str], suffix: re.Pattern[str], names: Collection[str]) -> _Form:
    """A header stands above the first line that names a file, and a title above the header."""
    top = lines[:_MAX_TITLE_LINES]
    above = list(itertools.takewhile(lambda line: not suffix.search(line), top))
    given_names = {plain_name(name) for name in names if name and not name.isdecimal()}
    for index, line in enumerate(above):
        for delimiter in (*DELIMITERS, SPACES):
            cells = split_line(line, delimiter, suffix)
            if _names_the_paths(cells, delimiter, given_names):
                rows = [split_line(other, delimiter, suffix) for other in lines]
                if given_names or not _is_example(cells, rows):
                    return _Form(index, delimiter, has_header=True)

    if len(above) == len(top):
        return _form_without_suffixes(lines, suffix)
    delimiter = _find_delimiter(lines[len(above) :], suffix)
    rows = [split_line(line, delimiter, suffix) for line in lines]
    below = rows[len(above) :]
    for index, line in enumerate(above):
        # A path with no suffix.
        if _is_example(rows[index], below) or "/" in line or "\\" in line:
            return _Form(index, delimiter, has_header=False)
    if above and delimiter != SPACES and _could_be_header(rows[len(above) - 1], below):
        return _Form(len(above) - 1, delimiter, has_header=True)
    return _Form(len(above), delimiter, has_header=False)


def _form_without_suffixes(lines: list[str], suffix: re.Pattern[str]) -> _Form:
    """With no file name to go by, a header needs a known name, as in `id,breed`."""
    for index, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for delimiter in (*DELIMITERS, SPACES):
            cells = split_line(line, delimiter, suffix)
            if len(cells) < 2 or _KNOWN_NAMES.isdisjoint(plain_names(cells)):
                continue
            rows = [split_line(other, delimiter, suffix) for other in lines]
            below = rows[index + 1 :]
            is_header = _could_be_header(cells, below) and not _is_example(cells, rows)
            if is_header and len(below[0]) > 1 and not _numbers_the_classes(below):
                return _Form(index, delimiter, has_header=True)
    return _Form(0, _find_delimiter(lines, suffix), has_header=False)


def _names_the_paths(cells: list[str], delimiter: str, given_names: set[str]) -> bool:
    """Whether these cells are a header by their names alone."""
    if len(cells) < 2 or any(_DECIMAL_FRACTION.fullmatch(cell) for cell in cells):
        return False
    names = set(plain_names(cells))
    if given_names and given_names <= names:
        return True
    # Between spaces, a title such as "Image list" must not pass for a header.
    if delimiter == SPACES and not all(map(names_a_time, names - _KNOWN_NAMES)):
        return False
    return not names.isdisjoint(_PATH_NAMES)


def _could_be_header(cells: list[str], below: list[list[str]]) -> bool:
    if len(cells) < 2 or not below or any(_NUMBER.fullmatch(cell) for cell in cells):
        return False
    return len(cells) >= len(below[0]) and not _is_example(cells, below)


def _is_example(cells: list[str], rows: list[list[str]]) -> bool:
    """Whether a row has the label of another. A class may well be called "clip" or "file"."""
    if len(cells) < 2 or set(plain_names(cells)) <= _KNOWN_NAMES:
        return False
    return any(len(row) == len(cells) and row[-1] == cells[-1] and row != cells for row in rows)


def _numbers_the_classes(rows: list[list[str]]) -> bool:
    """Whether rows such as `0,cat` and `1,dog` give each class its number, and list no files."""
    if not all(len(row) == 2 and row[0].isdecimal() for row in rows):
        return False
    return len({name for _, name in rows}) == len(rows)


def _find_delimiter(lines: list[str], suffix: re.Pattern[str]) -> str:
    """Returns what follows a file name, or else the first delimiter in half of the lines."""
    for line in lines:
        match = suffix.search(line)
        following = line[match.end() :].lstrip('" ')[:1] if match else ""
        if following:
            return following if following in DELIMITERS else SPACES
    for delimiter in DELIMITERS:
        if sum(delimiter in line for line in lines) >= len(lines) / 2:
            return delimiter
    return SPACES
