"""Which examples fill a step. A sampler is a pure function, so resuming is a seek."""

import enum
import functools
from collections.abc import Callable

import numpy as np

Sampler = Callable[[int], np.ndarray]  # From a step, counted from 0, to its batch's indices.

BLOCKS_AT_ONCE = 64  # With `data.shuffle_block`. The number is part of what defines a run.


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
    EVALUATION_LAYERS = 9
    WITHIN_CLASS = 10
    VIEWS = 11


def generator(seed: int, stream: Stream, *position: int) -> np.random.Generator:
    """Returns the random numbers for one position of a stream, such as (step, slot)."""
    return np.random.default_rng([seed, stream, *position])


class ShuffledSampler:
    """Cuts batches from an endless order: one seeded permutation of the split after another.

    A batch may run across the end of an epoch, so no example is dropped and no batch is short.
    With a `block`, neighbours stay near each other, so that little of the split is in use at once.
    """

    def __init__(self, size: int, batch_size: int, seed: int, block: int = 0) -> None:
        self._size = size
        self._batch_size = batch_size

        # Two, since the loaders work on both sides of an epoch's end at once.
        @functools.lru_cache(maxsize=2)
        def permutation(epoch: int) -> np.ndarray:
            rng = generator(seed, Stream.ORDER, epoch)
            return _permutation_by_blocks(size, block, rng) if block else rng.permutation(size)

        self._permutation = permutation

    def __call__(self, step: int) -> np.ndarray:
        """Returns the indices of a step's batch."""
        return self.span(step * self._batch_size, (step + 1) * self._batch_size)

    def span(self, start: int, stop: int) -> np.ndarray:
        """Returns the indices between two positions of the endless order."""
        pieces = []
        while start < stop:
            epoch, offset = divmod(start, self._size)
            piece = self._permutation(epoch)[offset : offset + stop - start]
            pieces.append(piece)
            start += len(piece)
        return np.concatenate(pieces)


class BalancedSampler:
    """Takes one example of each class in a round, and the classes in a new order each round.

    Each class goes through its own examples, epoch by epoch, so a rare one repeats them sooner.
    """

    def __init__(self, labels: np.ndarray, batch_size: int, seed: int) -> None:
        _, counts = np.unique(labels, return_counts=True)
        members = np.split(np.argsort(labels, kind="stable"), np.cumsum(counts)[:-1])
        self._counts = counts.tolist()
        self._batch_size = batch_size
        self._classes = ShuffledSampler(len(counts), batch_size, seed)

        @functools.lru_cache(maxsize=2 * len(counts))
        def permutation(number: int, epoch: int) -> np.ndarray:
            return generator(seed, Stream.WITHIN_CLASS, number, epoch).permutation(members[number])

        self._permutation = permutation

    def __call__(self, step: int) -> np.ndarray:
        """Returns the indices of a step's batch."""
        indices = []
        for position, number in enumerate(self._classes(step).tolist(), step * self._batch_size):
            rounds = position // len(self._counts)
            epoch, offset = divmod(rounds, self._counts[number])
            indices.append(self._permutation(number, epoch)[offset])
        return np.array(indices)


def _permutation_by_blocks(size: int, block: int, rng: np.random.Generator) -> np.ndarray:
    """Shuffles the blocks, and then the examples of a few blocks at a time."""
    starts = rng.permutation(np.arange(0, size, block))
    # Windows of equal size, so that the last is not of only a few blocks, and so of few classes.
    windows = np.array_split(starts, -(-len(starts) // BLOCKS_AT_ONCE))
    offsets = np.arange(min(block, size))
    pieces = []
    for window in windows:
        indices = np.add.outer(window, offsets).ravel()
        pieces.append(rng.permutation(indices[indices < size]))
    return np.concatenate(pieces)
