"""Reads text files as editors and spreadsheets save them."""

import json
import math
import re
from collections.abc import Iterable
from pathlib import Path

from tftrain.errors import InputError

_MAX_BYTES = 2**30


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
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8 "
            '(in a spreadsheet, "CSV UTF-8").'
        ) from None
    lines = enumerate(re.split(r"\r*\n|\r", text), 1)
    return [(number, line) for number, line in lines if re.search(r'[^\s,;|"\x1a]', line)]


def numbers_in(cells: Iterable[str]) -> list[float]:
    """Returns the cells as finite numbers, or nothing if any is not one."""
    try:
        values = [float(cell.strip('"').replace(",", ".")) for cell in cells]
    except ValueError:
        return []
    return values if all(map(math.isfinite, values)) else []


def bad_line(path: Path, number: int, expected: str, found: str) -> InputError:
    return InputError(f"{path}, line {number}: expected {expected}, found {found.strip()[:200]!r}.")
