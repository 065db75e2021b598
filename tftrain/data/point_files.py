"""Reads the points of .npy, .pcd and .ply files, with the names of their columns."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tftrain.data.npy import read_npy
from tftrain.errors import UnreadableError

Columns = dict[str, np.ndarray]  # One value a point, by the column's name in lower case.

XYZ = ("x", "y", "z")
MAX_COLUMNS = 16  # Of a file whose columns have no names.

_MAX_HEADER_BYTES = 2**12
_TEXT_PCD = re.compile(rb"^DATA\s+ascii", re.MULTILINE)
_EMPTY_ELEMENT = re.compile(rb"element \w+ 0\s+(?=element|\Z)")


def read_columns(path: Path) -> Columns:
    """Returns the columns of a file, by its suffix. They include x, y and z.

    Raises:
        UnreadableError: The file is damaged, or has no coordinates.
    """
    suffix = path.suffix.lower()
    try:
        if suffix == ".npy":
            array = read_npy(path, may_have_fields=True)
            if not array.dtype.names:
                return numbered_columns(array.astype(np.float64, casting="same_kind"), path)
            fields = _fields_of(array)
        else:
            fields = _pcd_fields(path) if suffix == ".pcd" else _ply_fields(path)
    except (UnreadableError, OSError):
        raise
    except Exception as error:  # The libraries raise all kinds for a bad header.
        reason = str(error).partition("\n")[0]
        raise UnreadableError(
            f"{path}: cut off, damaged or not a {suffix} file ({reason})"
        ) from None
    columns = {name.lower(): np.ravel(values) for name, values in fields.items()}
    if any(columns[axis].dtype == object for axis in columns.keys() & XYZ):
        raise UnreadableError(f"{path}: cut off or damaged, as a point lacks a coordinate")
    columns = {name: values for name, values in columns.items() if values.dtype != object}
    if not columns.keys() >= set(XYZ):
        raise UnreadableError(f"{path}: it needs x, y and z, and has {', '.join(columns)}")
    return columns


def numbered_columns(points: np.ndarray, path: Path) -> Columns:
    """Names the columns of [n, 3 or more]: x, y and z, and the rest by their numbers from 1."""
    if points.shape == (0,):
        points = points.reshape(0, len(XYZ))
    if points.ndim == 3 and 3 <= points.shape[2] <= MAX_COLUMNS:  # By beam and azimuth.
        points = points.reshape(-1, points.shape[2])
    if points.ndim != 2 or not 3 <= points.shape[1] <= MAX_COLUMNS:
        raise UnreadableError(
            f"{path}: its shape is {points.shape}, not rows of x, y, z and at most "
            f"{MAX_COLUMNS - 3} more values. If it has a column for each point, transpose it"
        )
    names = [*XYZ, *map(str, range(4, points.shape[1] + 1))]
    return dict(zip(names, points.T, strict=True))


def without_empty_elements(ply: bytes) -> bytes:
    """Drops from a .ply file's header the elements with no property, which PCL writes."""
    header, end, body = ply.partition(b"end_header")
    return _EMPTY_ELEMENT.sub(b"", header) + end + body


def _pcd_fields(path: Path) -> Mapping[str, np.ndarray]:
    import pypcd4  # It takes a third of a second, which few runs need to spend.

    data = path.read_bytes()
    if _TEXT_PCD.search(data, 0, _MAX_HEADER_BYTES):  # The library takes only single spaces.
        data = b"\n".join(b" ".join(line.split()) for line in data.splitlines())
    cloud = pypcd4.PointCloud.from_fileobj(io.BufferedReader(io.BytesIO(data)))
    records = np.atleast_1d(cloud.pc_data)
    _require_count(len(records), cloud.metadata.points)
    return _fields_of(records)


def _fields_of(records: np.ndarray) -> Mapping[str, np.ndarray]:
    """Leaves out padding, and unpacks a colour from the bytes of its one number."""
    fields: dict[str, np.ndarray] = {}
    for name in records.dtype.names or ():
        values = np.ravel(records[name])
        if name in ("rgb", "rgba") and values.itemsize == 4:
            blue, green, red, _ = values.view(np.uint8).reshape(-1, 4).T
            fields |= {"red": red, "green": green, "blue": blue}
        elif values.dtype.kind != "V" and not name.startswith("#"):  # As pypcd4 names padding.
            fields[name] = values
    return fields


def _ply_fields(path: Path) -> Mapping[str, np.ndarray]:
    from trimesh.exchange.ply import load_ply

    data = without_empty_elements(path.read_bytes())
    loaded = load_ply(io.BytesIO(data), fix_texture=False, skip_materials=True)
    vertices = loaded["metadata"]["_ply_raw"]["vertex"]
    if not vertices["length"]:
        return {name: np.zeros(0) for name in vertices["properties"]}
    _require_count(len(vertices["data"]["x"]), vertices["length"])
    return {name: vertices["data"][name] for name in vertices["properties"]}


def _require_count(found: int, stated: int) -> None:
    if found != stated:
        raise ValueError(f"it has {found:,} of the {stated:,} points that its header states")
