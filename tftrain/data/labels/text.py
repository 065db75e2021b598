"""Reads text files as editors and spreadsheets save them."""

import json
import math
import re
from collections.abc import Iterable
from pathlib import Path

from tftrain.errors import InputError

_MAX_BYTES = 2**30
_MAX_LINES = 50_000_000
_MAX_LINE_CHARACTERS = 2**24
_MAX_QUOTED_CHARACTERS = 200
_LINE_END = re.compile(r"\r{0,8}\n|\r")  # Each conversion to Windows' form adds a \r.
# A spreadsheet saves an empty row as delimiters and quotes, and DOS ends a file with Ctrl-Z.
_CONTENT = re.compile(r'[^\s,;|"\x1a]')
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?P<mark>[.,])\d{3}")
_DECIMAL = re.compile(r"[-+]?\d*(?P<mark>[.,])\d+")


def read_all_lines(path: Path) -> list[str]:
    """Returns every line without its ending, the blank ones too."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is larger than 1 GiB, the limit for a list or label file.")
        data = path.read_bytes()
        if max(data.count(b"\n"), data.count(b"\r")) > _MAX_LINES:
            raise InputError(f"{path} has more than {_MAX_LINES:,} lines, the limit. Split it.")
        text = data.decode(json.detect_encoding(data))  # UTF-8 or UTF-16, with or without a BOM.
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        bad_number = error.object[: error.start].count(b"\n") + 1
        raise InputError(
            f"{path}, line {bad_number}: this is not UTF-8 text. Save the file as UTF-8 "
            '(in a spreadsheet, "CSV UTF-8").'
        ) from None
    # Files that were joined end to end have a BOM in the middle.
    lines = _LINE_END.split(text.replace("\ufeff", ""))
    longest = max(lines, key=len)
    if len(longest) > _MAX_LINE_CHARACTERS:
        expected = f"at most {_MAX_LINE_CHARACTERS:,} characters"
        raise bad_line(path, lines.index(longest) + 1, expected, longest)
    return lines


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Returns the lines that hold something, with their numbers from 1."""
    lines = enumerate(read_all_lines(path), start=1)
    return [(number, line) for number, line in lines if has_content(line)]


def has_content(line: str) -> bool:
    """Whether a line has more than white space, delimiters and quotes."""
    return bool(_CONTENT.search(line))


def numbers_in(cells: Iterable[str]) -> list[float]:
    """Returns the cells as finite numbers, or nothing if any is not one. 1,5 reads as 1.5.

    So 1,000 reads as 1. Where a value may be that large, ask `thousands_mark` first.
    """
    try:
        values = [float(cell.strip('"').replace(",", ".")) for cell in cells]
    except ValueError:
        return []
    return values if all(map(math.isfinite, values)) else []


def thousands_mark(cell: str) -> str:
    """Returns the mark of a number such as 1,000 or 1.024, which has two readings, or else ""."""
    match = _THOUSANDS.fullmatch(cell)
    return match["mark"] if match else ""


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Returns the marks that some number, such as 10,5 or 0.000, shows to be decimal ones."""
    matches = (_DECIMAL.fullmatch(cell) for cell in cells if not thousands_mark(cell))
    return {match["mark"] for match in matches if match}


def bad_line(path: Path, number: int, expected: str, found: str) -> InputError:
    """Returns the error for a line that does not have the expected form."""
    quoted = found.strip()[:_MAX_QUOTED_CHARACTERS]
    return InputError(f"{path}, line {number}: expected {expected}, found {quoted!r}.")
