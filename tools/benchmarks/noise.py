"""Splits for the benchmarks in which loading must not count."""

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


class LabelledNoise(Split):
    """One image of noise with every label in turn, for the image task's training or evaluation."""

    def __init__(self, side: int, count: int, classes: int) -> None:
        self._count = count
        self._classes = classes
        self._image = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)

    def __len__(self) -> int:
        return self._count

    @override
    def load(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        return {"image": self._image, "views": self._image[None], "label": index % self._classes}
