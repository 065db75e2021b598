"""Draws a point cloud from three sides."""

import numpy as np

from tftrain import canvas

# For each view, the axes that point right, up and towards the viewer.
_VIEWS = ([0, 1, 2], [2, 1, 0], [0, 2, 1])
_RADIUS = 0.42  # Of the unit sphere, as a fraction of a view's side.
_FARTHEST_COLOUR = (150, 190, 255)  # The nearest is black.
_DOT_PIXELS = ((0, 0), (0, 1), (1, 0), (1, 1))


def three_views(xyz: np.ndarray, side: int = 96) -> np.ndarray:
    """Draws a cloud in the unit sphere along z, x and y, side by side. Nearer points are darker."""
    return np.hstack([_draw_view(xyz[:, axes], side) for axes in _VIEWS])


def _draw_view(points: np.ndarray, side: int) -> np.ndarray:
    farthest_first = points[np.argsort(points[:, 2])]
    pixels = (farthest_first[:, :2] * (_RADIUS, -_RADIUS) + 0.5) * side
    brightness = np.interp(farthest_first[:, 2:], (-1, 1), (1, 0))
    image = canvas.blank(side, side)
    for offset in _DOT_PIXELS:
        canvas.plot_points(image, pixels + offset, brightness * _FARTHEST_COLOUR)
    return image
