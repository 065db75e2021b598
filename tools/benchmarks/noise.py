"""A split for the benchmarks in which loading must not count."""

from typing import Any

import numpy as np
from typing_extensions import override

from tftrain import Split


class RandomPixels(Split):
    """One batch of noise, as clips or images, `repeats` times over. Loading takes no time."""

    def __init__(self, shape: tuple[int, ...], repeats: int = 1) -> None:
        self._repeats = repeats
        self._pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        self._name = "clip" if len(shape) == 5 else "image"

    def __len__(self) -> int:
        return self._repeats * len(self._pixels)

    @override
    def load(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        row = index % len(self._pixels)
        return {self._name: self._pixels[row], "label": row}
