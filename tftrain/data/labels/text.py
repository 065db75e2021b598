"""Reads text files as editors and spreadsheets save them."""

import json
import math
import re
from collections.abc import Iterable
from pathlib import Path

from tftrain.errors import InputError

_MAX_BYTES = 2**30
_MAX_QUOTED_CHARACTERS = 200
_LINE_END = re.compile(r"\r*\n|\r")
# A spreadsheet saves an empty row as delimiters and quotes, and DOS ends a file with Ctrl-Z.
_CONTENT = re.compile(r'[^\s,;|"\x1a]')


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Returns the lines that hold something, with their numbers from 1."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is larger than 1 GiB, the limit for a list or label file.")
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))  # UTF-8 or UTF-16, with or without a BOM.
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        bad_number = error.object[: error.start].count(b"\n") + 1
        raise InputError(
            f"{path}, line {bad_number}: this is not UTF-8 text. Save the file as UTF-8 "
            '(in a spreadsheet, "CSV UTF-8").'
        ) from None
    lines = enumerate(_LINE_END.split(text), start=1)
    return [(number, line) for number, line in lines if _CONTENT.search(line)]


def numbers_in(cells: Iterable[str]) -> list[float]:
    """Returns the cells as finite numbers, or nothing if any is not one. 1,5 reads as 1.5."""
    try:
        values = [float(cell.strip('"').replace(",", ".")) for cell in cells]
    except ValueError:
        return []
    return values if all(map(math.isfinite, values)) else []


def bad_line(path: Path, number: int, expected: str, found: str) -> InputError:
    """Returns the error for a line that does not have the expected form."""
    quoted = found.strip()[:_MAX_QUOTED_CHARACTERS]
    return InputError(f"{path}, line {number}: expected {expected}, found {quoted!r}.")
