"""From a split to stacked arrays: towers for training, padded batches for evaluation."""

import contextlib
import copy
import dataclasses
import functools
import operator
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tftrain.data import timing
from tftrain.data.bulk import BulkSplit
from tftrain.errors import InputError, OutageError, RunError, UnreadableError
from tftrain.loading import outages, patience
from tftrain.loading.layout import LoadedBatch, Place, Shapes, padded
from tftrain.loading.patience import Position
from tftrain.sampling import ShuffledSampler, Stream, generator
from tftrain.task import Arrays, Example, Split

SEEDS = "_seeds"  # The batch's entry that holds a seed for each random layer, shape [layers, 2].
BN_GROUPS = "_bn_groups"  # If present, its length is the number of batch-norm groups.

_RETRY_SECONDS = 0.05
_MAX_STAND_INS = 50
_CACHED_STEPS = 8  # All towers of a step need its indices, and a few steps load at once.
_LAYER_SEED_LIMIT = 2**30


class LayerSeeds(NamedTuple):
    """All that the seeds of a tower's random layers depend on."""

    seed: int
    step: int
    tower: int
    layers: int

    def draw(self) -> np.ndarray:
        """Returns the entry `SEEDS`."""
        rng = generator(self.seed, Stream.LAYERS, self.step, self.tower)
        return rng.integers(_LAYER_SEED_LIMIT, size=(max(self.layers, 1), 2), dtype=np.int32)


@dataclasses.dataclass(frozen=True)
class TowerRequest:
    """All that a tower's contents depend on, besides the split."""

    seed: int
    step: int
    wanted: dict[int, int]  # The split's index for each of the tower's slots in the batch.
    reshape: Callable[[Any], Split] | None = None  # Gives the split in this step's shape.
    seeds: LayerSeeds | None = None


@dataclasses.dataclass(frozen=True)
class EvaluationRequest:
    """Asks for consecutive examples: `size` of them, after `number` times as many."""

    seed: int
    size: int
    number: int


Request = TowerRequest | EvaluationRequest
Run = Callable[[Request], LoadedBatch]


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
        run: carries out a request. By default it does so in this process.
    """

    def __init__(
        self, split: Split, seed: int, batch_size: int, tower_size: int, shuffle_block: int = 0
    ) -> None:
        self.split = split
        self.towers = batch_size // tower_size
        self.open_sizes: dict[str, int] = {}
        self.run: Callable[[TowerRequest], LoadedBatch] = functools.partial(load, split)
        self._seed = seed
        sampler = split.sampler(seed, batch_size, tower_size)
        if shuffle_block:
            if not isinstance(sampler, ShuffledSampler):
                raise InputError(
                    "data.shuffle_block has no effect on a split that has an order of its own, "
                    "such as by identities. Clear it."
                )
            sampler = ShuffledSampler(len(split), batch_size, seed, shuffle_block)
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

    def __call__(self, step: int, tower: int, run: Run | None = None) -> LoadedBatch:
        """Loads one tower, with its seeds as the entry `SEEDS`. `run` replaces the loader's."""
        seeds = LayerSeeds(self.seed, step, tower, self.random_layers)
        carry_out = run or self.loader.run
        loader = copy.copy(self.loader)
        loader.run = lambda request: carry_out(dataclasses.replace(request, seeds=seeds))
        return loader(step, tower)


class _Stack:
    """Stacks up to `size` examples. Given a place, it writes their large arrays there at once."""

    def __init__(self, split: Split, size: int, place: Place | None) -> None:
        self.indices: list[int] = []
        self._split = split
        self._size = size
        self._place = place
        self._shapes: Shapes = {}  # Those of the first example.
        self._placed: Shapes = {}
        self._columns: dict[str, list[np.ndarray]] = {}

    def add(self, row: _Row) -> None:
        example = {name: np.asarray(value) for name, value in row.example.items()}
        if not self.indices:
            self._start_with(example)
        self.indices.append(row.split_index)
        for name, shape in self._shapes.items():
            if example[name].shape != shape:
                raise InputError(
                    f"{name!r} has shape {example[name].shape} in "
                    f"{self._split.name(row.split_index)} and {shape} in "
                    f"{self._split.name(self.indices[0])}. Split.load must pad or resize every "
                    "example to one shape."
                )
        for name, column in self._columns.items():
            column.append(example[name])
        if self._place:
            large = {name: example[name][None] for name in self._placed}
            self._place.write(len(self.indices) - 1, large, self._placed)

    def finish(self, unreadable: dict[int, str]) -> LoadedBatch:
        arrays: Arrays = {name: np.stack(column) for name, column in self._columns.items()}
        return LoadedBatch(arrays, self.indices, unreadable, placed=self._placed)

    def _start_with(self, example: Arrays) -> None:
        large = self._place.layout.large if self._place else []
        self._shapes = {name: value.shape for name, value in example.items()}
        self._placed = {name: (self._size, *self._shapes[name]) for name in large}
        self._columns = {name: [] for name in example if name not in large}


