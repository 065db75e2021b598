"""Reads and writes KITTI's files: scans, calibrations, road planes, labels, results and lists."""

import dataclasses
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tftrain.data.faults import raise_or_collect
from tftrain.data.labels.text import bad_line, numbers_in, read_lines
from tftrain.data.timing import reads_files
from tftrain.errors import InputError, UnreadableError
from tftrain.geometry import YAW, X, Y, Z, corners, wrap_angle
from tftrain.metrics.kitti import DONT_CARE, Objects
from tftrain.tasks.lidar.scan_forms import COLUMNS, other_form

_POINT_BYTES = 16  # x, y, z and reflectance as float32.
_MAX_SCAN_BYTES = 2**28
_TELLING_BYTES = 2**16  # Enough of a scan to tell its form.
_MIN_DEPTH = 0.01  # In metres. A point nearer than this is projected as if it were here.

_MATRIX_SHAPES = {"P2": (3, 4), "R0_rect": (3, 3), "Tr_velo_to_cam": (3, 4)}
# The calibration files of KITTI's tracking benchmark have other names for two of the matrices.
_TRACKING_NAMES = {"R_rect": "R0_rect", "Tr_velo_cam": "Tr_velo_to_cam"}

# The numbers that follow the type on a line. A result has one more, its score.
_LABEL_FIELDS = "a type, then truncation, occlusion, alpha, left top right bottom, h w l, x y z, ry"
_LABEL_NUMBERS = 14
_RESULT_NUMBERS = 15
_RECTANGLE_NUMBERS = slice(3, 7)
_SIZE_NUMBERS = slice(7, 10)
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")

# A frame's name, perhaps in quotes or with empty cells after it. It may end in a file's suffix, or
# in the ".0" that a spreadsheet adds to a number.
_FRAME_LINE = re.compile(r'[\s"]*(?P<name>[\w-]+)(?:\.(?:bin|txt|png|0+))?[\s",;]*')
_FRAME_DIGITS = 6


class ImageSize(NamedTuple):
    """The size of a camera image, in pixels."""

    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


USUAL_IMAGE_SIZE = ImageSize(width=1242, height=375)


@dataclasses.dataclass(frozen=True)
class Calibration:
    """The transforms from a frame's lidar to its camera, and on to its image."""

    to_camera: np.ndarray  # [3, 4], from the sensor to the frame of `tftrain.geometry`.
    to_image: np.ndarray  # [3, 4], from there to the left colour image.

    @property
    def image_centre(self) -> np.ndarray:
        """The column and row of what lies far ahead of the camera, near an image's middle."""
        return self.project(np.array([0, 0, 1e6]))

    def in_camera_frame(self, scan: np.ndarray) -> np.ndarray:
        """Transforms the xyz of a scan [n, 4], and keeps its reflectance."""
        return np.hstack([_affine(self.to_camera, scan[:, :3]), scan[:, 3:]])

    def project(self, points: np.ndarray) -> np.ndarray:
        """Returns the column and row [..., 2] of points [..., 3 or more] in the camera frame.

        A point behind the camera lands far outside the image, on its own side.
        """
        depth = np.maximum(points[..., Z, None], _MIN_DEPTH)
        in_front = np.concatenate([points[..., :2], depth], -1)
        homogeneous = _affine(self.to_image, in_front)
        return homogeneous[..., :2] / homogeneous[..., 2:]


