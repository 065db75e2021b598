"""Reads the points of .npy, .pcd and .ply files, with the names of their columns."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tftrain.data.npy import read_npy
from tftrain.errors import UnreadableError

Columns = dict[str, np.ndarray]  # One value a point, by the column's name in lower case.

XYZ = ("x", "y", "z")
MAX_COLUMNS = 16  # Of a file whose columns have no names.


def read_columns(path: Path) -> Columns:
    """Returns the columns of a file, by its suffix. They include x, y and z.

    Raises:
        UnreadableError: The file is damaged, or has no coordinates.
    """
    suffix = path.suffix.lower()
    try:
        if suffix == ".npy":
            return numbered_columns(read_npy(path).astype(np.float64, casting="same_kind"), path)
        fields = _pcd_fields(path) if suffix == ".pcd" else _ply_fields(path)
    except (UnreadableError, OSError):
        raise
    except Exception as error:  # The libraries raise all kinds for a bad header.
        reason = str(error).partition("\n")[0]
        raise UnreadableError(
            f"{path}: cut off, damaged or not a {suffix} file ({reason})"
        ) from None
    columns = {name.lower(): np.ravel(values) for name, values in fields.items()}
    if not columns.keys() >= set(XYZ):
        raise UnreadableError(f"{path}: it needs x, y and z, and has {', '.join(columns)}")
    return columns


def numbered_columns(points: np.ndarray, path: Path) -> Columns:
    """Names the columns of [n, 3 or more]: x, y and z, and the rest by their numbers from 1."""
    if points.ndim == 3 and 3 <= points.shape[2] <= MAX_COLUMNS:  # By beam and azimuth.
        points = points.reshape(-1, points.shape[2])
    if points.ndim != 2 or not 3 <= points.shape[1] <= MAX_COLUMNS:
        raise UnreadableError(
            f"{path}: its shape is {points.shape}, not rows of x, y, z and at most "
            f"{MAX_COLUMNS - 3} more values. If it has a column for each point, transpose it"
        )
    names = [*XYZ, *map(str, range(4, points.shape[1] + 1))]
    return dict(zip(names, points.T, strict=True))


def _pcd_fields(path: Path) -> Mapping[str, np.ndarray]:
    import pypcd4  # It takes a third of a second, which few runs need to spend.

    cloud = pypcd4.PointCloud.from_fileobj(io.BufferedReader(io.BytesIO(path.read_bytes())))
    records = np.atleast_1d(cloud.pc_data)
    _require_count(len(records), cloud.metadata.points)
    # The library gives the fields of padding names that start with #.
    names = records.dtype.names or ()
    return {name: records[name] for name in names if not name.startswith("#")}


def _ply_fields(path: Path) -> Mapping[str, np.ndarray]:
    from trimesh.exchange.ply import load_ply

    loaded = load_ply(io.BytesIO(path.read_bytes()), fix_texture=False, skip_materials=True)
    vertices = loaded["metadata"]["_ply_raw"]["vertex"]
    if not vertices["length"]:
        return {name: np.zeros(0) for name in vertices["properties"]}
    _require_count(len(vertices["data"]["x"]), vertices["length"])
    return {name: vertices["data"][name] for name in vertices["properties"]}


def _require_count(found: int, stated: int) -> None:
    if found != stated:
        raise ValueError(f"it has {found:,} of the {stated:,} points that its header states")
