"""Generated images of shapes to classify."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

_SIDE = 32
_CORNERS = {"triangle": 3, "square": 4, "disc": 24, "star": 10}
_STAR_NOTCH = 0.45  # The radius of a star's inner corners, as a share of that of its points.


def write_shapes(root: Path, counts: tuple[int, int] = (300, 50)) -> None:
    """Writes class folders, with `counts` training and evaluation images of each shape."""
    rng = np.random.default_rng(0)
    for split, count in zip(("train", "val"), counts, strict=True):
        for shape in _CORNERS:
            folder = root / split / shape
            folder.mkdir(parents=True)
            for number in range(count):
                Image.fromarray(_draw(shape, rng)).save(folder / f"{number:03d}.png")


def _draw(shape: str, rng: np.random.Generator) -> np.ndarray:
    """A bright polygon on dark noise, of random rotation, size, position and colour."""
    corners = _CORNERS[shape]
    image = rng.integers(0, 100, (_SIDE, _SIDE, 3), np.uint8)
    angles = np.arange(corners) * 2 * np.pi / corners + rng.uniform(0, 2 * np.pi)
    radii = np.full(corners, rng.uniform(8, 13))
    if shape == "star":
        radii[1::2] *= _STAR_NOTCH
    centre = rng.uniform(13, 19, 2)
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    points = centre + radii[:, None] * directions
    colour = rng.integers(130, 256, 3).tolist()
    return cv2.fillPoly(image, [points.round().astype(np.int32)], colour, cv2.LINE_AA)
