"""Generated videos whose classes differ only in motion: no single frame tells them apart."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from tftrain.data.videos.decode import write_video

# Directions (x, y). Mirroring a clip keeps its class.
_MOTIONS = {"falling": (0, 1), "rising": (0, -1), "sideways": (1, 0), "still": (0, 0)}
_HEIGHT, _WIDTH, _FRAMES = 48, 64, 32


def write_moving_shapes(
    root: Path,
    motions: Mapping[str, tuple[float, float]] = _MOTIONS,
    counts: tuple[int, int] = (100, 25),
) -> None:
    """`counts` are the clips per class in train/ and in val/."""
    rng = np.random.default_rng(0)
    for split, count in zip(("train", "val"), counts, strict=True):
        for name, direction in motions.items():
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                write_video(root / split / name / f"{number:03d}.mp4", _clip(direction, rng))


def _clip(direction: tuple[float, float], rng: np.random.Generator) -> list[np.ndarray]:
    patches = rng.integers(0, 110, (4, 5, 3), dtype=np.uint8)
    background = cv2.resize(patches, (_WIDTH, _HEIGHT), interpolation=cv2.INTER_CUBIC)
    shapes = np.zeros_like(background)
    for _ in range(5):
        shape = np.zeros_like(background)
        colour = rng.integers(120, 256, 3).tolist()
        cv2.circle(shape, (_WIDTH // 2, _HEIGHT // 2), int(rng.integers(4, 8)), colour, -1)
        shapes = np.maximum(shapes, np.roll(shape, rng.integers(0, (_HEIGHT, _WIDTH)), (0, 1)))
    speed = np.multiply(direction, (rng.choice([-1, 1]), 1)) * rng.uniform(1.0, 1.8)
    # Shapes wrap round the edges, so their position says nothing about where they are going.
    shifts = (np.round(speed * time).astype(int) for time in range(_FRAMES))
    return [np.maximum(background, np.roll(shapes, shift, (1, 0))) for shift in shifts]
