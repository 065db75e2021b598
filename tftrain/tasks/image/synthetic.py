"""Generated images of shapes to classify."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

_SIDE = 32
_CORNERS = {"triangle": 3, "square": 4, "disc": 24, "star": 10}


def write_shapes(root: Path) -> None:
    rng = np.random.default_rng(0)
    for split, count in (("train", 300), ("val", 50)):
        for name, corners in _CORNERS.items():
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                Image.fromarray(_shape(corners, rng)).save(
                    root / split / name / f"{number:03d}.png"
                )


def _shape(corners: int, rng: np.random.Generator) -> np.ndarray:
    image = rng.integers(0, 100, (_SIDE, _SIDE, 3), np.uint8)
    angles = np.arange(corners) * 2 * np.pi / corners + rng.uniform(0, 2 * np.pi)
    radii = rng.uniform(8, 13) * np.where((corners == 10) & (np.arange(corners) % 2), 0.45, 1)
    points = rng.uniform(13, 19, 2) + radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
    colour = rng.integers(130, 256, 3).tolist()
    return cv2.fillPoly(image, [points.round().astype(np.int32)], colour, cv2.LINE_AA)
