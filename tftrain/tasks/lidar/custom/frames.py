"""Between the sensor's frame and that of `tftrain.geometry`, in which the model works.

The sensor has x forward, y left and z up. Its box is x, y and z of the centre; dx along the
heading, dy and dz; and the heading, which turns from x towards y. Each function takes arrays or
tensors.
"""

import math
from typing import Any

import numpy as np

from tftrain.geometry import YAW

# For each column of the model's: the sensor's column, and the sign.
_POINT_COLUMNS = ((1, -1), (2, -1), (0, 1))
_BOX_COLUMNS = (*_POINT_COLUMNS, (3, 1), (5, 1), (4, 1), (6, -1))
_YAW_OF_X = -math.pi / 2  # That of a heading of 0.


def xyz_for_model(xyz: Any, ops: Any = np) -> Any:
    """Converts points [..., 3]. `ops` is NumPy or TensorFlow."""
    return ops.stack([sign * xyz[..., column] for column, sign in _POINT_COLUMNS], -1)


def boxes_for_model(boxes: np.ndarray) -> np.ndarray:
    """Converts the sensor's boxes [..., 7]."""
    columns = [sign * boxes[..., column] for column, sign in _BOX_COLUMNS]
    columns[YAW] = _wrapped(columns[YAW] + _YAW_OF_X)
    return np.stack(columns, -1)


def boxes_for_sensor(boxes: Any, ops: Any = np) -> Any:
    """Converts the model's boxes [..., 7]. A heading is in [-pi, pi)."""
    columns = {column: sign * boxes[..., own] for own, (column, sign) in enumerate(_BOX_COLUMNS)}
    columns[YAW] = _wrapped(columns[YAW] + _YAW_OF_X)
    return ops.stack([columns[column] for column in sorted(columns)], -1)


def _wrapped(angle: Any) -> Any:
    return (angle + math.pi) % (2 * math.pi) - math.pi
