"""NumPy's .npy files, which are both read and mapped."""

import io

import numpy as np

from tftrain import InputError
from tftrain.data.npy import map_npy, read_npy


def samples():
    arrays = {
        (1, 0): np.arange(6, dtype="<f4").reshape(2, 3),
        (2, 0): np.ones((2, 1, 2), ">i2", order="F"),
        (3, 0): np.zeros((0, 3), bool),
    }
    files = []
    for version, array in arrays.items():
        file = io.BytesIO()
        np.lib.format.write_array(file, array, version)
        files.append(file.getvalue())
    return files


def parse(data, folder):
    path = folder / "array.npy"
    path.write_bytes(data)
    found = [_content(read, path) for read in (read_npy, map_npy)]
    assert found[0] == found[1]
    if not found[0]:
        raise InputError(f"{path} is damaged.")


def _content(read, path):
    """Returns None for the ValueError that the readers' callers put into their own words."""
    try:
        array = read(path)
    except ValueError:
        return None
    return array.dtype, array.shape, array.tobytes()
