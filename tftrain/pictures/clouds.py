"""Lidar scenes from above, and single clouds from three sides."""

from collections.abc import Sequence

import cv2
import numpy as np

from tftrain.metrics.boxes import corners
from tftrain.pictures import canvas

_PER_METRE = 8
_HALF_WIDTH, _DEPTH = 30, 60  # Metres shown.


def birds_eye(points: np.ndarray, *groups: tuple[np.ndarray, canvas.Colour]) -> np.ndarray:
    """Draws groups of boxes, each with a line from its centre to its front. Higher is darker."""
    image = canvas.blank(_DEPTH * _PER_METRE, 2 * _HALF_WIDTH * _PER_METRE)
    points = points[np.argsort(-points[:, 1])]
    _plot(image, _from_above(points), np.interp(points[:, 1], (0.5, 1.7), (40, 200))[:, None])
    for boxes, colour in groups:
        for outline in _from_above(corners(boxes)[:, :4]):
            heading = np.array([outline.mean(0), outline[[0, 3]].mean(0)])
            lines = [np.round(16 * line).astype(np.int32) for line in (outline, heading)]
            cv2.polylines(image, lines, True, colour, 1, cv2.LINE_AA, shift=4)
    return image


def three_views(xyz: np.ndarray, side: int = 96) -> np.ndarray:
    """Along z, x and y. Nearer points are darker."""
    views = []
    for axes in ([0, 1, 2], [2, 1, 0], [0, 2, 1]):
        seen = xyz[np.argsort(xyz[:, axes[2]])][:, axes]
        image, pixels = canvas.blank(side, side), (seen[:, :2] * (0.42, -0.42) + 0.5) * side
        colours = np.interp(seen[:, 2:], (-1, 1), (1, 0)) * (150, 190, 255)
        for nudge in ((0, 0), (0, 1), (1, 0), (1, 1)):
            _plot(image, pixels + nudge, colours)
        views.append(image)
    return np.hstack(views)


def _from_above(xyz: np.ndarray) -> np.ndarray:
    return np.stack([xyz[..., 0] + _HALF_WIDTH, _DEPTH - xyz[..., 2]], -1) * _PER_METRE


def _plot(image: np.ndarray, pixels: np.ndarray, colours: np.ndarray) -> None:
    size: Sequence[int] = image.shape[1::-1]
    within = ((pixels >= 0) & (pixels < size)).all(1)
    columns, rows = pixels[within].astype(int).T
    image[rows, columns] = colours[within]
