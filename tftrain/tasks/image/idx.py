"""IDX files, in which MNIST and its relatives come."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from tftrain.errors import InputError

_MAX_BYTES = 2**32


def read_idx(path: Path, rank: int) -> np.ndarray:
    """Reads an array of unsigned bytes, gzipped or not."""
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            if file.read(4) != bytes([0, 0, 8, rank]):
                raise InputError(f"{path} is not an IDX file of bytes with {rank} axes.")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            if math.prod(shape) > _MAX_BYTES:
                raise InputError(f"{path} holds more than 4 GiB, the limit for an IDX file.")
            return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise InputError(f"{path} is cut off or damaged ({error}). Download it again.") from None
