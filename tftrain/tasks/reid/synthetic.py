"""Generated striped figures to re-identify."""

from pathlib import Path

import numpy as np
from PIL import Image

_SIDE = 32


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
