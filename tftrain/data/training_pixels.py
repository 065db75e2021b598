"""What the training splits of images and of clips have in common: order, views and mixing."""

import abc
import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from typing_extensions import override

from tftrain.data.labels.splits import LabelledSplit
from tftrain.data.mixing import Mixing
from tftrain.errors import InputError
from tftrain.sampling import BalancedSampler, Sampler, Stream, generator
from tftrain.task import Example, Split


class TrainingPixels(LabelledSplit):
    """Gives an example's pixels, its "label", and what `Mixing` draws.

    The pixels are augmented anew each time, or with `data.views` are one of a fixed set of views.

    Attributes:
        entry: The name of the pixels in an example.
        data: The config's data section.
        mixing: How the tower is to mix examples.
    """

    entry: ClassVar[str]
    data: Any
    mixing = Mixing()

    @abc.abstractmethod
    def pixels(self, index: int, rng: np.random.Generator | None) -> np.ndarray:
        """Returns an augmented example, or without `rng` its centre, as evaluation would."""

    @override
    def load(self, index: int, rng: np.random.Generator) -> Example:
        if self.data.views:
            example = self.load_view(index, self.draw_view(rng))
        else:
            example = {self.entry: self.pixels(index, rng), "label": self.labels[index]}
        height, width = example[self.entry].shape[-3:-1]
        return {**example, **self.mixing.draw(height, width, rng)}

    def draw_view(self, rng: np.random.Generator) -> int:
        """Returns the number of the view that `load` takes with this generator."""
        return int(rng.integers(self.data.views))

    def load_view(self, index: int, view: int) -> Example:
        """Loads one of the fixed views. No seed changes them, so runs can share their features."""
        rng = generator(0, Stream.VIEWS, index, view) if view else None
        return {self.entry: self.pixels(index, rng), "label": self.labels[index]}

    @override
    def sampler(self, seed: int, batch_size: int, tower_size: int) -> Sampler:
        if not getattr(self.data, "balance", False):  # Identities have samplers of their own.
            return super().sampler(seed, batch_size, tower_size)
        if self.labels.ndim > 1:
            raise InputError(
                "data.balance needs one label an example. Turn it off. With several labels, "
                "train.focal_alpha weighs the positive ones."
            )
        return BalancedSampler(self.labels, batch_size, seed)


class AllViews(Split):
    """Each fixed view of each example of a split, as an example of its own."""

    def __init__(self, split: TrainingPixels) -> None:
        self._split = split
        self._count = split.data.views
        self._mostly_waits = split._mostly_waits

    @override
    def __len__(self) -> int:
        return len(self._split) * self._count

    @override
    def load(self, index: int, rng: np.random.Generator) -> Example:
        return self._split.load_view(*divmod(index, self._count))

    @override
    def name(self, index: int) -> str:
        return self._split.name(index // self._count)

    @override
    def file_of(self, index: int) -> Path | None:
        return self._split.file_of(index // self._count)

    @override
    def _fetching(self, indices: Sequence[int]) -> contextlib.AbstractContextManager[None]:
        return self._split._fetching([index // self._count for index in indices])
