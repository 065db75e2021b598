"""From a split to stacked arrays: towers for training, padded batches for evaluation."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tftrain.data import timing
from tftrain.data.timing import LoaderTime
from tftrain.errors import InputError, OutageError, UnreadableError
from tftrain.loading import outages, patience
from tftrain.loading.patience import Position
from tftrain.sampling import Stream, generator
from tftrain.task import Arrays, Example, Split

SEEDS = "_seeds"  # The batch's entry that holds a seed for each random layer, shape [layers, 2].
BN_GROUPS = "_bn_groups"  # If present, its length is the number of batch-norm groups.

_RETRY_SECONDS = 0.05
_MAX_STAND_INS = 50
_CACHED_STEPS = 8  # All towers of a step need its indices, and a few steps load at once.
_LAYER_SEED_LIMIT = 2**30


@dataclasses.dataclass(frozen=True)
class LoadedBatch:
    """Stacked examples, with an account of where they came from and of what went wrong."""

    arrays: Arrays  # Empty if no example could be read.
    indices: list[int]  # The split's index for each row that is not padding.
    unreadable: dict[int, str]  # Why an index could not be read.
    replaced: int = 0  # The number of rows that hold a stand-in for an unreadable example.
    seconds: LoaderTime = dataclasses.field(default_factory=LoaderTime)

    @property
    def is_void(self) -> bool:
        """Whether it only holds the place of a load that was given up."""
        return not self.indices and not self.unreadable


@dataclasses.dataclass(frozen=True)
class TowerRequest:
    """All that a tower's contents depend on, besides the split."""

    seed: int
    step: int
    wanted: dict[int, int]  # The split's index for each of the tower's slots in the batch.
    reshape: Callable[[Any], Split] | None = None  # Gives the split in this step's shape.


class _Row(NamedTuple):
    """A loaded example, and where it is in the split."""

    split_index: int
    example: Example


class TowerLoader:
    """Loads any tower of any step, as a function of the seed and that position alone.

    Attributes:
        split: the training examples.
        towers: the number of towers in a step.
        open_sizes: per array, how many leading axes vary from step to step. Here none does.
        run: carries out a request. It may be replaced by one that does so in another process.
    """

    def __init__(self, split: Split, seed: int, batch_size: int, tower_size: int) -> None:
        self.split = split
        self.towers = batch_size // tower_size
        self.open_sizes: dict[str, int] = {}
        self.run: Callable[[TowerRequest], LoadedBatch] = functools.partial(load_tower, split)
        self._seed = seed
        sampler = split.sampler(seed, batch_size, tower_size)
        self._sampler = functools.lru_cache(maxsize=_CACHED_STEPS)(sampler)

    def __call__(self, step: int, tower: int) -> LoadedBatch:
        """Loads one tower. Steps and towers are counted from 0."""
        return self.run(self.request(self._sampler(step), step, tower))

    def request(self, batch: np.ndarray, step: int, tower: int) -> TowerRequest:
        """Returns the request for one tower's share of the indices in `batch`."""
        size = len(batch) // self.towers
        slots = range(tower * size, (tower + 1) * size)
        return TowerRequest(self._seed, step, {slot: int(batch[slot]) for slot in slots})


@dataclasses.dataclass(frozen=True)
class SeededTowers:
    """Adds to each tower the seeds of the model's random layers, which travel like data."""

    loader: TowerLoader
    seed: int
    random_layers: int

    def __call__(self, step: int, tower: int) -> LoadedBatch:
        """Loads one tower, with its seeds as the entry `SEEDS`."""
        loaded = self.loader(step, tower)
        rng = generator(self.seed, Stream.LAYERS, step, tower)
        shape = (max(self.random_layers, 1), 2)
        seeds = rng.integers(_LAYER_SEED_LIMIT, size=shape, dtype=np.int32)
        return dataclasses.replace(loaded, arrays=loaded.arrays | {SEEDS: seeds})


def load_tower(split: Split, request: TowerRequest) -> LoadedBatch:
    """Loads a training tower. A random other example stands in for an unreadable one.

    Raises:
        OutageError: the data has been away for `data.outage_seconds`.
    """
    return _load_patiently(split, functools.partial(read_tower, split, request))


def load_padded(split: Split, seed: int, size: int, number: int) -> LoadedBatch:
    """Loads an evaluation batch. An unreadable example is left out, never swapped for another.

    Raises:
        OutageError: the data has been away for `data.outage_seconds`.
    """
    return _load_patiently(split, functools.partial(_read_padded, split, seed, size, number))


