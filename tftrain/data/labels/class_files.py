"""Reads the file of class names that `data.classes` names."""

import collections
import csv
import re
from collections.abc import Callable, Collection
from pathlib import Path

from tftrain.console import log
from tftrain.data.labels.cells import DELIMITERS
from tftrain.data.labels.column_names import plain_name, plain_names
from tftrain.data.labels.listing import normal_name
from tftrain.data.labels.text import bad_line, read_lines
from tftrain.errors import InputError, abbreviate

_KIND = r"(class|label|category|species|breed|identity|action|tag)"
# These match a header's cell without its case, spaces and punctuation.
_NAME_HEADER = re.compile(rf"({_KIND}|display)?names?|{_KIND}s?|classes|categories")
_NUMBER_HEADER = re.compile(rf"{_KIND}?(id|idx|index|number|no)|")
_NUMBERED_LINE = re.compile(r"(?P<number>\d{1,9})[\s,;:|]+\S")
_NUMBER = re.compile(r"\d{1,9}")
# A comment, a fence of Markdown, or a spreadsheet's note of its delimiter.
_NO_CONTENT = re.compile(r'# |```|"?sep=')
# Unlike "label" or "name", no class is called this.
_SURE_HEADER = re.compile(rf"({_KIND}?(id|idx|index))?{_KIND}names?|(id|idx|index)({_KIND}|name)")
_MAX_TITLE_LINES = 5

_Lines = list[tuple[int, str]]


def read_class_file(path: Path, labels: Callable[[], Collection[str]] = tuple) -> list[str]:
    """Returns the names in a file that has one per line, or a column of them under a header.

    `labels` returns those that the data uses. It is called only if the file leaves a doubt.
    """
    lines = _below_title([line for line in read_lines(path) if not _NO_CONTENT.match(line[1])])
    if not lines:
        raise InputError(f"{path} names no class. List one per line.")
    names = _read_columns(path, lines) or _read_names(path, lines, labels)
    repeated = [name for name, count in collections.Counter(names).items() if count > 1]
    if repeated:
        raise InputError(f"{path} names {abbreviate(repeated)} twice. List each class once.")
    return names


def _below_title(lines: _Lines) -> _Lines:
    """Drops what stands above a header such as class_name or id,name."""
    for index, (_, line) in enumerate(lines[: _MAX_TITLE_LINES + 1]):
        if _SURE_HEADER.fullmatch(plain_name(line)):
            return lines[index:]
    return lines


def _read_names(path: Path, lines: _Lines, labels: Callable[[], Collection[str]]) -> list[str]:
    names = [_clean(line) for _, line in lines]
    first, *rest = names
    if rest and _NAME_HEADER.fullmatch(plain_name(first)):
        # A class may be called "label". The data then has it, or has an index for every line.
        used = {label.casefold() for label in labels()}
        if first.casefold() not in used and not {"0", str(len(rest))} <= used:
            log.info(f"The first line of {path}, {first!r}, is taken for a header.")
            return rest
    numbers = [int(match["number"]) for match in map(_NUMBERED_LINE.match, names) if match]
    indices = list(range(len(names)))
    if len(rest) > 1 and numbers == indices[:-1] and not _NUMBERED_LINE.match(first):
        raise bad_line(path, lines[0][0], "the header id,name, or class 0", first)
    counts_lines = sorted(numbers) in (indices, [index + 1 for index in indices])
    if counts_lines and numbers != indices and any(label.isdecimal() for label in labels()):
        raise _misnumbered(path)
    return names


def _read_columns(path: Path, lines: _Lines) -> list[str]:
    """Reads a table with a header such as id,name. Returns nothing if the file has no such."""
    (_, first), *rows = lines
    for delimiter in DELIMITERS:
        header = plain_names(first.rstrip(f"{delimiter} ").split(delimiter))
        columns = [column for column, name in enumerate(header) if _NAME_HEADER.fullmatch(name)]
        if len(header) > 1 and columns and rows:
            break
    else:
        return []
    cells = [_cells(path, number, line, delimiter, len(header)) for number, line in rows]
    by_column = list(zip(*cells, strict=True))
    numeric = [
        column for column, values in enumerate(by_column) if all(map(_NUMBER.fullmatch, values))
    ]
    # In label,name or class,class_name the first holds the numbers.
    name_column = min(columns, key=lambda column: column in numeric)
    names = list(by_column[name_column])
    if not all(names):
        raise InputError(f"{path} has a row with no name. Give each class one.")
    for column in numeric:
        is_index = column in columns or _NUMBER_HEADER.fullmatch(header[column])
        if is_index and column != name_column:
            numbers = [int(value) for value in by_column[column]]
            if sorted(numbers) != list(range(len(names))):
                raise _misnumbered(path)
            return [name for _, name in sorted(zip(numbers, names, strict=True))]
    return names


def _cells(path: Path, number: int, line: str, delimiter: str, count: int) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        cells = []
    if len(cells) < count or any(cell.strip() for cell in cells[count:]):
        raise bad_line(path, number, f"{count} cells, as in the header", line)
    return [_clean(cell) for cell in cells[:count]]


def _misnumbered(path: Path) -> InputError:
    return InputError(
        f"{path} numbers its classes, but not as 0, 1, 2 and so on, which is how labels index "
        "them. List only the names, one per line, and count the labels from 0."
    )


def _clean(text: str) -> str:
    """Drops the quotes and the empty cells that a spreadsheet saves around a name."""
    name = text.strip().rstrip(",;\t ")
    if name.startswith('"') and name.endswith('"'):
        name = name[1:-1].replace('""', '"')
    return normal_name(name.strip())
