"""Reads a table of actions as cells of text, whether it is CSV, Parquet or a pickled DataFrame."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tftrain.data.labels.cells import NumberedRow
from tftrain.data.labels.column_values import cell_at
from tftrain.data.labels.rows import read_rows
from tftrain.errors import InputError

TABLE_SUFFIXES = ("csv", "tsv", "parquet", "pkl", "pickle")  # In order of preference.
_DATAFRAME_SUFFIXES = (".parquet", ".pkl", ".pickle")


class RawTable(NamedTuple):
    """A table of any format, as text."""

    path: Path
    header: list[str]
    rows: list[NumberedRow]
    title_lines: list[int]
    counted: str  # What the rows' numbers count: "line" or "row".

    def location(self, number: int) -> str:
        """Names a row in messages."""
        return f"{self.path}, {self.counted} {number}"

    def cells_in(self, column: int) -> list[str]:
        """Returns a column's cell in each row, even where it is empty."""
        return [cell_at(cells, column) for _, cells in self.rows]


def read_raw_table(path: Path, names: Sequence[str], *, trust_pickle: bool) -> RawTable:
    """Reads a file by its suffix. A text file's header is also known by the column `names`."""
    if path.suffix.lower() in _DATAFRAME_SUFFIXES:
        return _read_dataframe(path, trust_pickle=trust_pickle)
    header, rows, title_lines = read_rows(path, names=names)
    return RawTable(path, header, rows, title_lines, counted="line")


def _read_dataframe(path: Path, *, trust_pickle: bool) -> RawTable:
    import pandas as pd  # Slow to import, and seldom needed.

    is_parquet = path.suffix.lower() == ".parquet"
    if not is_parquet and not trust_pickle:
        raise InputError(
            f"{path} is a pickle, and loading one can run any code. If you trust where it came "
            "from, set data.trust_pickle=true; otherwise ask for CSV or Parquet."
        )
    try:
        dataframe = pd.read_parquet(path) if is_parquet else pd.read_pickle(path)
        has_named_index = any(dataframe.index.names)  # Such an index counts as columns.
        dataframe = dataframe.reset_index(drop=not has_named_index)
    except ImportError as error:
        hint = 'pip install ".[parquet]"' if is_parquet else "Install that, or save it as CSV"
        raise InputError(f"{path} needs a package: {str(error).splitlines()[0]} {hint}.") from None
    except Exception as error:  # Each library, and each pickle, has errors of its own.
        raise InputError(f"{path} is damaged, or holds no DataFrame: {error}") from None

    def as_cell(value: object) -> str:
        if isinstance(value, list | tuple | np.ndarray):
            return " ".join(as_cell(item) for item in value)
        return "" if pd.isna(value) else str(value).strip()

    rows = []
    for number, values in enumerate(dataframe.itertuples(index=False), start=1):
        rows.append((number, [as_cell(value) for value in values]))
    header = [str(name) for name in dataframe.columns]
    return RawTable(path, header, rows, title_lines=[], counted="row")
