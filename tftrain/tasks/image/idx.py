"""Reads IDX files, in which MNIST and its relatives come."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from tftrain.errors import InputError

_MAX_BYTES = 2**32
_PIECE_BYTES = 2**24
_GZIP_MAGIC = b"\x1f\x8b"
_UNSIGNED_BYTE = 0x08  # The format's code for that type.


def read_idx(path: Path, rank: int) -> np.ndarray:
    """Reads an array of unsigned bytes with `rank` axes, from a file that may be gzipped.

    The file has two zero bytes, the type, the rank, each axis's length as a big-endian uint32, and
    then the values.
    """
    try:
        with path.open("rb") as raw:
            is_gzipped = raw.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC)
            file = gzip.GzipFile(fileobj=raw) if is_gzipped else raw
            if file.read(4) != bytes([0, 0, _UNSIGNED_BYTE, rank]):
                raise InputError(f"{path} is not an IDX file of bytes with {rank} axes.")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            size = math.prod(shape)
            if size > _MAX_BYTES:
                raise InputError(f"{path} holds more than 4 GiB, the limit for an IDX file.")
            # In pieces, so that a false header cannot claim memory that the file does not fill.
            values = bytearray()
            while piece := file.read(min(size - len(values), _PIECE_BYTES)):
                values += piece
            return np.frombuffer(values, np.uint8).reshape(shape)
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise InputError(f"{path} is cut off or damaged ({error}). Download it again.") from None
