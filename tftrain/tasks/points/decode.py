"""Reads a point cloud, or samples one from a mesh."""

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
    """Returns float32 [n, 3]. Further columns, such as normals, are dropped."""
    suffix = path.suffix.lower()[1:]
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise UnreadableError(f"{path}: it is larger than 512 MiB, the limit for a cloud")
        if suffix == "npy":
            points = np.load(path).astype(np.float64, casting="same_kind")
        else:
            points = _read_text(path) if suffix == "txt" else _read_mesh(path, suffix, mesh_points)
    except FileNotFoundError:
        raise UnreadableError(f"{path}: the file is missing") from None
    except InputError as error:
        raise UnreadableError(str(error)) from None
    except Exception as error:  # trimesh raises all kinds, down to NameError for a bad header.
        raise UnreadableError(
            f"{path}: cut off, damaged or not a .{suffix} file ({error})"
        ) from None
    return checked(points, str(path))


def checked(points: np.ndarray, name: str) -> np.ndarray:
    if points.ndim != 2 or points.shape[1] < 3 or not len(points):
        raise UnreadableError(f"{name}: its shape is {points.shape}, not rows of x, y and z")
    if not (is_finite := np.isfinite(points[:, :3]).all(1)).all():
        raise UnreadableError(f"{name}: point {is_finite.argmin()} is NaN or infinite")
    # Survey coordinates are so large that float32 would round their detail away.
    return (points[:, :3] - points[:, :3].mean(0, dtype=np.float64)).astype(np.float32)


def sample_surface(triangles: np.ndarray, count: int) -> np.ndarray:
    """Draws evenly by area from [faces, 3 corners, 3], and the same points every time."""
    rng, (first, second, third) = np.random.default_rng(0), triangles.transpose(1, 0, 2)
    areas = np.linalg.norm(np.cross(second - first, third - first), axis=1)
    faces = rng.choice(len(areas), count, p=areas / areas.sum() if areas.any() else None)
    return np.einsum("nc,ncx->nx", rng.dirichlet((1, 1, 1), count), triangles[faces])


def _read_mesh(path: Path, suffix: str, count: int) -> np.ndarray:
    # From bytes, so that a file cannot have its materials or textures opened.
    data = io.BytesIO(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    parts = trimesh.load_scene(data, suffix, process=False, skip_materials=True).geometry.values()
    meshes = [x.triangles for x in parts if isinstance(x, trimesh.Trimesh) and len(x.faces)]
    if meshes:
        return sample_surface(np.concatenate(meshes), count)
    return np.concatenate([np.zeros((0, 3)), *(part.vertices for part in parts)])


def _read_text(path: Path) -> np.ndarray:
    rows = []
    for place, (number, line) in enumerate(read_lines(path)):
        # Beside semicolons or tabs, a comma is a decimal mark.
        cells = re.split(r"[\s;]+" if re.search("[;\t]", line) else r"[\s,]+", line.strip())
        if len(values := numbers_in(cells[:3])) == 3:
            rows.append(values)
            continue
        # The first line may name the columns, or count the points.
        is_header = not place and (len(cells) == 1 or not any(numbers_in([x]) for x in cells))
        if not is_header and not line.startswith(("#", "//")):
            raise UnreadableError(
                f"{path}, line {number}: expected x, y and z as numbers, found {line[:200]!r}"
            )
    return np.reshape(rows, (-1, 3))