def load(split: Split, request: Request, place: Place | None = None) -> LoadedBatch:
    """Carries out a request in this process, and waits out any outage.

    Raises:
        OutageError: the data has been away for `data.outage_seconds`.
    """
    position = Position()
    if is_instant(split):
        return read(split, request, position, place)
    read_once = functools.partial(read, split, request, position, place)
    return patience.through_outages(lambda: patience.watch(read_once, split, position))


def is_instant(split: Split) -> bool:
    """Whether a split is best read by whoever needs it, with no thread to load or to watch it."""
    return isinstance(split, BulkSplit) and split.is_instant


def load_padded(split: Split, seed: int, size: int, number: int) -> LoadedBatch:
    """Loads a whole evaluation batch in this process, and pads it to `size` rows."""
    loaded = load(split, EvaluationRequest(seed, size, number))
    missing = size - len(loaded.indices)
    arrays = {name: padded(array, missing) for name, array in loaded.arrays.items()}
    return dataclasses.replace(loaded, arrays=arrays)


def read(split: Split, request: Request, position: Position, place: Place | None) -> LoadedBatch:
    """Does the work of `load` on this thread, and does not wait for data that is away."""
    if isinstance(request, TowerRequest):
        return read_tower(split, request, position, place)
    return _read_in_order(split, request, position, place)


def read_tower(
    split: Split, request: TowerRequest, position: Position, place: Place | None
) -> LoadedBatch:
    """Reads a training tower. A random other example stands in for an unreadable one."""
    started = timing.now()
    if request.reshape:
        split = request.reshape(split)
    wanted = list(request.wanted.values())
    if rows := _load_at_once(split, request):
        loaded = _from_rows(rows, wanted, len(wanted), place)
    else:
        stack = _Stack(split, len(wanted), place)
        unreadable: dict[int, str] = {}
        with _fetching(split, wanted):
            for slot in request.wanted:
                stack.add(_fill_slot(split, request, slot, unreadable, position))
        loaded = stack.finish(unreadable)
    replaced = sum(map(operator.ne, loaded.indices, wanted))
    if request.seeds:
        loaded.arrays[SEEDS] = request.seeds.draw()
    return dataclasses.replace(loaded, replaced=replaced, seconds=timing.now() - started)


def _read_in_order(
    split: Split, request: EvaluationRequest, position: Position, place: Place | None
) -> LoadedBatch:
    """Leaves an unreadable example out, and never swaps it for another."""
    first = request.number * request.size
    indices = range(first, min(first + request.size, len(split)))
    if isinstance(split, BulkSplit) and indices:
        return _from_rows(split.load_all(list(indices)), list(indices), request.size, place)
    stack = _Stack(split, request.size, place)
    unreadable = {}
    with _fetching(split, indices):
        for index in indices:
            make_rng = functools.partial(generator, request.seed, Stream.EVALUATE, index)
            position.move_to(index)
            try:
                stack.add(_load_row(split, index, make_rng))
            except UnreadableError as error:
                unreadable[index] = str(error)
    return stack.finish(unreadable)


def _fetching(split: Split, indices: Sequence[int]) -> contextlib.AbstractContextManager[None]:
    """A user's split need not be a subclass."""
    return split._fetching(indices) if isinstance(split, Split) else contextlib.nullcontext()


def _load_at_once(split: Split, request: TowerRequest) -> Arrays | None:
    if not isinstance(split, Split):
        return None
    seed, step, wanted = request.seed, request.step, request.wanted
    rngs = (generator(seed, Stream.AUGMENT, step, slot) for slot in wanted)  # Made only on demand.
    return split._load_at_once(list(wanted.values()), rngs)


def _from_rows(rows: Arrays, indices: list[int], size: int, place: Place | None) -> LoadedBatch:
    """Puts stacked examples into a part of `size` rows, with no Python for each of them."""
    if not place:
        return LoadedBatch(rows, indices, unreadable={})
    placed = {name: (size, *rows[name].shape[1:]) for name in place.layout.large}
    place.write(0, rows, placed)
    small = {name: array for name, array in rows.items() if name not in placed}
    return LoadedBatch(small, indices, unreadable={}, placed=placed)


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
    except RunError:  # It already says that no example is to blame.
        raise
    except Exception as error:  # A reader that finds no file may fail in any way.
        if evidence := outages.find_outage(split, index, error):
            raise OutageError(evidence) from None
        if isinstance(error, OSError):
            raise UnreadableError(f"{split.name(index)}: {error}") from error
        raise
    if not hasattr(example, "items"):
        raise InputError(
            f"{type(split).__name__}.load returned a {type(example).__name__}. It must return "
            'named values, such as {"x": x, "y": y}.'
        )
    outages.note_readable(split, index)
    return _Row(index, example)
