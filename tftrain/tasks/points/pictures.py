"""A point cloud, seen from three sides."""

import numpy as np

from tftrain import canvas
from tftrain.canvas import plot_points


def three_views(xyz: np.ndarray, side: int = 96) -> np.ndarray:
    """Along z, x and y. Nearer points are darker."""
    views = []
    for axes in ([0, 1, 2], [2, 1, 0], [0, 2, 1]):
        seen = xyz[np.argsort(xyz[:, axes[2]])][:, axes]
        image, pixels = canvas.blank(side, side), (seen[:, :2] * (0.42, -0.42) + 0.5) * side
        colours = np.interp(seen[:, 2:], (-1, 1), (1, 0)) * (150, 190, 255)
        for nudge in ((0, 0), (0, 1), (1, 0), (1, 1)):
            plot_points(image, pixels + nudge, colours)
        views.append(image)
    return np.hstack(views)
