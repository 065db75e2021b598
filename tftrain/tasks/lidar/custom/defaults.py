"""Works out the range, the features and the grid's cell from the training data."""

import collections
import contextlib
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tftrain import canvas
from tftrain.data.point_files import Columns
from tftrain.errors import InputError, UnreadableError
from tftrain.tasks.lidar.custom.layout import ScanListing
from tftrain.tasks.lidar.custom.sensor import INTENSITY, column_of, name_among, read_scan

MAX_GRID_SIDE = 2048  # In cells.

_SAMPLED_SCANS = 16
_MIN_SCALE = 1e-30
_USUAL_MAX_GRID_SIDE = 1024
_GROUND_MARGIN = 0.05  # Of the longer side of the space that the boxes fill.
_HEIGHT_MARGIN = 0.25  # Of a usual box's height.
_STRAY_SHARE = 0.001  # So many boxes on each side may be slips, which must not stretch the range.
_CELLS_PER_SMALLEST_SIDE = 2.5
_CELLS_PER_USUAL_SIDE = 8


def sample_scans(listing: ScanListing, bin_columns: int) -> dict[Path, Columns]:
    """Reads a few evenly spaced scans, and refuses the split if most cannot be read."""
    sample = {}
    errors = []
    for index in canvas.evenly_spaced(len(listing.scans), _SAMPLED_SCANS):
        path = listing.scans[index].path
        try:
            sample[path] = read_scan(path, bin_columns)
        except (UnreadableError, OSError) as error:
            errors.append(error)
    # A few bad scans are unreadable examples, which are reported when they are loaded.
    if len(errors) > len(sample):
        counts = f"{len(errors)} of {len(errors) + len(sample)} sampled scans"
        raise InputError(f"{listing.source}: {counts} cannot be read. {errors[0]}")
    return sample


def usual_features(sample: dict[Path, Columns]) -> tuple[str, ...]:
    """Returns the intensity, if every scan has it. Other columns are often times or beams."""
    has_intensity = all(name_among(columns, INTENSITY) for columns in sample.values())
    return (INTENSITY,) if has_intensity else ()


def usual_scales(sample: dict[Path, Columns], features: Sequence[str]) -> tuple[float, ...]:
    """Returns for each feature a round magnitude that nearly all of its values are within."""
    scales = []
    for feature in features:
        parts = []
        for path, columns in sample.items():
            with contextlib.suppress(UnreadableError):  # Opening the split reports it.
                parts.append(np.abs(column_of(columns, feature, path).astype(float)))
        values = np.concatenate([np.zeros(1), *parts])
        largest = np.quantile(values[np.isfinite(values)], 0.999)
        scales.append(_rounded_up(largest) if largest > _MIN_SCALE else 1.0)
    return tuple(scales)


def usual_range(boxes: np.ndarray) -> tuple[float, ...]:
    """Returns the corners of a space round boxes [n, 7] of the sensor's frame, with a margin."""
    centres = boxes[:, :3]
    radii = np.hypot(boxes[:, 3], boxes[:, 4]) / 2
    reach = np.column_stack([radii, radii, boxes[:, 5] / 2])
    low = np.quantile(centres - reach, _STRAY_SHARE, 0, method="lower")
    high = np.quantile(centres + reach, 1 - _STRAY_SHARE, 0, method="higher")
    ground_margin = _GROUND_MARGIN * np.max((high - low)[:2])
    margins = np.array([ground_margin, ground_margin, _HEIGHT_MARGIN * np.median(boxes[:, 5])])
    units = 10 ** np.floor(np.log10(margins))
    corners = [np.floor((low - margins) / units) * units, np.ceil((high + margins) / units) * units]
    return tuple(float(f"{value:.12g}") + 0.0 for value in np.concatenate(corners))


def fitting_cell(boxes: np.ndarray, names: Sequence[str]) -> float:
    """Returns a cell at which the smallest class can be told apart, and the usual box has a shape.

    The boxes are [n, 7], in the sensor's frame.
    """
    sides = np.sqrt(boxes[:, 3] * boxes[:, 4])
    by_class = collections.defaultdict(list)
    for name, side in zip(names, sides, strict=True):
        by_class[name].append(side)
    smallest = min(np.median(each) for each in by_class.values())
    cell = min(smallest / _CELLS_PER_SMALLEST_SIDE, np.median(sides) / _CELLS_PER_USUAL_SIDE)
    return _rounded_up(cell)


def affordable_cell(extent: float) -> float:
    """Returns the smallest cell of which a range with this longer side does not take too many."""
    return _rounded_up(extent / _USUAL_MAX_GRID_SIDE)


def _rounded_up(value: float) -> float:
    """Keeps two digits, so that the value is easy to read and to type."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.ceil(value / unit) * unit:.2g}")
