"""Tells the user of images whose values do not fit the range that their type implies."""

from typing import NamedTuple

import numpy as np

from tftrain.console import log
from tftrain.errors import abbreviate

_FAINT_LEVELS = 16  # A split whose values all lie below this is of masks, or was scaled twice.


class Misfit(NamedTuple):
    """An image that is read, but has lost most of its contrast on the way to 8 bits."""

    name: str
    effect: str  # "nearly black" or "clipped".
    explanation: str  # Its values, and the fix.


class ValueReport:
    """Warns of a split's first misfit of each kind. For `check` it also sums up all images.

    Threads may share it, and it can be pickled, so it takes no lock: each change is one
    operation on a dict or a set.
    """

    def __init__(self) -> None:
        self._first: dict[str, Misfit] = {}
        self._is_counting = False
        self._misfits: dict[str, set[str]] = {}
        self._extremes: set[int] = set()

    def start_counting(self) -> None:
        """Gathers what `summary` needs from now on, which training would have no use for."""
        self._is_counting = True

    def add_misfit(self, misfit: Misfit) -> None:
        """Notes an image whose values do not fit."""
        if self._first.setdefault(misfit.effect, misfit) is misfit:
            log.warning(
                f"{misfit.name} is read as {misfit.effect}: {misfit.explanation} "
                "Only the first such image of a split is named, and `check` counts them."
            )
        if self._is_counting:
            self._misfits.setdefault(misfit.effect, set()).add(misfit.name)

    def add_pixels(self, pixels: np.ndarray) -> None:
        """Notes the range of a decoded image."""
        if self._is_counting:
            self._extremes.update((int(pixels.min()), int(pixels.max())))

    def summary(self) -> list[str]:
        """Returns the range of the values and the misfits, and warns if all images are faint."""
        if not self._extremes:
            return []
        highest = max(self._extremes)
        lines = [f"pixel values from {min(self._extremes)} to {highest}, of 0 to 255"]
        for effect, names in sorted(self._misfits.items()):
            lines.append(f"{len(names):,} read as {effect}: {abbreviate(sorted(names), 3)}")
        if 0 < highest <= _FAINT_LEVELS and not self._misfits:
            log.warning(
                f"A whole split is nearly black: no value is above {highest}, of 255. "
                "Scale the files' values to fill the range of their type."
            )
        return lines
