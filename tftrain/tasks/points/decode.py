"""Reads a point cloud, or samples one from a mesh."""

import codecs
import io
from pathlib import Path

import numpy as np
import trimesh

from tftrain.data.npy import read_npy
from tftrain.data.point_files import XYZ, read_columns, without_empty_elements
from tftrain.data.timing import reads_files
from tftrain.errors import UnreadableError
from tftrain.tasks.points.text_clouds import MAX_COLUMNS, read_text_cloud

CLOUD_SUFFIXES = frozenset(("npy", "obj", "off", "pcd", "ply", "txt"))
_MAX_BYTES = 2**29


@reads_files
def read_cloud(path: Path, mesh_points: int) -> np.ndarray:
    """Returns a file's points as `centred_xyz` does. A mesh is sampled to `mesh_points` of them.

    Raises:
        UnreadableError: The file is missing, too large or damaged.
    """
    suffix = path.suffix.lower().removeprefix(".")
    try:
        size = path.stat().st_size
    except FileNotFoundError:
        raise UnreadableError(f"{path}: the file is missing") from None
    if size > _MAX_BYTES:
        raise UnreadableError(f"{path}: it is larger than 512 MiB, the limit for a cloud")
    if suffix == "txt":
        return centred_xyz(read_text_cloud(path), str(path))
    if suffix == "pcd":
        columns = read_columns(path)
        return centred_xyz(np.column_stack([columns[axis] for axis in XYZ]), str(path))
    try:
        if suffix == "npy":
            points = read_npy(path).astype(np.float64, casting="same_kind")
        else:
            points = _read_mesh(path, suffix, mesh_points)
    except Exception as error:  # trimesh raises all kinds, down to NameError for a bad header.
        raise UnreadableError(
            f"{path}: cut off, damaged or not a .{suffix} file ({error})"
        ) from None
    return centred_xyz(points, str(path))


def centred_xyz(points: np.ndarray, name: str) -> np.ndarray:
    """Returns float32 [n, 3] about the points' mean. Further columns, such as normals, are dropped.

    Points that are NaN or infinite, as a depth camera marks its misses, stay so. They can then
    be counted in a cached copy too.

    Raises:
        UnreadableError: There is no row of finite x, y and z. It names the cloud by `name`.
    """
    if points.ndim != 2 or points.shape[1] < 3 or not len(points):
        raise UnreadableError(f"{name}: its shape is {points.shape}, not rows of x, y and z")
    if len(points) <= MAX_COLUMNS < points.shape[1]:
        raise UnreadableError(
            f"{name}: its shape is {points.shape}, so it seems to have a column for each point. "
            "Transpose it"
        )
    xyz = points[:, :3]
    is_finite = np.isfinite(xyz).all(1)
    if not is_finite.any():
        raise UnreadableError(f"{name}: all of its {len(xyz):,} points are NaN or infinite")
    finite = xyz if is_finite.all() else xyz[is_finite]
    with np.errstate(over="ignore", invalid="ignore"):
        # Survey coordinates are so large that float32 would round their detail away.
        centred = (xyz - finite.mean(0, dtype=np.float64)).astype(np.float32)
    if np.isfinite(centred).all(1).sum() < len(finite):
        raise UnreadableError(f"{name}: its coordinates are too large for float32")
    return centred


def _read_mesh(path: Path, suffix: str, count: int) -> np.ndarray:
    """Samples `count` points from the file's faces. A file without faces gives its vertices."""
    # From bytes, so that a file cannot have its materials or textures opened.
    data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if suffix == "ply":
        data = without_empty_elements(data)
    scene = trimesh.load_scene(io.BytesIO(data), suffix, process=False, skip_materials=True)
    triangles = []
    for shape in scene.geometry.values():
        if isinstance(shape, trimesh.Trimesh) and len(shape.faces):
            triangles.append(shape.triangles)
    if triangles:
        return _sample_surface(np.concatenate(triangles), count)
    vertices = [shape.vertices for shape in scene.geometry.values()]
    return np.concatenate([np.zeros((0, 3)), *vertices])


def _sample_surface(triangles: np.ndarray, count: int) -> np.ndarray:
    """Draws evenly by area from [faces, 3 corners, 3], and the same points every time."""
    first, second, third = triangles.transpose(1, 0, 2)
    areas = np.linalg.norm(np.cross(second - first, third - first), axis=1)
    probabilities = areas / areas.sum() if areas.any() else None
    rng = np.random.default_rng(0)
    faces = rng.choice(len(areas), count, p=probabilities)
    corner_weights = rng.dirichlet((1, 1, 1), count)  # Uniform over a triangle.
    return np.einsum("nc,ncx->nx", corner_weights, triangles[faces])
