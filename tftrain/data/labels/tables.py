"""Label files as rows of cells: delimited or not, with a header or without."""

import csv
import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from tftrain.data.faults import raise_or_collect
from tftrain.data.labels.text import bad_line, read_lines
from tftrain.errors import InputError, abbreviate

# The names that a header may give each column, without case, spaces or punctuation.
ALIASES = {
    "path": "path filepath filename file imagepath videopath image video videoname img clip "
    "imageid videoid name",
    "label": "label class classname category identity pid vehicleid personid classid target id",
    "labels": "labels tags classes",
    "camera": "camera cam cameraid camid",
    "split": "split subset set",
    "youtube_id": "youtubeid",
    "time_start": "timestart",
    "time_end": "timeend",
}
_DELIMITERS = ("\t", ";", ",", "|")  # Without any of these, spaces separate the cells.
_MAX_TITLE_LINES = 20
_LINES_TO_FIND_DELIMITER = 200
_DECIMAL_FRACTION = re.compile(r"\d*[.,]\d+")

NumberedRow = tuple[int, list[str]]  # A line's number, from 1, and its cells.


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows of a label file, of which there is at least one."""

    path: Path
    header: list[str]  # Empty if the file has none.
    columns: dict[str, int]  # Where the header has each role of `ALIASES`.
    rows: list[NumberedRow]

    @property
    def first_cells(self) -> list[str]:
        """The cells of the first row, which show the form of a table with no header."""
        _, cells = self.rows[0]
        return cells

    def describe(self) -> str:
        """Says which columns are taken, and which are ignored."""
        names = self.header or [f"column {n + 1}" for n in range(len(self.first_cells))]
        columns = self.columns or dict(zip(("path", "label"), range(len(names)), strict=False))
        taken = ", ".join(f"{role} from {names[column]}" for role, column in columns.items())
        ignored = [name for column, name in enumerate(names) if column not in columns.values()]
        return f"{taken}; ignored: {abbreviate(ignored)}" if ignored else taken

    def cells(self, *roles: str) -> list[NumberedRow]:
        """Returns each row's cells in these roles. Without a header, they come in this order.

        A row is a fault if one of them is empty, or if it has more cells than the table should.
        """
        columns = self._columns_of(roles)
        form = self.header or roles
        valid_rows = []
        for number, cells in self.rows:
            values = [cells[column] if column < len(cells) else "" for column in columns]
            if all(values) and len(cells) <= len(form):
                valid_rows.append((number, values))
            else:
                expected = f"a row of the form: {', '.join(form)}"
                raise_or_collect(bad_line(self.path, number, expected, ", ".join(cells)))
        if not valid_rows:
            raise InputError(f"{self.path} has no valid row.")
        return valid_rows

    def _columns_of(self, roles: Sequence[str]) -> Sequence[int]:
        if not self.header:
            return range(len(roles))
        for role in roles:
            if role not in self.columns:
                raise InputError(
                    f"{self.path} has no {role} column. Its header is {', '.join(self.header)}; "
                    f"name that column one of: {', '.join(ALIASES[role].split())}."
                )
        return [self.columns[role] for role in roles]


def read_table(
    path: Path, suffixes: Collection[str] = (), *, path_column: str = "", label_column: str = ""
) -> Table:
    """Reads a label file, and skips its title and its comments.

    `suffixes` are those of the listed files. They show where a path with spaces ends.
    """
    lines = [(number, line) for number, line in read_lines(path) if not line.startswith("# ")]
    header, rows = _header_and_rows(lines, _suffix_pattern(suffixes))
    if not rows:
        raise InputError(f"{path} has no rows. It should have one per example.")
    columns = find_columns(header)
    names = plain_names(header)
    for role, name in (("path", path_column), ("label", label_column)):
        if not name:
            continue
        (plain_name,) = plain_names([name])
        if plain_name not in names:
            raise InputError(f"data.{role}_column is {name}, but {path} has no such column.")
        columns[role] = names.index(plain_name)
    return Table(path, header, columns, rows)


def plain_names(header: Sequence[str]) -> list[str]:
    """Returns the columns' names without case, spaces or punctuation."""
    return [re.sub(r"[\W_]+", "", name.casefold()) for name in header]


