"""Generated striped figures to re-identify."""

from pathlib import Path

import numpy as np
from PIL import Image

_SIDE = 32
_CAMERAS = 4
_SHOTS = 12  # Of each identity.
_QUERY_SHOTS = 2

# A figure is a grid of coloured patches.
_PATCH_ROWS = 4
_PATCH_COLUMNS = 2
_PATCH_HEIGHT = 6
_PATCH_WIDTH = 8


def write_identities(root: Path, counts: tuple[int, int] = (60, 30)) -> None:
    """Writes a data set in VeRi-776's layout, in which each camera has its own light.

    Args:
        root: The folder to write to.
        counts: The number of identities to train on, and that of other ones to test on.
    """
    rng = np.random.default_rng(0)
    lights = rng.uniform(0.5, 1.0, (_CAMERAS, 3))
    train_count, test_count = counts
    for identity in range(train_count + test_count):
        patches = rng.integers(30, 256, (_PATCH_ROWS, _PATCH_COLUMNS, 3), np.uint8)
        figure = patches.repeat(_PATCH_HEIGHT, axis=0).repeat(_PATCH_WIDTH, axis=1)
        for shot in range(_SHOTS):
            if identity < train_count:
                folder = root / "image_train"
            elif shot < _QUERY_SHOTS:
                folder = root / "image_query"
            else:
                folder = root / "image_test"
            folder.mkdir(parents=True, exist_ok=True)
            camera = shot % _CAMERAS
            image = (_on_noise(figure, rng) * lights[camera]).astype(np.uint8)
            name = f"{identity + 1:04d}_c{camera + 1:03d}_{shot:08d}_0.png"
            Image.fromarray(image).save(folder / name)


def _on_noise(figure: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Puts the figure at a random position in an image of noise."""
    height, width, _ = figure.shape
    image = rng.integers(0, 256, (_SIDE, _SIDE, 3), np.uint8)
    top, left = rng.integers(0, (_SIDE - height, _SIDE - width))
    image[top : top + height, left : left + width] = figure
    return image
