"""The sequences of batches that the engine asks for: the steps of training, and passes."""

import abc
import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

from typing_extensions import override

from tftrain.errors import InputError
from tftrain.loading.batches import EvaluationRequest, Run, SeededTowers, load_padded
from tftrain.loading.layout import LoadedBatch, PaddedLayout, TowersLayout, total_bytes
from tftrain.loading.loaders import Loaders
from tftrain.loading.patience import StoppedError
from tftrain.loading.pipeline import PARTS_PER_LOADER, Pipeline
from tftrain.task import Arrays, Split


def training_pipeline(
    towers: SeededTowers, template: Arrays, loaders: Loaders, first_step: int, own_towers: range
) -> Pipeline:
    """Starts loading: for each step, each device's towers in turn, as [towers, tower size, ...].

    Args:
        towers: loads any tower of any step.
        template: the arrays of one tower.
        loaders: those of the training split.
        first_step: the step to start at, counted from 0.
        own_towers: the numbers of this worker's towers in a step.
    """
    towers_per_device = len(own_towers) // loaders.devices

    def load(number: int, part: int, run: Run) -> LoadedBatch:
        step_offset, device = divmod(number, loaders.devices)
        tower = own_towers[device * towers_per_device + part]
        return towers(first_step + step_offset, tower, run)

    layout = TowersLayout(template, towers_per_device, towers.loader.open_sizes)
    return Pipeline(load, itertools.count(), layout, loaders)


class Batches(abc.ABC):
    """Numbered batches of one size, from one split."""

    split: Split
    size: int

    @property
    @abc.abstractmethod
    def count(self) -> int:
        """The number of batches."""

    @abc.abstractmethod
    def load(self, number: int) -> LoadedBatch:
        """Loads a whole batch in this process."""

    @abc.abstractmethod
    def load_part(self, number: int, part: int, run: Run, *, parts: int) -> LoadedBatch:
        """Loads one of a batch's equal parts."""

    def parts_for(self, wanted: float) -> int:
        """Returns the fewest parts, from `wanted` on, that a batch can be cut into, or the most."""
        return 1


@dataclasses.dataclass(frozen=True)
class EvaluationBatches(Batches):
    """All examples of a split, in order and once each."""

    split: Split
    seed: int
    size: int

    @property
    @override
    def count(self) -> int:
        return math.ceil(len(self.split) / self.size)

    @override
    def load(self, number: int) -> LoadedBatch:
        return load_padded(self.split, self.seed, self.size, number)

    @override
    def load_part(self, number: int, part: int, run: Run, *, parts: int) -> LoadedBatch:
        return run(EvaluationRequest(self.seed, self.size // parts, number * parts + part))

    @override
    def parts_for(self, wanted: float) -> int:
        counts = range(math.ceil(wanted), self.size)
        return next((count for count in counts if self.size % count == 0), self.size)


class FirstTowers(Batches):
    """The towers of a run's first steps, each as a batch of its own."""

    def __init__(self, towers: SeededTowers, size: int, steps: int) -> None:
        self.split = towers.loader.split
        self.size = size
        self._towers = towers
        self._steps = steps

    @property
    @override
    def count(self) -> int:
        return self._steps * self._towers.loader.towers

    @override
    def load(self, number: int) -> LoadedBatch:
        step, tower = divmod(number, self._towers.loader.towers)
        return self._towers(step, tower)

    @override
    def load_part(self, number: int, part: int, run: Run, *, parts: int) -> LoadedBatch:
        step, tower = divmod(number, self._towers.loader.towers)
        return self._towers(step, tower, run)


class Passes:
    """Gives the same batches at each iteration. Between two, it holds none.

    A load that is given up for a stop request leaves a batch of zeros with no examples. That is
    no error, so that all workers can still agree on the stop where they always do.

    Args:
        batches: those of all workers.
        numbers: those of this worker's batches.
        template: the arrays of one batch, as from `first_readable`.
        loaders: those of the batches' split. They are closed with this.

    Attributes:
        loaders: as given.
    """

    def __init__(
        self, batches: Batches, numbers: Sequence[int], template: Arrays, loaders: Loaders
    ) -> None:
        self._batches = batches
        self._numbers = numbers
        self.loaders = loaders
        self._pipeline: Pipeline | None = None
        # Large batches are cut, so that the few that fit in the budget keep all loaders busy.
        part_bytes = max(loaders.prefetch_bytes / (PARTS_PER_LOADER * loaders.count), 1)
        parts = batches.parts_for(max(total_bytes(template) / part_bytes, 1))
        self._layout = PaddedLayout(template, batches.size, parts)

    def __iter__(self) -> Iterator[LoadedBatch]:
        self._pipeline = Pipeline(self._load_part, self._numbers, self._layout, self.loaders)
        with contextlib.closing(self._pipeline) as pipeline:
            for _ in self._numbers:
                yield self._next_batch(pipeline)

    def close(self) -> None:
        """Stops loading."""
        if self._pipeline:
            self._pipeline.close()
        self.loaders.close()

    def _load_part(self, number: int, part: int, run: Run) -> LoadedBatch:
        return self._batches.load_part(number, part, run, parts=self._layout.parts)

    def _next_batch(self, pipeline: Pipeline) -> LoadedBatch:
        try:
            arrays, parts = next(pipeline)
        except StoppedError:
            return LoadedBatch(self._layout.zeros(), indices=[], unreadable={})
        indices = []
        unreadable: dict[int, str] = {}
        for part in parts:
            indices += part.indices
            unreadable |= part.unreadable
        return LoadedBatch(arrays, indices, unreadable)


def first_readable(batches: Batches) -> Arrays:
    """Returns the arrays of the first batch that has an example."""
    reason = "The split is empty."
    for number in range(batches.count):
        loaded = batches.load(number)
        if loaded.arrays:
            return loaded.arrays
        reason = next(iter(loaded.unreadable.values()))
    raise InputError(f"No example can be read. Check the files, and data.eval or --input. {reason}")
