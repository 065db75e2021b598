"""Reads a point cloud, or samples one from a mesh."""

import codecs
import io
import re
from pathlib import Path

import numpy as np
import trimesh

from tftrain.data.labels.text import numbers_in, read_lines
from tftrain.data.timing import reads_files
from tftrain.errors import InputError, UnreadableError

CLOUD_SUFFIXES = frozenset(("npy", "obj", "off", "ply", "txt"))
_MAX_BYTES = 2**29


@reads_files
def read_cloud(path: Path, mesh_points: int) -> np.ndarray:
    """Returns a file's points as `centred_xyz` does. A mesh is sampled to `mesh_points` of them.

    Raises:
        UnreadableError: The file is missing, too large or damaged.
    """
    suffix = path.suffix.lower().removeprefix(".")
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise UnreadableError(f"{path}: it is larger than 512 MiB, the limit for a cloud")
        if suffix == "npy":
            points = np.load(path).astype(np.float64, casting="same_kind")
        elif suffix == "txt":
            points = _read_text(path)
        else:
            points = _read_mesh(path, suffix, mesh_points)
    except FileNotFoundError:
        raise UnreadableError(f"{path}: the file is missing") from None
    except InputError as error:
        raise UnreadableError(str(error)) from None
    except Exception as error:  # trimesh raises all kinds, down to NameError for a bad header.
        raise UnreadableError(
            f"{path}: cut off, damaged or not a .{suffix} file ({error})"
        ) from None
    return centred_xyz(points, str(path))


def centred_xyz(points: np.ndarray, name: str) -> np.ndarray:
    """Returns float32 [n, 3] about the points' mean. Further columns, such as normals, are dropped.

    Raises:
        UnreadableError: The points are not rows of finite x, y and z. It names the cloud by `name`.
    """
    if points.ndim != 2 or points.shape[1] < 3 or not len(points):
        raise UnreadableError(f"{name}: its shape is {points.shape}, not rows of x, y and z")
    xyz = points[:, :3]
    is_finite = np.isfinite(xyz).all(1)
    if not is_finite.all():
        raise UnreadableError(f"{name}: point {is_finite.argmin()} is NaN or infinite")
    # Survey coordinates are so large that float32 would round their detail away.
    return (xyz - xyz.mean(0, dtype=np.float64)).astype(np.float32)


def _read_mesh(path: Path, suffix: str, count: int) -> np.ndarray:
    """Samples `count` points from the file's faces. A file without faces gives its vertices."""
    # From bytes, so that a file cannot have its materials or textures opened.
    data = io.BytesIO(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    scene = trimesh.load_scene(data, suffix, process=False, skip_materials=True)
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


def _read_text(path: Path) -> np.ndarray:
    """Reads the first three numbers of each line, and skips a header and comments.

    `np.loadtxt` would refuse quoted numbers, decimal commas and mixed separators, and its errors
    do not give the line of the file.
    """
    rows = []
    for position, (number, line) in enumerate(read_lines(path)):
        cells = _split_cells(line)
        xyz = numbers_in(cells[:3])
        if len(xyz) == 3:
            rows.append(xyz)
            continue
        is_header = position == 0 and _is_header(cells)
        is_comment = line.startswith(("#", "//"))
        if not is_header and not is_comment:
            raise UnreadableError(
                f"{path}, line {number}: expected x, y and z as numbers, found {line[:200]!r}"
            )
    return np.reshape(rows, (-1, 3))


def _split_cells(line: str) -> list[str]:
    # Beside semicolons or tabs, a comma is a decimal mark.
    has_decimal_commas = ";" in line or "\t" in line
    separator = r"[\s;]+" if has_decimal_commas else r"[\s,]+"
    return re.split(separator, line.strip())


def _is_header(cells: list[str]) -> bool:
    """Returns whether a first line counts the points or names the columns."""
    has_number = any(numbers_in([cell]) for cell in cells)
    return len(cells) == 1 or not has_number
