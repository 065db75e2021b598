"""Lidar scenes from above."""

import cv2
import numpy as np

from tftrain import canvas
from tftrain.canvas import plot_points
from tftrain.geometry import corners

_PER_METRE = 8
_HALF_WIDTH, _DEPTH = 30, 60  # Metres shown.


def birds_eye(points: np.ndarray, *groups: tuple[np.ndarray, canvas.Colour]) -> np.ndarray:
    """Draws groups of boxes, each with a line from its centre to its front. Higher is darker."""
    image = canvas.blank(_DEPTH * _PER_METRE, 2 * _HALF_WIDTH * _PER_METRE)
    points = points[np.argsort(-points[:, 1])]
    plot_points(image, _from_above(points), np.interp(points[:, 1], (0.5, 1.7), (40, 200))[:, None])
    for boxes, colour in groups:
        for outline in _from_above(corners(boxes)[:, :4]):
            heading = np.array([outline.mean(0), outline[[0, 3]].mean(0)])
            lines = [np.round(16 * line).astype(np.int32) for line in (outline, heading)]
            cv2.polylines(image, lines, True, colour, 1, cv2.LINE_AA, shift=4)
    return image


def _from_above(xyz: np.ndarray) -> np.ndarray:
    return np.stack([xyz[..., 0] + _HALF_WIDTH, _DEPTH - xyz[..., 2]], -1) * _PER_METRE
