"""Generated images: shapes to classify, and striped figures to re-identify."""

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


def write_identities(root: Path) -> None:
    """In VeRi-776's layout. Each camera has its own light, and no test identity is trained on."""
    rng = np.random.default_rng(0)
    lights = rng.uniform(0.5, 1.0, (4, 3))
    for identity in range(90):
        stripes = rng.integers(30, 256, (4, 2, 3), np.uint8)
        for shot in range(12):
            folder = "image_train" if identity < 60 else "image_query" if shot < 2 else "image_test"
            (root / folder).mkdir(parents=True, exist_ok=True)
            image = rng.integers(0, 256, (_SIDE, _SIDE, 3), np.uint8)
            top, left = rng.integers(0, (8, 16))
            image[top : top + 24, left : left + 16] = stripes.repeat(6, 0).repeat(8, 1)
            name = f"{identity + 1:04d}_c{shot % 4 + 1:03d}_{shot:08d}_0.png"
            Image.fromarray((image * lights[shot % 4]).astype(np.uint8)).save(root / folder / name)


def _shape(corners: int, rng: np.random.Generator) -> np.ndarray:
    image = rng.integers(0, 100, (_SIDE, _SIDE, 3), np.uint8)
    angles = np.arange(corners) * 2 * np.pi / corners + rng.uniform(0, 2 * np.pi)
    radii = rng.uniform(8, 13) * np.where((corners == 10) & (np.arange(corners) % 2), 0.45, 1)
    points = rng.uniform(13, 19, 2) + radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
    colour = rng.integers(130, 256, 3).tolist()
    return cv2.fillPoly(image, [points.round().astype(np.int32)], colour, cv2.LINE_AA)
