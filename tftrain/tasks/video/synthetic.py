"""Generated videos whose classes differ only in motion: no single frame tells them apart."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from tftrain.data.videos.encode import write_video

# Directions (x, y). Mirroring a clip keeps its class.
_MOTIONS = {"falling": (0, 1), "rising": (0, -1), "sideways": (1, 0), "still": (0, 0)}
_HEIGHT = 48
_WIDTH = 64
_FRAMES = 32
_DISCS = 5
_PIXELS_PER_FRAME = (1.0, 1.8)  # The least and the greatest speed.


def write_moving_shapes(
    root: Path,
    motions: Mapping[str, tuple[float, float]] = _MOTIONS,
    counts: tuple[int, int] = (100, 25),
) -> None:
    """Writes clips of bright discs that drift over a dark background, in class folders.

    Args:
        root: The folder that gets train/ and val/.
        motions: Each class's direction, as x and y.
        counts: The clips per class in train/ and in val/.
    """
    rng = np.random.default_rng(0)
    for split, count in zip(("train", "val"), counts, strict=True):
        for name, direction in motions.items():
            folder = root / split / name
            folder.mkdir(parents=True)
            for number in range(count):
                write_video(folder / f"{number:03d}.mp4", _random_clip(direction, rng))


def _random_clip(direction: tuple[float, float], rng: np.random.Generator) -> list[np.ndarray]:
    dark_patches = rng.integers(0, 110, (4, 5, 3), dtype=np.uint8)
    background = cv2.resize(dark_patches, (_WIDTH, _HEIGHT), interpolation=cv2.INTER_CUBIC)
    discs = np.max([_random_disc(rng) for _ in range(_DISCS)], axis=0)
    left_or_right = rng.choice([-1, 1])
    velocity = np.multiply(direction, (left_or_right, 1)) * rng.uniform(*_PIXELS_PER_FRAME)
    frames = []
    for time in range(_FRAMES):
        # Discs wrap round the edges, so their position says nothing about where they are going.
        shift = np.round(velocity * time).astype(int)
        frames.append(np.maximum(background, np.roll(discs, shift, axis=(1, 0))))
    return frames


def _random_disc(rng: np.random.Generator) -> np.ndarray:
    """Returns a black frame with one bright disc anywhere in it."""
    frame = np.zeros((_HEIGHT, _WIDTH, 3), np.uint8)
    colour = rng.integers(120, 256, 3).tolist()
    radius = int(rng.integers(4, 8))
    cv2.circle(frame, (_WIDTH // 2, _HEIGHT // 2), radius, colour, cv2.FILLED)
    return np.roll(frame, rng.integers(0, (_HEIGHT, _WIDTH)), axis=(0, 1))
