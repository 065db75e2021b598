"""What the model gets of a scan: the points in range, with some features at a common scale."""

import dataclasses
from pathlib import Path

import numpy as np

from tftrain.data.point_files import XYZ, Columns, numbered_columns, read_columns
from tftrain.data.timing import reads_files
from tftrain.errors import UnreadableError, abbreviate
from tftrain.tasks.lidar.custom.frames import xyz_for_model
from tftrain.tasks.lidar.scan_forms import form_other_than

INTENSITY = "intensity"

_INTENSITY_NAMES = (
    INTENSITY,
    "reflectance",
    "reflectivity",
    "remission",
    "scalar_intensity",
    "i",
    "4",
)
_MAX_SCAN_BYTES = 2**28


@dataclasses.dataclass(frozen=True)
class Sensor:
    """The values of `data.range`, `data.features`, `data.feature_scales` and `data.bin_columns`."""

    range: tuple[float, ...]
    features: tuple[str, ...]
    scales: tuple[float, ...]
    bin_columns: int

    def read(self, path: Path) -> np.ndarray:
        """Returns all of a scan as float32 [n, 3 + features], in the sensor's frame and units."""
        columns = read_scan(path, self.bin_columns)
        chosen = [column_of(columns, name, path) for name in (*XYZ, *self.features)]
        with np.errstate(over="ignore", invalid="ignore"):
            return np.stack(chosen, -1, dtype=np.float32)

    def is_in_range(self, xyz: np.ndarray) -> np.ndarray:
        """Returns which points or centres [n, 3 or more] lie within the range."""
        is_inside = np.ones(len(xyz), bool)
        for axis in range(3):  # By column, which is several times as fast as by row.
            is_inside &= (self.range[axis] <= xyz[:, axis]) & (xyz[:, axis] < self.range[axis + 3])
        return is_inside

    def for_model(self, scan: np.ndarray) -> np.ndarray:
        """Keeps the hits that are in range, and takes them to the model's frame and scale."""
        is_kept = self.is_in_range(scan) & is_hit(scan)
        points = scan.compress(is_kept, 0)
        features = points[:, 3:] / np.array(self.scales, np.float32)
        return np.hstack([xyz_for_model(points), features])

    def corners_for_model(self) -> tuple[list[float], list[float]]:
        """Returns the least and the greatest xyz of the range, in the model's frame."""
        corners = xyz_for_model(np.reshape(self.range, (2, 3)))
        return corners.min(0).tolist(), corners.max(0).tolist()

    def describe_range(self) -> str:
        """Returns text such as "x -5 to 5, y -5 to 5, z -1 to 2"."""
        return describe_spans(self.range[:3], self.range[3:])


def describe_spans(low: np.typing.ArrayLike, high: np.typing.ArrayLike) -> str:
    """Says from where to where x, y and z run."""
    spans = zip(XYZ, np.asarray(low), np.asarray(high), strict=True)
    return ", ".join(f"{axis} {least:.4g} to {greatest:.4g}" for axis, least, greatest in spans)


def is_hit(scan: np.ndarray) -> np.ndarray:
    """Returns which rows are points. Sensors mark a beam that hit nothing with NaN or zeros."""
    x, y, z = scan[:, :3].T
    is_finite = np.logical_and.reduce([np.isfinite(column) for column in scan.T])
    return is_finite & ((x != 0) | (y != 0) | (z != 0))


@reads_files
def read_scan(path: Path, bin_columns: int) -> Columns:
    """Returns a scan's columns, or raises `UnreadableError`."""
    if not path.is_file():
        raise UnreadableError(f"{path}: the scan is missing. Restore it, or unlist it.")
    if path.stat().st_size > _MAX_SCAN_BYTES:
        raise UnreadableError(f"{path}: it is larger than 256 MiB, the limit for a scan.")
    if path.suffix.lower() != ".bin":
        return read_columns(path)
    data = path.read_bytes()
    form = form_other_than(bin_columns, data)
    if form or len(data) % (4 * bin_columns):
        problem = f"it looks like {form}" if form else f"it has {len(data):,} bytes"
        raise UnreadableError(
            f"{path}: {problem}, but data.bin_columns says rows of {bin_columns} float32. Set that "
            "key, or if the file is cut off or of another kind, copy it again or convert it."
        )
    return numbered_columns(np.frombuffer(data, "<f4").reshape(-1, bin_columns), path)


def name_among(columns: Columns, feature: str) -> str | None:
    """Returns the name that a scan has for a feature, if it has that."""
    names = _INTENSITY_NAMES if feature.lower() == INTENSITY else (feature.lower(),)
    return next((name for name in names if name in columns), None)


def column_of(columns: Columns, feature: str, path: Path) -> np.ndarray:
    """Returns a feature's value for each point of a scan."""
    name = name_among(columns, feature)
    if name is None:
        raise UnreadableError(
            f"{path}: it has the columns {abbreviate(columns, 12)}, and data.features needs "
            f"{feature}. Add that to the scan, or train with other data.features."
        )
    return columns[name]
