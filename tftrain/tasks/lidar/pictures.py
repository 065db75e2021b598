"""Draws lidar scenes from above."""

from typing import NamedTuple

import cv2
import numpy as np

from tftrain import canvas
from tftrain.geometry import X, Y, Z, bottom_corners

_PIXELS_PER_METRE = 8
_METRES_TO_EACH_SIDE = 30
_METRES_AHEAD = 60
# A point's grey goes from dark at about a car's roof to light at the road.
_SHADED_Y = (0.5, 1.7)
_SHADES = (40, 200)
_SUBPIXEL_BITS = 4  # OpenCV takes the ends of lines as fixed-point numbers.


class ColouredBoxes(NamedTuple):
    """Boxes [n, 7] to draw in one colour."""

    boxes: np.ndarray
    colour: canvas.Colour


def birds_eye(points: np.ndarray, *groups: ColouredBoxes) -> np.ndarray:
    """Draws points, the higher the darker, and boxes with a line from the centre to the front."""
    height = _METRES_AHEAD * _PIXELS_PER_METRE
    width = 2 * _METRES_TO_EACH_SIDE * _PIXELS_PER_METRE
    image = canvas.blank(height, width)
    lowest_first = points[np.argsort(-points[:, Y])]
    shades = np.interp(lowest_first[:, Y], _SHADED_Y, _SHADES)
    canvas.plot_points(image, _to_pixels(lowest_first), shades[:, None])
    for boxes, colour in groups:
        for outline in _to_pixels(bottom_corners(boxes)):
            _draw_box(image, outline, colour)
    return image


def _draw_box(image: np.ndarray, outline: np.ndarray, colour: canvas.Colour) -> None:
    centre = outline.mean(0)
    front = outline[[0, -1]].mean(0)
    heading = np.array([centre, front])
    lines = [np.round(2**_SUBPIXEL_BITS * line).astype(np.int32) for line in (outline, heading)]
    cv2.polylines(
        image, lines, isClosed=True, color=colour, lineType=cv2.LINE_AA, shift=_SUBPIXEL_BITS
    )


def _to_pixels(points: np.ndarray) -> np.ndarray:
    from_left = points[..., X] + _METRES_TO_EACH_SIDE
    from_top = _METRES_AHEAD - points[..., Z]
    return np.stack([from_left, from_top], -1) * _PIXELS_PER_METRE
