"""A split for the benchmarks in which loading must not count."""

from typing import Any

import numpy as np
from typing_extensions import override

from tftrain import Split


class RandomPixels(Split):
    """One batch of noise, as clips or as images, so that loading takes no time."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        self._name = "clip" if len(shape) == 5 else "image"

    def __len__(self) -> int:
        return len(self._pixels)

    @override
    def load(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        return {self._name: self._pixels[index], "label": index}
