"""Splits the lines of a label file into cells, at a delimiter or at spaces."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Self

from tftrain.data.labels.text import bad_line, has_content
from tftrain.errors import InputError

DELIMITERS = ("\t", ";", ",", "|")
SPACES = " "  # Stands for the delimiter of a list that has none.
_MAX_LINES_PER_ROW = 100
# A spreadsheet that took a whole line for one cell saves it in quotes.
_ONE_QUOTED_CELL = re.compile(r'"(?P<text>(?:[^"]|"")*+)"[,;\s]*+')

NumberedRow = tuple[int, list[str]]  # The number of its first line, from 1, and its cells.


def suffix_pattern(suffixes: Collection[str]) -> re.Pattern[str]:
    """Matches a file's suffix before a space, a delimiter, a quote or the line's end."""
    never = "(?!)"
    alternatives = "|".join(map(re.escape, suffixes)) or never
    return re.compile(rf'\.(?:{alternatives})(?=[\s,;|"]|$)', re.IGNORECASE)


def is_row(line: str) -> bool:
    """Whether a line is neither blank nor a comment."""
    return has_content(line) and not line.startswith("# ")


def unwrapped(line: str) -> str:
    """Returns the text of a line that is one quoted cell, and any other line as it is."""
    match = _ONE_QUOTED_CELL.fullmatch(line)
    return match["text"].replace('""', '"') if match else line


def trimmed(cells: list[str]) -> list[str]:
    """Returns the cells without the empty ones at their end."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


def split_line(line: str, delimiter: str, suffix: re.Pattern[str]) -> list[str]:
    """Returns the `trimmed` cells of one line, taken on its own."""
    if delimiter != SPACES:
        return trimmed(_split_at(delimiter, line))
    line = unwrapped(line).rstrip(",; \t")
    match = suffix.search(line)
    if not match:
        return trimmed(_split_at_spaces(line))
    # All up to a file's suffix is one cell, so a path may hold spaces without quotes.
    path = line[: match.end()].strip().lstrip('"')
    rest = line[match.end() :].lstrip('"')
    return trimmed([path, *_split_at_spaces(rest)])


def split_rows(
    path: Path, lines: Sequence[str], start: int, delimiter: str, suffix: re.Pattern[str]
) -> Iterator[NumberedRow]:
    """Yields the rows of `lines[start:]`. With a delimiter, they keep their empty last cells."""
    if delimiter == SPACES:
        for index in range(start, len(lines)):
            if is_row(lines[index]):
                yield index + 1, split_line(lines[index], SPACES, suffix)
        return

    feed = _LineFeed(lines)
    reader = csv.reader(feed, delimiter=delimiter, skipinitialspace=True)
    index = start
    while index < len(lines):
        if not is_row(lines[index]):
            index += 1
            continue
        feed.seek(index)
        try:
            cells = next(reader)
        except csv.Error:
            expected = f"cells of at most {csv.field_size_limit():,} characters"
            raise bad_line(path, index + 1, expected, lines[index]) from None
        spanned = lines[index : feed.position]
        if len(spanned) > 1 and _has_stray_quote(path, index + 1, spanned, delimiter, suffix):
            yield index + 1, _split_at(delimiter, lines[index])
            index += 1
        else:
            yield index + 1, [cell.strip() for cell in cells]
            index = feed.position


class _LineFeed:
    """Gives a CSV reader the lines of one row at a time, from any position."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines
        self._stop = 0
        self.position = 0

    def seek(self, position: int) -> None:
        self.position = position
        self._stop = min(position + _MAX_LINES_PER_ROW, len(self._lines))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if self.position == self._stop:
            raise StopIteration
        self.position += 1
        return self._lines[self.position - 1] + "\n"


def _has_stray_quote(
    path: Path, number: int, spanned: Sequence[str], delimiter: str, suffix: re.Pattern[str]
) -> bool:
    """Tells a quote that is never closed from a cell with line breaks, and refuses if both fit."""
    is_closed = sum(line.count('"') for line in spanned) % 2 == 0
    first, *others = spanned
    others = [line for line in others if is_row(line)]
    form = _form_of(first, delimiter, suffix)
    are_rows = [_form_of(line, delimiter, suffix) == form for line in others]
    if not is_closed and all(are_rows[:1]):
        return True
    if is_closed and not (others and delimiter in first and all(are_rows)):
        return False
    raise InputError(
        f"{path}, line {number}: a quote opens here and runs on to line "
        f"{number + len(spanned) - 1}. That is either one cell with line breaks, or several rows "
        "with a stray quote. Remove the line breaks or the quote."
    )


def _form_of(line: str, delimiter: str, suffix: re.Pattern[str]) -> tuple[bool, int]:
    """Whether a line names a file, and the number of delimiters before that, or else in all."""
    match = suffix.search(line)
    end = match.start() if match else len(line)
    return bool(match), line.count(delimiter, 0, end)


def _split_at_spaces(text: str) -> list[str]:
    words = text.split()
    # Quotes hold words together only in pairs.
    if '"' not in text or text.count('"') % 2:
        return words
    return _split_at(" ", " ".join(words))


def _split_at(delimiter: str, line: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]  # It is then reported as a bad row, with its line.
    return [cell.strip() for cell in cells]
