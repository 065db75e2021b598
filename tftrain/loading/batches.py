"""From a split to stacked arrays: towers for training, padded batches for evaluation."""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from tftrain.data import timing
from tftrain.errors import InputError, UnreadableError
from tftrain.sampling import Stream, generator
from tftrain.task import Arrays, Example, Split

SEEDS = "_seeds"  # The batch's entry that holds a seed for each random layer, shape [layers, 2].
BN_GROUPS = "_bn_groups"  # If present, its length is the number of batch-norm groups.

_RETRY_SECONDS = 0.05
_MAX_STAND_INS = 50


@dataclasses.dataclass(frozen=True)
class LoadedBatch:
    arrays: Arrays  # Empty if no example could be read.
    indices: list[int]  # The split's index for each row that is not padding.
    unreadable: dict[int, str]  # Why an index could not be read.
    replaced: int = 0
    seconds: np.ndarray | float = 0.0  # What it took, as `stages.now` has it.


@dataclasses.dataclass(frozen=True)
class TowerRequest:
    """All that a tower's contents depend on, besides the split."""

    seed: int
    step: int
    wanted: dict[int, int]  # The split's index for each of the tower's slots in the batch.
    reshape: Callable[[Any], Split] | None = None  # Gives the split in this step's shape.


class TowerLoader:
    """Loads any tower of any step, as a function of the seed and that position alone."""

    def __init__(self, split: Split, seed: int, batch_size: int, tower_size: int) -> None:
        self.split = split
        self.towers = batch_size // tower_size
        self.open_sizes: dict[str, int] = {}  # As for `Pipeline`. Here all shapes are fixed.
        self.run: Callable[[TowerRequest], LoadedBatch] = functools.partial(load_tower, split)
        self._seed = seed
        self._sampler = functools.lru_cache(maxsize=8)(split.sampler(seed, batch_size, tower_size))

    def __call__(self, step: int, tower: int) -> LoadedBatch:
        return self.run(self.job(self._sampler(step), step, tower))

    def job(self, batch: np.ndarray, step: int, tower: int) -> TowerRequest:
        """For one tower's share of the indices in `batch`."""
        size = len(batch) // self.towers
        slots = range(tower * size, (tower + 1) * size)
        return TowerRequest(self._seed, step, {slot: int(batch[slot]) for slot in slots})


def load_tower(split: Split, job: TowerRequest) -> LoadedBatch:
    started, split = timing.now(), job.reshape(split) if job.reshape else split
    unreadable: dict[int, str] = {}
    rows = [_fill(split, job, slot, unreadable) for slot in job.wanted]
    indices = [index for index, _ in rows]
    replaced = sum(got != index for got, index in zip(indices, job.wanted.values(), strict=True))
    return LoadedBatch(_stack(split, rows), indices, unreadable, replaced, timing.now() - started)


def _fill(
    split: Split, job: TowerRequest, slot: int, unreadable: dict[int, str]
) -> tuple[int, Example]:
    index = job.wanted[slot]
    rng = functools.partial(generator, job.seed, Stream.AUGMENT, job.step, slot)
    for attempt in range(_MAX_STAND_INS):
        try:
            return index, _load(split, index, rng)
        except UnreadableError as error:
            unreadable[index] = str(error)
        stand_in = generator(job.seed, Stream.STAND_IN, job.step, slot, attempt)
        index = int(stand_in.integers(len(split)))
    raise InputError(
        f"{_MAX_STAND_INS} training examples in a row cannot be read. Check data.root. "
        f"The first: {next(iter(unreadable.values()))}"
    )


def load_padded(split: Split, seed: int, size: int, number: int) -> LoadedBatch:
    """Loads an evaluation batch. An unreadable example is left out, never swapped for another."""
    rows, unreadable = [], {}
    for index in range(number * size, min((number + 1) * size, len(split))):
        rng = functools.partial(generator, seed, Stream.EVALUATE, index)
        try:
            rows.append((index, _load(split, index, rng)))
        except UnreadableError as error:
            unreadable[index] = str(error)
    # Padding repeats a real example, since zeros can make a model divide by zero.
    arrays = _stack(split, rows + rows[:1] * (size - len(rows))) if rows else {}
    return LoadedBatch(arrays, [index for index, _ in rows], unreadable)


def _load(split: Split, index: int, rng: Callable[[], np.random.Generator]) -> Example:
    """Tries twice, for network file systems, with the same random numbers both times."""
    try:
        return split.load(index, rng())
    except (UnreadableError, OSError):
        time.sleep(_RETRY_SECONDS)
    try:
        return split.load(index, rng())
    except OSError as error:
        raise UnreadableError(f"{split.name(index)}: {error}") from error


def _stack(split: Split, rows: list[tuple[int, Example]]) -> Arrays:
    arrays = {}
    for key in rows[0][1]:
        column = [np.asarray(example[key]) for _, example in rows]
        for (index, _), value in zip(rows, column, strict=True):
            if value.shape != column[0].shape:
                raise InputError(
                    f"{key!r} has shape {value.shape} in {split.name(index)} and "
                    f"{column[0].shape} in {split.name(rows[0][0])}. Split.load must pad or "
                    "resize every example to one shape."
                )
        arrays[key] = np.stack(column)
    return arrays


@dataclasses.dataclass(frozen=True)
class SeededTowers:
    """Adds to each tower the seeds of the model's random layers, which travel like data."""

    loader: TowerLoader
    seed: int
    random_layers: int

    def __call__(self, step: int, tower: int) -> LoadedBatch:
        loaded = self.loader(step, tower)
        rng = generator(self.seed, Stream.LAYERS, step, tower)
        seeds = rng.integers(2**30, size=(max(self.random_layers, 1), 2), dtype=np.int32)
        return dataclasses.replace(loaded, arrays=loaded.arrays | {SEEDS: seeds})
