"""Which examples fill a step. A sampler is a pure function, so resuming is a seek."""

import enum
import functools
from collections.abc import Callable

import numpy as np

Sampler = Callable[[int], np.ndarray]  # From a step, counted from 0, to its batch's indices.


class Stream(enum.IntEnum):
    """Keeps the uses of one seed independent. The numbers are part of what defines a run."""

    ORDER = 1
    AUGMENT = 2
    STAND_IN = 3
    LAYERS = 4
    EVALUATE = 5
    HOLD_OUT = 6
    IDENTITIES = 7
    GALLERY = 8


def generator(seed: int, stream: Stream, *position: int) -> np.random.Generator:
    return np.random.default_rng([seed, stream, *position])


class ShuffledSampler:
    """One seeded permutation after another. Batches run across their boundaries."""

    def __init__(self, size: int, batch_size: int, seed: int) -> None:
        self._size = size
        self._batch_size = batch_size
        self._order = functools.lru_cache(maxsize=2)(
            lambda epoch: generator(seed, Stream.ORDER, epoch).permutation(size)
        )

    def __call__(self, step: int) -> np.ndarray:
        return self.span(step * self._batch_size, (step + 1) * self._batch_size)

    def span(self, start: int, stop: int) -> np.ndarray:
        """The examples between two positions of the endless order."""
        parts = []
        while start < stop:
            epoch, offset = divmod(start, self._size)
            parts.append(self._order(epoch)[offset : offset + stop - start])
            start += len(parts[-1])
        return np.concatenate(parts)
