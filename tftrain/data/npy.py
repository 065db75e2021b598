"""Reads .npy files of numbers from any thread.

`np.load` parses a header with Python's `ast` module, which is not thread-safe on Python 3.11:
when two threads parse at once, either may die of a SystemError. The other one may be tracing a
step, so a lock of ours would not help.
"""

import math
import os
import re
from pathlib import Path
from typing import BinaryIO, Literal, cast

import numpy as np

_MAX_HEADER_BYTES = 10_000  # As np.load has it.
_DTYPE = re.compile(rb"""["']descr["']\s*:\s*["']([<>|=]?[biufc]\d{1,2})["']""")
_FIELD = re.compile(r"\('(\w*)', '([<>|=]?[biufV]\d{1,2})'\)")  # Padding has no name.
_RECORDS = re.compile(rf"'descr': \[({_FIELD.pattern}(, )?)+\]".encode())
_FORTRAN_ORDER = re.compile(rb"""["']fortran_order["']\s*:\s*(True|False)""")
_SHAPE = re.compile(rb"""["']shape["']\s*:\s*\(([\d\s,L]*)\)""")  # Python 2 wrote (3L, 4L).


def read_npy(path: Path, *, may_have_fields: bool = False) -> np.ndarray:
    """Returns the file's array. Raises a ValueError if it is damaged or is not of numbers.

    With `may_have_fields`, it may also be of records whose named fields are each a number.
    """
    with open(path, "rb") as file:  # noqa: PTH123, which for a file in a store opens a local copy.
        dtype, shape, order = _read_header(file, may_have_fields=may_have_fields)
        return np.fromfile(file, dtype, math.prod(shape)).reshape(shape, order=order)


def map_npy(path: Path) -> np.memmap:
    """As `read_npy`, but maps the array into memory, read-only."""
    with path.open("rb") as file:
        dtype, shape, order = _read_header(file)
        values = np.memmap(file, dtype, "r", file.tell(), math.prod(shape))
        return cast(np.memmap, values.reshape(shape, order=order))


def _read_header(
    file: BinaryIO, *, may_have_fields: bool = False
) -> tuple[np.dtype, tuple[int, ...], Literal["C", "F"]]:
    major_version, _ = np.lib.format.read_magic(file)
    length = int.from_bytes(file.read(2 if major_version == 1 else 4), "little")
    header = file.read(min(length, _MAX_HEADER_BYTES))
    descr = _DTYPE.search(header)
    records = _RECORDS.search(header) if may_have_fields else None
    fortran_order = _FORTRAN_ORDER.search(header)
    sizes = _SHAPE.search(header)
    if len(header) < length or not ((descr or records) and fortran_order and sizes):
        raise ValueError("its header is not that of an array of numbers")
    try:
        fields = _FIELD.findall(records[0].decode()) if records else []
        dtype = np.dtype(descr[1].decode() if descr else fields)
    except TypeError as error:
        raise ValueError(error) from None
    shape = tuple(map(int, re.findall(rb"\d+", sizes[1])))
    if math.prod(shape) * dtype.itemsize > os.fstat(file.fileno()).st_size - file.tell():
        raise ValueError(f"it is too short for its shape, {shape}")
    return dtype, shape, "F" if fortran_order[1] == b"True" else "C"
