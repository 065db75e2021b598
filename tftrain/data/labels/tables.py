"""Label files as rows of cells: delimited or not, with a header or without."""

import csv
import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from tftrain.data.faults import raise_or_collect
from tftrain.data.labels.text import bad_line, read_lines
from tftrain.errors import InputError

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
_DELIMITERS = "\t;,|"
_TITLE_LINES = 20


@dataclasses.dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]  # Empty if the file has none.
    columns: dict[str, int]  # Where the header has each of `ALIASES`.
    rows: list[tuple[int, list[str]]]  # Line numbers and cells.

    def cells(self, *roles: str) -> list[tuple[int, list[str]]]:
        """Returns these columns, none of them empty. Without a header, they come in this order."""
        if self.header and (absent := [role for role in roles if role not in self.columns]):
            raise InputError(
                f"{self.path} has no {absent[0]} column. Its header is {', '.join(self.header)}; "
                f"name that column one of: {ALIASES[absent[0]].replace(' ', ', ')}."
            )
        places = [self.columns[role] for role in roles] if self.header else range(len(roles))
        picked = []
        for number, cells in self.rows:
            values = [cells[place] if place < len(cells) else "" for place in places]
            if not all(values) or len(cells) > (len(self.header) or len(roles)):
                form = ", ".join(self.header or roles)
                raise_or_collect(
                    bad_line(self.path, number, f"a row of the form: {form}", ", ".join(cells))
                )
            else:
                picked.append((number, values))
        if not picked:
            raise InputError(f"{self.path} has no valid row.")
        return picked


def read_table(path: Path, suffixes: Collection[str] = ()) -> Table:
    """`suffixes` are those of the listed files. They show where a path with spaces ends."""
    lines = [(number, line) for number, line in read_lines(path) if not line.startswith("# ")]
    file_name = re.compile(rf"\.(?:{'|'.join(suffixes) or '$^'})(?=[\s,;|\"]|$)", re.IGNORECASE)
    for place, (_, line) in enumerate(lines[:_TITLE_LINES]):
        if file_name.search(line):
            lines = lines[_title_length(lines[:place]) :]
            break
        for delimiter in (*_DELIMITERS, " "):
            header = _split(line, delimiter, file_name)
            if _is_header(header, delimiter):
                rows = [(n, _split(text, delimiter, file_name)) for n, text in lines[place + 1 :]]
                # Files that were joined end to end repeat their header.
                return _table(path, header, [row for row in rows if row[1] != header])
    delimiter = _delimiter([line for _, line in lines[:200]], file_name)
    return _table(path, [], [(n, _split(line, delimiter, file_name)) for n, line in lines])


def _table(path: Path, header: list[str], rows: list[tuple[int, list[str]]]) -> Table:
    if not rows:
        raise InputError(f"{path} has no rows. It should have one per example.")
    return Table(path, header, find_columns(header), rows)


def _title_length(lines: list[tuple[int, str]]) -> int:
    """Lines above the first file name are a title, unless they look like rows that lack one."""
    return 0 if any("/" in line or "\\" in line for _, line in lines) else len(lines)


def plain_names(header: Sequence[str]) -> list[str]:
    """Without case, spaces or punctuation."""
    return [re.sub(r"[\W_]+", "", name.casefold()) for name in header]


def find_columns(header: Sequence[str], aliases: Mapping[str, str] = ALIASES) -> dict[str, int]:
    """Where the header has each role, under the first of its aliases that is there."""
    names = plain_names(header)
    places = {
        role: [names.index(a) for a in aliases[role].split() if a in names] for role in aliases
    }
    return {role: found[0] for role, found in places.items() if found}


def _is_header(cells: list[str], delimiter: str) -> bool:
    columns = find_columns(cells)
    # Between spaces, a title such as "Image list" must not pass for one.
    enough = len(columns) == len(cells) or delimiter != " "
    enough = enough and not any(re.fullmatch(r"\d*[.,]\d+", cell) for cell in cells)
    return len(cells) > 1 and enough and ("path" in columns or "youtube_id" in columns)


def _delimiter(lines: list[str], file_name: re.Pattern[str]) -> str:
    """What follows the file name, or else the first delimiter that half of the lines hold."""
    for line in lines:
        if found := file_name.search(line):
            after = line[found.end() :].lstrip('" ')[:1]
            return after if after and after in _DELIMITERS else " "
    return next((d for d in _DELIMITERS if sum(d in x for x in lines) >= len(lines) / 2), " ")


def _split(line: str, delimiter: str, file_name: re.Pattern[str]) -> list[str]:
    if delimiter != " ":
        cells = line.split(delimiter) if '"' not in line else _quoted(line, delimiter)
    elif found := file_name.search(line):
        cells = [line[: found.end()].strip().lstrip('"'), *line[found.end() :].lstrip('"').split()]
    else:
        cells = _quoted(" ".join(line.split()), " ")
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _quoted(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]  # It is then reported as a bad row, with its line.
