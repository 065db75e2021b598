"""A label file as a table, whose columns have roles such as the path and the label."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from tftrain.data.faults import raise_or_collect
from tftrain.data.labels.cells import NumberedRow
from tftrain.data.labels.column_names import ALIASES, named_column, plain_name
from tftrain.data.labels.column_values import cell_at, values_in
from tftrain.data.labels.listing import Stretch
from tftrain.data.labels.roles import find_roles, usual_width
from tftrain.data.labels.rows import expected_width, read_rows
from tftrain.data.labels.text import bad_line
from tftrain.errors import InputError, abbreviate

_KEYS = {"path": "data.path_column", "label": "data.label_column"}
_MAX_EXAMPLE_CHARACTERS = 30
_MAX_NAMED_COLUMNS = 12


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows of a label file, of which there is at least one.

    Attributes:
        header: The names of the columns. It is empty if the file has none.
        columns: The column of each role of `ALIASES` that the table has.
        width: The number of columns.
        rivals: All the columns that fit a role, where several do.
        class_columns: The classes' columns, if the table has one for each.
        is_label_stated: Whether `data.label_column` has named the labels' column.
        title_lines: The numbers of the lines that were skipped as a title.
        taken: The role of each column that has been read. Copies with other rows share it.
        stretches: By line, the part of its file that a row is about, once its times are read.
    """

    path: Path
    header: list[str]
    columns: dict[str, int]
    rows: list[NumberedRow]
    _: dataclasses.KW_ONLY
    width: int
    rivals: dict[str, list[int]]
    class_columns: list[int]
    is_label_stated: bool
    title_lines: list[int]
    taken: dict[int, str] = dataclasses.field(default_factory=dict)
    stretches: dict[int, Stretch] = dataclasses.field(default_factory=dict)

    @property
    def first_cells(self) -> list[str]:
        """The cells of the first row, which show the form of a table with no header."""
        _, cells = self.rows[0]
        return cells

    def describe(self) -> str:
        """Says which columns were taken and which ignored. Ask once the table has been read."""
        taken = self.taken or {column: role for role, column in self.columns.items()}
        if "split" in self.columns:  # It has chosen the rows.
            taken = taken | {self.columns["split"]: "split"}
        names = [self.name_of(column) for column in range(self.width)]
        return describe_columns(names, taken, self.title_lines)

    def name_of(self, column: int) -> str:
        """Returns a column's name in the header, or else its number."""
        return cell_at(self.header, column) or f"column {column + 1}"

    def column(self, role: str) -> int:
        """Returns a role's column, and refuses the table if none fits, or several do."""
        if role in self.rivals:
            raise self.ambiguous(role, self.rivals[role])
        if role in self.columns:
            return self.columns[role]
        names = abbreviate(map(self.name_of, range(self.width)), _MAX_NAMED_COLUMNS)
        fix = f"Set {_KEYS[role]}, or name" if role in _KEYS else "Name"
        raise InputError(
            f"{self.path} has no {role} column among {names}. "
            f"{fix} that column one of: {abbreviate(ALIASES[role].split(), limit=5)}."
        )

    def ambiguous(self, role: str, candidates: Iterable[int]) -> InputError:
        """Returns the error for a role that several columns fit, which shows each of them."""
        readings = []
        for column in candidates:
            distinct = list(dict.fromkeys(values_in(self.rows, column)))
            examples = [value[:_MAX_EXAMPLE_CHARACTERS] for value in distinct]
            readings.append(f"{self.name_of(column)} ({abbreviate(examples, limit=2)})")
        return InputError(
            f"{self.path} has several columns that could be the {role}: {abbreviate(readings)}. "
            f"Set {_KEYS[role]} to the right one's name, or its number from 1."
        )

    def cells(self, *roles: str) -> list[NumberedRow]:
        """Returns each row's cells in these roles, as `take` does."""
        return self.take({role: self.column(role) for role in roles})

    def take(self, columns: Mapping[str, int]) -> list[NumberedRow]:
        """Returns each row's cells in these columns, and notes their roles for `describe`.

        A row is a fault if one of them is empty, or if it has more cells than the table.
        """
        self.taken.update({column: role for role, column in columns.items()})
        valid_rows = []
        for number, cells in self.rows:
            values = [cell_at(cells, column) for column in columns.values()]
            expected = self._expected_instead(cells, values)
            if expected:
                raise_or_collect(bad_line(self.path, number, expected, ", ".join(cells)))
            else:
                valid_rows.append((number, values))
        if not valid_rows:
            raise InputError(f"{self.path} has no valid row.")
        return valid_rows

    def _expected_instead(self, cells: list[str], values: list[str]) -> str:
        """What a bad row should have been, or "" for a good one."""
        if any("\n" in value for value in values):
            return "a closing quote on the same line"
        # With no header, nothing but the other rows tells which cell a short row lacks.
        is_whole = all(values) and (bool(self.header) or len(cells) >= self.width)
        if is_whole and len(cells) <= self.width:
            return ""
        width = max(self.width, len(self.taken))
        names = self.header or [self.taken.get(column, "...") for column in range(width)]
        form = f"a row of the form: {abbreviate(names, _MAX_NAMED_COLUMNS)}"
        return f"{form}, with {expected_width(width, cells)}" if len(cells) > width else form


def read_table(
    path: Path, suffixes: Collection[str] = (), *, path_column: str = "", label_column: str = ""
) -> Table:
    """Reads a label file, and works out its columns.

    Args:
        path: The file.
        suffixes: Those of the listed files.
        path_column: The value of `data.path_column`: a name, a number from 1, or nothing.
        label_column: That of `data.label_column`.
    """
    header, rows, title_lines = read_rows(path, suffixes, names=(path_column, label_column))
    width = len(header) or usual_width(rows)
    stated = stated_columns(path, header, width, path_column, label_column)
    if "label" in stated:
        name = plain_name(cell_at(header, stated["label"]))
        if name in ALIASES["labels"].split():
            stated["labels"] = stated.pop("label")
    roles = find_roles(header, rows, suffixes, stated)
    return Table(
        path,
        header,
        roles.columns,
        rows,
        width=width,
        rivals=roles.rivals,
        class_columns=roles.class_columns,
        is_label_stated=bool(label_column),
        title_lines=title_lines,
    )


def stated_columns(
    source: Path, header: list[str], width: int, path_column: str, label_column: str
) -> dict[str, int]:
    """Returns the column of "path" and of "label", for each whose key is set."""
    stated = {}
    for role, value in (("path", path_column), ("label", label_column)):
        if value:
            stated[role] = named_column(_KEYS[role], value, header, width, source)
    if len(set(stated.values())) < len(stated):
        raise InputError(f"{' and '.join(_KEYS.values())} name the same column of {source}.")
    return stated


def describe_columns(names: list[str], taken: Mapping[int, str], title_lines: list[int]) -> str:
    """Says which columns have each role, which are ignored, and which lines were skipped."""
    names_by_role: dict[str, list[str]] = {}
    for column, role in taken.items():
        names_by_role.setdefault(role, []).append(cell_at(names, column))
    sources = [f"{role} from {abbreviate(group)}" for role, group in names_by_role.items()]
    parts = [", ".join(sources)]
    ignored = [name for column, name in enumerate(names) if column not in taken]
    if ignored:
        parts.append(f"ignored: {abbreviate(ignored, _MAX_NAMED_COLUMNS)}")
    if title_lines:
        parts.append(f"skipped as a title: line {abbreviate(title_lines)}")
    return "; ".join(parts)
