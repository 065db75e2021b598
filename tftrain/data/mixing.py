"""Draws how a training example is mixed with another. The tower does the mixing."""

import dataclasses
import math

import numpy as np

from tftrain.task import Arrays


@dataclasses.dataclass(frozen=True)
class Mixing:
    """The alphas of mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019). 0 turns one off."""

    mixup: float = 0
    cutmix: float = 0

    def draw(self, height: int, width: int, rng: np.random.Generator) -> Arrays:
        """Returns the example's own share as "mix", and with CutMix the partner's "box".

        The box is top, left, bottom and right. If it is empty, the two examples are blended.
        """
        if self.cutmix and (not self.mixup or rng.random() < 0.5):
            return self._draw_box(height, width, rng)
        if not self.mixup:
            return {}
        share = {"mix": np.array(rng.beta(self.mixup, self.mixup), np.float32)}
        return share | {"box": np.zeros(4, np.float32)} if self.cutmix else share

    def _draw_box(self, height: int, width: int, rng: np.random.Generator) -> Arrays:
        size = np.array([height, width])
        half_sides = size * math.sqrt(rng.beta(self.cutmix, self.cutmix)) / 2
        centre = rng.random(2) * size
        start = np.clip(centre - half_sides, 0, size).round()
        stop = np.clip(centre + half_sides, 0, size).round()
        share = 1 - np.prod((stop - start) / size)  # By what is left of the box inside the image.
        return {
            "mix": np.array(share, np.float32),
            "box": np.hstack([start, stop], dtype=np.float32),
        }