def read_tower(split: Split, request: TowerRequest, position: Position) -> LoadedBatch:
    """Does the work of `load_tower` on this thread, and does not wait for data that is away."""
    started = timing.now()
    if request.reshape:
        split = request.reshape(split)
    rows = []
    unreadable: dict[int, str] = {}
    replaced = 0
    for slot, wanted in request.wanted.items():
        row = _fill_slot(split, request, slot, unreadable, position)
        rows.append(row)
        if row.split_index != wanted:
            replaced += 1
    arrays = _stack(split, rows)
    indices = [row.split_index for row in rows]
    return LoadedBatch(arrays, indices, unreadable, replaced, seconds=timing.now() - started)


def _load_patiently(split: Split, read: Callable[[Position], LoadedBatch]) -> LoadedBatch:
    position = Position()
    load = functools.partial(read, position)
    return patience.through_outages(lambda: patience.watch(load, split, position))


def _read_padded(
    split: Split, seed: int, size: int, number: int, position: Position
) -> LoadedBatch:
    rows = []
    unreadable = {}
    for index in range(number * size, min((number + 1) * size, len(split))):
        make_rng = functools.partial(generator, seed, Stream.EVALUATE, index)
        position.move_to(index)
        try:
            rows.append(_load_row(split, index, make_rng))
        except UnreadableError as error:
            unreadable[index] = str(error)
    if not rows:
        return LoadedBatch(arrays={}, indices=[], unreadable=unreadable)
    # Padding repeats a real example, since zeros can make a model divide by zero.
    padding = [rows[0]] * (size - len(rows))
    indices = [row.split_index for row in rows]
    return LoadedBatch(_stack(split, rows + padding), indices, unreadable)


def _fill_slot(
    split: Split, request: TowerRequest, slot: int, unreadable: dict[int, str], position: Position
) -> _Row:
    """Loads the slot's example or else a stand-in, and adds each failure to `unreadable`."""
    index = request.wanted[slot]
    make_rng = functools.partial(generator, request.seed, Stream.AUGMENT, request.step, slot)
    for attempt in range(_MAX_STAND_INS):
        position.move_to(index)
        try:
            return _load_row(split, index, make_rng)
        except UnreadableError as error:
            unreadable[index] = str(error)
        stand_in_rng = generator(request.seed, Stream.STAND_IN, request.step, slot, attempt)
        index = int(stand_in_rng.integers(len(split)))
    first_reason = next(iter(unreadable.values()))
    raise InputError(
        f"{_MAX_STAND_INS} training examples in a row cannot be read. Check data.root. "
        f"The first: {first_reason}"
    )


def _load_row(split: Split, index: int, make_rng: Callable[[], np.random.Generator]) -> _Row:
    """Tries twice, for network file systems, with the same random numbers both times.

    Raises:
        UnreadableError: the example is bad.
        OutageError: it may well be good, but its storage is away.
    """
    with contextlib.suppress(UnreadableError):
        return _try_row(split, index, make_rng())
    stamp = outages.path_stamp(split, index)
    time.sleep(_RETRY_SECONDS)
    try:
        return _try_row(split, index, make_rng())
    except UnreadableError:
        # The storage may have been away for each try, and back for each look at it.
        if outages.path_stamp(split, index) != stamp:
            raise OutageError(f"{split.name(index)} or its folder is being moved") from None
        raise


def _try_row(split: Split, index: int, rng: np.random.Generator) -> _Row:
    try:
        example = split.load(index, rng)
    except Exception as error:  # A reader that finds no file may fail in any way.
        if evidence := outages.find_outage(split, index, error):
            raise OutageError(evidence) from None
        if isinstance(error, OSError):
            raise UnreadableError(f"{split.name(index)}: {error}") from error
        raise
    outages.note_readable(split, index)
    return _Row(index, example)


def _stack(split: Split, rows: list[_Row]) -> Arrays:
    first = rows[0]
    arrays = {}
    for key in first.example:
        column = [np.asarray(row.example[key]) for row in rows]
        for row, value in zip(rows, column, strict=True):
            if value.shape != column[0].shape:
                raise InputError(
                    f"{key!r} has shape {value.shape} in {split.name(row.split_index)} and "
                    f"{column[0].shape} in {split.name(first.split_index)}. Split.load must pad "
                    "or resize every example to one shape."
                )
        arrays[key] = np.stack(column)
    return arrays
