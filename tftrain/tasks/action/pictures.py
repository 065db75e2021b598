"""Draws a key frame with its boxes and their labels."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from tftrain import canvas

_HEIGHT = 288
_OUTLINE = 2  # In pixels, as is the height.


class CaptionLine(NamedTuple):
    """A line of text in a box."""

    text: str
    colour: canvas.Colour


def key_frame(
    clip: np.ndarray, boxes: np.ndarray, captions: Sequence[Sequence[CaptionLine]]
) -> np.ndarray:
    """Returns the clip's middle frame, with each box in the colour of its caption's first line.

    Args:
        clip: uint8 [frames, height, width, 3].
        boxes: [n, 4], as x1, y1, x2, y2 from 0 to 1.
        captions: The lines to write in each box.
    """
    image = canvas.resized_to_height(clip[len(clip) // 2], _HEIGHT)
    height, width, _ = image.shape
    texts = []
    for box, lines in zip(boxes * (width, height, width, height), captions, strict=True):
        left, top, right, bottom = box.round().astype(int).tolist()
        cv2.rectangle(image, (left, top), (right, bottom), lines[0].colour, _OUTLINE)
        for number, line in enumerate(lines):
            text_top = top + _OUTLINE + number * canvas.LINE_HEIGHT
            texts.append((left + _OUTLINE + 1, text_top, line.text, line.colour))
    return canvas.with_text(image, texts)
