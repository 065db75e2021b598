"""A key frame with boxes and their labels."""

from collections.abc import Sequence

import cv2
import numpy as np

from tftrain import canvas


def key_frame(
    clip: np.ndarray, boxes: np.ndarray, captions: Sequence[Sequence[tuple[str, canvas.Colour]]]
) -> np.ndarray:
    """`boxes` are from 0 to 1. Each has some lines of text, and the first one's colour."""
    image, texts = canvas.enlarged(clip[len(clip) // 2], 288), []
    for box, lines in zip(boxes * (image.shape[1::-1] * 2), captions, strict=True):
        left, top, right, bottom = box.round().astype(int).tolist()
        cv2.rectangle(image, (left, top), (right, bottom), lines[0][1], 2)
        texts += [(left + 3, top + 2 + n * canvas.LINE, *line) for n, line in enumerate(lines)]
    return canvas.written(image, texts)
