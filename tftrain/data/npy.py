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
_FORTRAN_ORDER = re.compile(rb"""["']fortran_order["']\s*:\s*(True|False)""")
_SHAPE = re.compile(rb"""["']shape["']\s*:\s*\(([\d\s,L]*)\)""")  # Python 2 wrote (3L, 4L).


def read_npy(path: Path) -> np.ndarray:
    """Returns the file's array. Raises a ValueError if it is damaged or is not of numbers."""
    with open(path, "rb") as file:  # noqa: PTH123, which for a file in a store opens a local copy.
        dtype, shape, order = _read_header(file)
        return np.fromfile(file, dtype, math.prod(shape)).reshape(shape, order=order)


def map_npy(path: Path) -> np.memmap:
    """As `read_npy`, but maps the array into memory, read-only."""
    with path.open("rb") as file:
        dtype, shape, order = _read_header(file)
        values = np.memmap(file, dtype, "r", file.tell(), math.prod(shape))
        return cast(np.memmap, values.reshape(shape, order=order))


def _read_header(file: BinaryIO) -> tuple[np.dtype, tuple[int, ...], Literal["C", "F"]]:
    major_version, _ = np.lib.format.read_magic(file)
    length = int.from_bytes(file.read(2 if major_version == 1 else 4), "little")
    header = file.read(min(length, _MAX_HEADER_BYTES))
    descr = _DTYPE.search(header)
    fortran_order = _FORTRAN_ORDER.search(header)
    sizes = _SHAPE.search(header)
    if len(header) < length or not (descr and fortran_order and sizes):
        raise ValueError("its header is not that of an array of numbers")
    try:
        dtype = np.dtype(descr[1].decode())
    except TypeError as error:
        raise ValueError(error) from None
    shape = tuple(map(int, re.findall(rb"\d+", sizes[1])))
    if math.prod(shape) * dtype.itemsize > os.fstat(file.fileno()).st_size - file.tell():
        raise ValueError(f"it is too short for its shape, {shape}")
    return dtype, shape, "F" if fortran_order[1] == b"True" else "C"
