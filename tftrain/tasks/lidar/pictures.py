"""Draws lidar scenes from above, with each box's class and score, and with a scale."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from tftrain import canvas
from tftrain.geometry import X, Y, Z, bottom_corners
from tftrain.metrics.boxes import Boxes

_CONFIDENT_SCORE = 0.3  # Detections below it are drawn paler, and get no text.
_PINK = (255, 200, 200)
_BLUE = (40, 90, 220)
_FRAME = (160, 160, 160)
_SHADES = (40, 200)
_SUBPIXEL_BITS = 4  # OpenCV takes the ends of lines as fixed-point numbers.
_MARGIN = 10  # In pixels, round the scale.
_MAX_SCALE_SHARE = 0.25  # Of the picture's width.

_Text = tuple[float, float, str, canvas.Colour]  # With its left and its top.


class View(NamedTuple):
    """The part of the ground that a picture shows, in the frame of `tftrain.geometry`."""

    x: tuple[float, float]
    z: tuple[float, float]
    shaded_y: tuple[float, float]  # A point's grey goes from dark at the first to light.
    pixels: int  # Of the longer side.

    @property
    def pixels_per_metre(self) -> float:
        """The picture's scale."""
        return self.pixels / max(self.x[1] - self.x[0], self.z[1] - self.z[0])

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """Returns the column and row [..., 2] of points [..., 3 or more]. Ahead is up."""
        from_left = points[..., X] - self.x[0]
        from_top = self.z[1] - points[..., Z]
        return np.stack([from_left, from_top], -1) * self.pixels_per_metre


def birds_eye(
    points: np.ndarray,
    view: View,
    classes: Sequence[str],
    truth: Boxes,
    found: Boxes | None = None,
) -> np.ndarray:
    """Draws points, the higher the darker, and boxes with a line from the centre to the front."""
    width, height = np.ceil(view.to_pixels(np.array([view.x[1], 0, view.z[0]]))).astype(int)
    image = canvas.blank(height, width)
    lowest_first = points[np.argsort(-points[:, Y])]
    shades = np.interp(lowest_first[:, Y], view.shaded_y, _SHADES)
    canvas.plot_points(image, view.to_pixels(lowest_first), shades[:, None])

    cv2.rectangle(image, (0, 0), (width - 1, height - 1), _FRAME)
    texts = []  # The least important first.
    is_true = truth.labels >= 0
    for box, label in zip(truth.boxes[is_true], truth.labels[is_true], strict=True):
        outline = _draw_box(image, box, view, canvas.GREEN)
        texts.append((outline[:, 0].min(), outline[:, 1].max(), classes[label], canvas.GREEN))
    if found:
        for row in np.argsort(found.scores):
            is_confident = found.scores[row] >= _CONFIDENT_SCORE
            outline = _draw_box(
                image, found.boxes[row], view, canvas.RED if is_confident else _PINK
            )
            left, top = outline.min(0)
            if is_confident:
                text = f"{classes[found.labels[row]]} {found.scores[row]:.2f}"
                texts.append((left, top - canvas.LINE_HEIGHT, text, canvas.RED))
    texts.append(_draw_scale(image, view))
    return canvas.with_text(image, _legible(texts[::-1], height, width))


def with_legend(picture: np.ndarray, name: str) -> np.ndarray:
    """Names the scan and the colours below a picture that has detections."""
    caption = f"{name}: ahead is up, true in green, found in red, below {_CONFIDENT_SCORE} in pink"
    return canvas.captioned(picture, (caption, canvas.BLACK))


def _legible(texts: Sequence[_Text], height: int, width: int) -> list[_Text]:
    """Leaves out the texts that start outside the picture, or would run into an earlier one."""
    kept = []
    taken = np.zeros((height, width), bool)
    for left, top, text, colour in texts:
        row, column = int(top), int(left)
        room = taken[row : row + canvas.LINE_HEIGHT - 4, column : column + canvas.width_of(text)]
        if 0 <= row < height and 0 <= column < width and not room.any():
            room[:] = True
            kept.append((left, top, text, colour))
    return kept


def _draw_scale(image: np.ndarray, view: View) -> _Text:
    """Draws a bar of a round length in the lower left corner, and returns its text."""
    longest = _MAX_SCALE_SHARE * image.shape[1] / view.pixels_per_metre
    power = 10.0 ** math.floor(math.log10(longest))
    metres = max(factor * power for factor in (1, 2, 5) if factor * power <= longest)
    row = image.shape[0] - _MARGIN
    end = _MARGIN + round(metres * view.pixels_per_metre)
    cv2.line(image, (_MARGIN, row), (end, row), _BLUE, thickness=2)
    return _MARGIN, row - canvas.LINE_HEIGHT - 2, f"{metres:g} m", _BLUE


def _draw_box(image: np.ndarray, box: np.ndarray, view: View, colour: canvas.Colour) -> np.ndarray:
    """Returns the pixels of its corners, [4, 2]."""
    outline = view.to_pixels(bottom_corners(box[None])[0])
    centre = outline.mean(0)
    front = outline[[0, -1]].mean(0)
    heading = np.array([centre, front])
    lines = [np.round(2**_SUBPIXEL_BITS * line).astype(np.int32) for line in (outline, heading)]
    cv2.polylines(
        image, lines, isClosed=True, color=colour, lineType=cv2.LINE_AA, shift=_SUBPIXEL_BITS
    )
    return outline
