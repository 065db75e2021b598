"""What the values in a column say of it, where its name does not."""

import re
from collections.abc import Collection, Sequence

from tftrain.data.labels.cells import NumberedRow
from tftrain.data.labels.folders import suffix_of
from tftrain.data.labels.split_names import is_split_name

PRESENT = 1
ABSENT = 0
IGNORED = -1

_FLAGS = {"1": PRESENT, "true": PRESENT, "0": ABSENT, "false": ABSENT, "-1": IGNORED}
_ZERO_DECIMALS = re.compile(r"[.,]0+$")  # A spreadsheet may save 1 as 1.0 or 1,00.
_NUMBER = re.compile(r"[-+]?(\d+|\d*[.,]\d+)([eE][-+]?\d+)?")
_FRACTION_OR_TIME = re.compile(r"-?\d*[.,]0*[1-9]\d*|\d{4}-\d\d-\d\d.*|\d+:\d\d.*")
# In fewer rows than this, it is no surprise if each has a class of its own.
_MIN_ROWS_TO_REPEAT = 20
_MAX_DISTINCT_SHARE = 0.9


def cell_at(cells: Sequence[str], column: int) -> str:
    """Returns a row's cell. A row lacks the empty cells at its end."""
    return cells[column] if column < len(cells) else ""


def values_in(rows: Sequence[NumberedRow], column: int) -> list[str]:
    """Returns the cells of a column that are not empty."""
    return [cells[column] for _, cells in rows if column < len(cells) and cells[column]]


def flag(cell: str) -> int | None:
    """Returns `PRESENT`, `ABSENT` or `IGNORED` for a cell in a class's column, or else None."""
    return _FLAGS.get(_ZERO_DECIMALS.sub("", cell.lower()))


def could_be_flags(values: Sequence[str]) -> bool:
    """Whether a class's column could hold these values, and not just say 1 in every row."""
    flags = {flag(value) for value in set(values)}
    return None not in flags and ABSENT in flags


def are_mostly_flags(values: Sequence[str]) -> bool:
    """Whether a class's column could hold at least half of the values."""
    return sum(flag(value) is not None for value in values) >= len(values) / 2


def are_numbers(values: Sequence[str]) -> bool:
    """Whether every value is a number."""
    return all(_NUMBER.fullmatch(value) for value in values)


def are_measurements(values: Sequence[str]) -> bool:
    """Whether most values are fractions, dates or times."""
    return sum(bool(_FRACTION_OR_TIME.fullmatch(value)) for value in values) > len(values) / 2


def are_file_names(values: Sequence[str], suffixes: Collection[str]) -> bool:
    """Whether most values end in one of the suffixes."""
    return sum(suffix_of(value) in suffixes for value in values) > len(values) / 2


def are_splits(values: Sequence[str]) -> bool:
    """Whether the values name several splits, and nothing else."""
    words = {value.casefold() for value in set(values)}
    return len(words) > 1 and all(map(is_split_name, words))


def are_distinct(values: Sequence[str]) -> bool:
    """Whether no value comes twice."""
    return len(set(values)) == len(values)


def hardly_repeat(values: Sequence[str]) -> bool:
    """Whether so many values differ that they can hardly be classes."""
    has_enough_rows = len(values) >= _MIN_ROWS_TO_REPEAT
    return has_enough_rows and len(set(values)) > _MAX_DISTINCT_SHARE * len(values)


def group_alike(rows: Sequence[NumberedRow], first: int, second: int) -> bool:
    """Whether two columns sort the rows into the same classes, as a name and its number do."""
    pairs = {(cell_at(cells, first), cell_at(cells, second)) for _, cells in rows}
    return len(pairs) == len({one for one, _ in pairs}) == len({other for _, other in pairs})