def _affine(matrix: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    """Applies a matrix [3, 4] to points [..., 3], in the points' own precision."""
    x, y, z = np.moveaxis(xyz, -1, 0)
    # Not a matrix product, whose BLAS threads would fight the training step for the cores.
    return np.stack([x * a + y * b + z * c + d for a, b, c, d in matrix.tolist()], -1)


def check_scan(path: Path) -> None:
    """Raises `UnreadableError` for what can be found wrong with a scan without reading it."""
    if not path.is_file():
        raise UnreadableError(f"{path}: the scan is missing. Restore it, or unlist the frame.")
    size = path.stat().st_size
    if size > _MAX_SCAN_BYTES:
        raise UnreadableError(f"{path}: it is larger than 256 MiB, the limit for a scan.")
    if size % _POINT_BYTES:
        with path.open("rb") as file:
            _check_form(path, file.read(_TELLING_BYTES))
        raise UnreadableError(
            f"{path}: its {size:,} bytes are not a multiple of 16, so it is cut off or is not "
            "float32 x, y, z and reflectance. Copy it again, or convert it."
        )


@reads_files
def read_scan(path: Path) -> np.ndarray:
    """Returns float32 [n, 4], or raises `UnreadableError` if the file has another form."""
    check_scan(path)
    data = path.read_bytes()
    _check_form(path, data)
    return np.frombuffer(data, "<f4").reshape(-1, COLUMNS)


def _check_form(path: Path, data: bytes) -> None:
    form = other_form(data)
    if form:
        raise UnreadableError(
            f"{path}: it looks like {form}, but a scan must be rows of four float32: x, y, z and "
            "reflectance. Write it with points[:, :4].astype('float32').tofile(path), with zeros "
            "for the reflectance if there is none."
        )


def finite_points(scan: np.ndarray) -> np.ndarray:
    """Leaves out the points that are NaN or infinite: some sensors mark misses so."""
    is_finite = np.isfinite(scan)
    return scan if is_finite.all() else scan[is_finite.all(1)]


def read_calibration(path: Path) -> Calibration:
    """Reads a file of calib/, in the form of the object or of the tracking benchmark."""
    if not path.is_file():
        raise InputError(f"{path}: the calibration file is missing. Each scan needs its own.")
    matrices: dict[str, np.ndarray] = {}
    for number, line in read_lines(path):
        key, *cells = split_fields(line.replace(":", " "), numbers=9)
        key = _TRACKING_NAMES.get(key, key)
        if key not in _MATRIX_SHAPES:
            continue
        rows, columns = _MATRIX_SHAPES[key]
        values = numbers_in(cells)
        if len(values) != rows * columns:
            raise bad_line(path, number, f"{key}: and {rows * columns} numbers", line)
        matrix = np.reshape(values, (rows, columns))
        if not np.linalg.slogdet(matrix[:, :3]).sign:
            raise bad_line(path, number, f"a {key} that can be inverted, row by row", line)
        if not np.array_equal(matrices.setdefault(key, matrix), matrix):
            raise InputError(f"{path}, line {number}: this is a second {key}. Remove one of them.")
    for key in _MATRIX_SHAPES:
        if key not in matrices:
            raise InputError(f"{path} has no {key}. Add a line '{key}: VALUES'.")
    return Calibration(
        to_camera=matrices["R0_rect"] @ matrices["Tr_velo_to_cam"], to_image=matrices["P2"]
    )


def split_fields(line: str, numbers: int) -> list[str]:
    """Splits a name and at least so many numbers, at spaces, semicolons and commas.

    A comma between digits is a decimal mark if the line has enough fields without it.
    """
    line = line.strip(" \t,;")
    fields = re.split(r"[\s,;]+", _DECIMAL_COMMA.sub(".", line))
    if len(fields) <= numbers:
        fields = re.split(r"[\s,;]+", line)
    return [field.strip('"') for field in fields]


def read_plane(path: Path) -> np.ndarray:
    """Returns the road's a, b, c and d, with ax + by + cz + d = 0. They are on the last line."""
    lines = read_lines(path)
    number, line = lines[-1] if lines else (1, "")
    values = numbers_in(split_fields(line, numbers=3))
    if len(values) != 4 or not values[Y]:
        raise bad_line(path, number, "a plane's four numbers, of which the second is not 0", line)
    return np.array(values)


def read_objects(path: Path, *, are_results: bool = False) -> Objects:
    """Reads a label file, or with `are_results` a result file. A label with no score gets 1."""
    types = []
    rows = []
    for number, line in read_lines(path):
        name, *cells = split_fields(line, _LABEL_NUMBERS)
        name = name.lower()
        values = numbers_in(cells)
        expected = _result_fault(values) if are_results else _label_fault(name, values)
        if expected:
            raise_or_collect(bad_line(path, number, expected, line))
            continue
        if len(values) == _LABEL_NUMBERS:
            values.append(1.0)
        types.append(name)
        rows.append(values)

    table = np.reshape(rows, (-1, _RESULT_NUMBERS))
    truncation, occlusion, alpha, *_, height, width, length, x, bottom_y, z, yaw, scores = table.T
    return Objects(
        types=np.array(types, str),
        truncation=truncation,
        occlusion=occlusion,
        alpha=alpha,
        rectangles=table[:, _RECTANGLE_NUMBERS],
        boxes=np.column_stack([x, bottom_y - height / 2, z, length, height, width, yaw]),
        scores=scores,
    )


def _label_fault(name: str, values: list[float]) -> str | None:
    """Returns what a label's line should have had, if it is malformed."""
    if len(values) not in (_LABEL_NUMBERS, _RESULT_NUMBERS):
        return f"15 fields: {_LABEL_FIELDS}"
    if min(values[_SIZE_NUMBERS]) < 0 and name != DONT_CARE:
        return "a height, width and length of 0 or more"
    return None


def _result_fault(values: list[float]) -> str | None:
    """Returns what a result's line should have had, if it is malformed."""
    if len(values) == _LABEL_NUMBERS:
        return "16 fields, but like a label it has no score (are --truth and --results swapped?)"
    if len(values) != _RESULT_NUMBERS:
        return f"16 fields: {_LABEL_FIELDS}, score"
    return None


def as_objects(
    types: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    calibration: Calibration,
    image_size: ImageSize,
) -> Objects:
    """Completes detected boxes [n, 7] to result lines, with their rectangles and alpha."""
    boxes = boxes.astype(np.float64)
    boxes[:, YAW] = wrap_angle(boxes[:, YAW])
    last_pixel = (image_size.width - 1, image_size.height - 1)
    corner_pixels = calibration.project(corners(boxes)).clip(0, last_pixel)  # [n, 8, 2]
    line_of_sight = np.arctan2(boxes[:, X], boxes[:, Z])
    unknown = np.full(len(boxes), -1.0)
    return Objects(
        types=types,
        truncation=unknown,
        occlusion=unknown,
        alpha=wrap_angle(boxes[:, YAW] - line_of_sight),
        rectangles=np.hstack([corner_pixels.min(1), corner_pixels.max(1)]),
        boxes=boxes,
        scores=scores,
    )


def write_objects(path: Path, objects: Objects, *, are_results: bool) -> None:
    """Writes a label file, or with `are_results` a result file, which has the scores too."""
    x, y, z, length, height, width, yaw = objects.boxes.T
    bottom_y = y + height / 2
    columns = [objects.alpha, objects.rectangles, height, width, length, x, bottom_y, z, yaw]
    if are_results:
        columns.append(objects.scores)
    table = np.column_stack(columns)

    lines = []
    for name, truncation, occlusion, row in zip(
        objects.types, objects.truncation, objects.occlusion, table, strict=True
    ):
        numbers = " ".join(f"{value:.6f}" for value in row)
        lines.append(f"{name.capitalize()} {truncation:g} {occlusion:g} {numbers}\n")
    path.write_text("".join(lines), encoding="utf-8")


def read_frame_list(path: Path) -> list[str]:
    """Returns the frames' names in a list such as ImageSets/val.txt.

    It takes 7 for 000007, since spreadsheets drop the zeros, and file names for their stems.
    """
    names: dict[str, None] = {}  # A set that keeps its order.
    for number, line in read_lines(path):
        match = _FRAME_LINE.fullmatch(line)
        if not match:
            raise_or_collect(bad_line(path, number, "one frame's name, such as 000007", line))
            continue
        name = match["name"]
        if name.isdecimal():
            name = name.zfill(_FRAME_DIGITS)
        if name in names:
            raise_or_collect(
                InputError(f"{path}, line {number}: {name} is listed twice. Remove this line.")
            )
        names[name] = None
    if not names:
        raise InputError(f"{path} lists no frame. Write one name, such as 000007, per line.")
    return list(names)
