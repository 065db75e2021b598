"""KITTI's scans, calibrations, road planes, and label and result files."""

import dataclasses
import functools
import re
from pathlib import Path

import numpy as np

from tftrain.console import log
from tftrain.data.faults import raise_or_collect
from tftrain.data.labels.text import bad_line, numbers_in, read_lines
from tftrain.data.timing import reads_files
from tftrain.errors import InputError, UnreadableError
from tftrain.geometry import corners, wrap_angle
from tftrain.metrics.kitti import Objects

MAX_SCAN_BYTES = 2**28
_LINE = "a type, then truncation, occlusion, alpha, left top right bottom, h w l, x y z, ry"
_MATRICES = {"P2": (3, 4), "R0_rect": (3, 3), "Tr_velo_to_cam": (3, 4)}
_TRACKING_NAMES = {"R_rect": "R0_rect", "Tr_velo_cam": "Tr_velo_to_cam"}


def check_scan(path: Path) -> None:
    """All that can be known without reading it."""
    if not path.is_file():
        raise UnreadableError(f"{path}: the scan is missing. Restore it, or unlist the frame.")
    size = path.stat().st_size
    if size % 16:
        raise UnreadableError(
            f"{path}: its {size:,} bytes are not a multiple of 16, so it is cut off or is not "
            "float32 x, y, z and reflectance. Copy it again, or convert it."
        )
    if size > MAX_SCAN_BYTES:
        raise UnreadableError(f"{path}: it is larger than 256 MiB, the limit for a scan.")


@reads_files
def read_scan(path: Path) -> np.ndarray:
    """Returns float32 [n, 4], without points that are not finite: some sensors mark misses so."""
    check_scan(path)
    points = np.fromfile(path, "<f4").reshape(-1, 4)
    if np.isfinite(points).all():
        return points
    is_finite = np.isfinite(points).all(1)
    _warn_once(
        f"{path}: {np.sum(~is_finite):,} of its {len(points):,} points are NaN or infinite, and "
        f"are left out. The first is point {is_finite.argmin()}."
    )
    return points[is_finite]


@functools.lru_cache(maxsize=2**16)
def _warn_once(message: str) -> None:
    log.warning("%s", message)


@dataclasses.dataclass(frozen=True)
class Calibration:
    to_camera: np.ndarray  # [3, 4], from the sensor to the rectified camera frame.
    to_image: np.ndarray  # [3, 4], from there to the left colour image.

    def in_camera_frame(self, scan: np.ndarray) -> np.ndarray:
        return np.hstack([_affine(self.to_camera, scan[:, :3]), scan[:, 3:]])

    def pixels(self, xyz: np.ndarray) -> np.ndarray:
        """A point behind the camera lands far outside the image, on its own side."""
        ahead = np.concatenate([xyz[..., :2], np.maximum(xyz[..., 2:3], 0.01)], -1)
        projected = _affine(self.to_image, ahead)
        return projected[..., :2] / projected[..., 2:]