def find_columns(header: Sequence[str], aliases: Mapping[str, str] = ALIASES) -> dict[str, int]:
    """Returns the column of each role that the header has, under the first of its aliases there.

    `aliases` gives each role's plain names, separated by spaces.
    """
    names = plain_names(header)
    columns = {}
    for role, role_aliases in aliases.items():
        for alias in role_aliases.split():
            if alias in names:
                columns[role] = names.index(alias)
                break
    return columns


def _suffix_pattern(suffixes: Collection[str]) -> re.Pattern[str]:
    """Matches a file's suffix before a space, a delimiter, a quote or the line's end."""
    never = "(?!)"
    alternatives = "|".join(suffixes) or never
    return re.compile(rf'\.(?:{alternatives})(?=[\s,;|"]|$)', re.IGNORECASE)


def _header_and_rows(
    lines: list[tuple[int, str]], suffix: re.Pattern[str]
) -> tuple[list[str], list[NumberedRow]]:
    """Looks for a header above the first line that names a file, and splits the lines below."""
    for index, (_, line) in enumerate(lines[:_MAX_TITLE_LINES]):
        if suffix.search(line):
            if _is_title(lines[:index]):
                lines = lines[index:]
            break
        for delimiter in (*_DELIMITERS, " "):
            header = _split(line, delimiter, suffix)
            if _is_header(header, delimiter):
                rows = _split_lines(lines[index + 1 :], delimiter, suffix)
                # Files that were joined end to end repeat their header.
                return header, [(number, cells) for number, cells in rows if cells != header]
    sample = [line for _, line in lines[:_LINES_TO_FIND_DELIMITER]]
    return [], _split_lines(lines, _find_delimiter(sample, suffix), suffix)


def _is_title(lines: list[tuple[int, str]]) -> bool:
    """Lines above the first file name are a title, unless they look like paths with no suffix."""
    return not any("/" in line or "\\" in line for _, line in lines)


def _is_header(cells: list[str], delimiter: str) -> bool:
    if len(cells) < 2 or any(_DECIMAL_FRACTION.fullmatch(cell) for cell in cells):
        return False
    columns = find_columns(cells)
    # Between spaces, a title such as "Image list" must not pass for a header.
    if delimiter == " " and len(columns) != len(cells):
        return False
    return "path" in columns or "youtube_id" in columns


def _find_delimiter(lines: list[str], suffix: re.Pattern[str]) -> str:
    """Returns what follows the file name, or else the first delimiter in half of the lines."""
    for line in lines:
        match = suffix.search(line)
        if match:
            following = line[match.end() :].lstrip('" ')[:1]
            return following if following in _DELIMITERS else " "
    for delimiter in _DELIMITERS:
        if sum(delimiter in line for line in lines) >= len(lines) / 2:
            return delimiter
    return " "


def _split_lines(
    lines: list[tuple[int, str]], delimiter: str, suffix: re.Pattern[str]
) -> list[NumberedRow]:
    return [(number, _split(line, delimiter, suffix)) for number, line in lines]


def _split(line: str, delimiter: str, suffix: re.Pattern[str]) -> list[str]:
    """Returns a line's stripped cells, without the empty ones at its end."""
    if delimiter == " ":
        cells = _split_at_spaces(line, suffix)
    elif '"' in line:
        cells = _split_quoted(line, delimiter)
    else:
        cells = line.split(delimiter)
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _split_at_spaces(line: str, suffix: re.Pattern[str]) -> list[str]:
    """All up to a file's suffix is one cell, so a path may hold spaces without quotes."""
    match = suffix.search(line)
    if not match:
        return _split_quoted(" ".join(line.split()), " ")
    path = line[: match.end()].strip().lstrip('"')
    rest = line[match.end() :].lstrip('"')
    return [path, *rest.split()]


def _split_quoted(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]  # It is then reported as a bad row, with its line.
