"""Divides the rows of a label file by its split column."""

import collections
import dataclasses

from tftrain.data.labels.column_values import cell_at
from tftrain.data.labels.split_names import SPLIT_NAMES, is_split_name, words_in
from tftrain.data.labels.tables import Table
from tftrain.errors import abbreviate


def split_counts(table: Table) -> collections.Counter[str]:
    """Counts the rows of each value in the split column, if the table has one."""
    return collections.Counter(_row_splits(table))


def divides_rows(table: Table) -> bool:
    """Whether the split column has several values, of which one at least is a split's name."""
    counts = split_counts(table)
    return len(counts) > 1 and any(is_split_name(value) for value in counts)


def value_for(table: Table, split: str) -> str | None:
    """Returns the column's value for a split, if it has one. test.csv prefers its test rows."""
    counts = split_counts(table)
    own_words = words_in(table.path.stem)
    present = [name for name in SPLIT_NAMES[split] if name in counts]
    return min(present, key=lambda name: name not in own_words, default=None)


def rows_with(table: Table, value: str) -> Table:
    """Returns the table of the rows that have this value."""
    pairs = zip(table.rows, _row_splits(table), strict=True)
    return dataclasses.replace(table, rows=[row for row, row_value in pairs if row_value == value])


def describe_counts(counts: dict[str, int]) -> str:
    """Returns such as "70 'train', 30 'val'"."""
    return abbreviate(f"{count:,} {value!r}" for value, count in counts.items())


def _row_splits(table: Table) -> list[str]:
    if "split" not in table.columns:
        return []
    column = table.columns["split"]
    return [cell_at(cells, column).casefold() for _, cells in table.rows]