def _affine(matrix: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    # Not a matrix product, whose BLAS threads would fight the training step for the cores.
    rows = (
        xyz[..., 0] * a + xyz[..., 1] * b + xyz[..., 2] * c + d for a, b, c, d in matrix.tolist()
    )
    return np.stack(list(rows), -1)


def read_calibration(path: Path) -> Calibration:
    if not path.is_file():
        raise InputError(f"{path}: the calibration file is missing. Each scan needs its own.")
    found = {}
    for number, line in read_lines(path):
        key, *cells = re.split(r"[\s:,;]+", line.strip(" \t,;"))
        key = _TRACKING_NAMES.get(key, key)
        if key in _MATRICES:
            rows, columns = _MATRICES[key]
            if len(values := numbers_in(cells)) != rows * columns:
                raise bad_line(path, number, f"{key}: and {rows * columns} numbers", line)
            found[key] = np.reshape(values, (rows, columns))
    if absent := [key for key in _MATRICES if key not in found]:
        raise InputError(f"{path} has no {absent[0]}. Add a line '{absent[0]}: VALUES'.")
    return Calibration(found["R0_rect"] @ found["Tr_velo_to_cam"], found["P2"])


def read_plane(path: Path) -> np.ndarray:
    """The road's a, b, c and d, with ax + by + cz + d = 0. They are on the last line."""
    number, line = (read_lines(path) or [(1, "")])[-1]
    values = numbers_in(line.split())
    if len(values) != 4 or not values[1]:
        raise bad_line(path, number, "a plane's four numbers, of which the second is not 0", line)
    return np.array(values)


def read_objects(path: Path, are_results: bool = False) -> Objects:
    types, rows = [], []
    for number, line in read_lines(path):
        name, *cells = re.split(r"[\s,;]+", line.strip(" \t,;"))
        values, name = numbers_in(cells), name.strip('"').lower()
        if len(values) not in ((15,) if are_results else (14, 15)):
            form = f"16 fields: {_LINE}, score" if are_results else f"15 fields: {_LINE}"
            raise_or_collect(bad_line(path, number, form, line))
        elif min(values[7:10]) < 0 and name != "dontcare" and not are_results:
            raise_or_collect(
                bad_line(path, number, "a height, width and length of 0 or more", line)
            )
        else:
            types.append(name)
            rows.append([*values, 1.0][:15])
    table = np.reshape(rows, (-1, 15))
    boxes = table[:, [10, 11, 12, 9, 7, 8, 13]]
    boxes[:, 1] -= boxes[:, 4] / 2
    truncation, occlusion, alpha = table[:, :3].T
    return Objects(
        np.array(types, str), truncation, occlusion, alpha, table[:, 3:7], boxes, table[:, 14]
    )


def as_objects(
    types: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    calibration: Calibration,
    image_size: tuple[int, int],
) -> Objects:
    """Adds what a result line has besides the box. `image_size` is a width and a height."""
    boxes = np.column_stack([boxes[:, :6], wrap_angle(boxes[:, 6].astype(np.float64))])
    pixels = calibration.pixels(corners(boxes)).clip(0, np.subtract(image_size, 1))
    alpha = wrap_angle(boxes[:, 6] - np.arctan2(boxes[:, 0], boxes[:, 2]))
    unknown = np.full(len(boxes), -1.0)
    rectangles = np.hstack([pixels.min(1), pixels.max(1)])
    return Objects(types, unknown, unknown, alpha, rectangles, boxes, scores)


def write_objects(path: Path, objects: Objects, are_results: bool = True) -> None:
    x, y, z, length, height, width, yaw = objects.boxes.T
    columns = [objects.alpha, objects.rectangles, height, width, length, x, y + height / 2, z, yaw]
    table = np.column_stack(columns + [objects.scores] * are_results)
    rows = zip(objects.types, objects.truncation, objects.occlusion, table, strict=True)
    lines = (
        f"{name.capitalize()} {cut:g} {hidden:g} {' '.join(f'{value:.6f}' for value in row)}\n"
        for name, cut, hidden, row in rows
    )
    path.write_text("".join(lines), encoding="utf-8")


def read_frame_list(path: Path) -> list[str]:
    """Takes 7 for 000007, since spreadsheets drop the zeros, and file names for their stems."""
    first_lines: dict[str, int] = {}
    for number, line in read_lines(path):
        row = re.fullmatch(r'[\s"]*([\w-]+)(?:\.(?:bin|txt|png|0+))?[\s",;]*', line)
        if not row:
            raise_or_collect(bad_line(path, number, "one frame's name, such as 000007", line))
            continue
        name = row[1].zfill(6) if row[1].isdecimal() else row[1]
        if first_lines.setdefault(name, number) != number:
            raise_or_collect(
                InputError(f"{path}, line {number}: {name} is listed twice. Remove this line.")
            )
    if not first_lines:
        raise InputError(f"{path} lists no frame. Write one name, such as 000007, per line.")
    return list(first_lines)
