"""Multigrid (Wu et al., 2020): most steps take more, smaller clips, for the same work per step.

The base shape is the config's: T frames of side S. The long cycle goes through four phases, with
the shapes (T/4, S/√2), (T/2, S/√2), (T/2, S) and (T, S). Within a phase, the short cycle changes
the side at every step: S/2, S/√2, and the phase's own. A step with t frames of side s takes

    batch factor = round(T S² / (t s²))

times `train.batch_size` clips. Its learning rate is multiplied by the factor of the phase's own
shape, which leaves out the short cycle.

Three clocks are in use, and names say which: steps are those that the run takes, base steps are
those of the schedule that the config states, and epochs count the examples consumed.
"""

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike
from typing_extensions import override

from tftrain.data.transforms import sides
from tftrain.errors import InputError
from tftrain.schedules import Schedule

_MAX_STEPS = 2 * 10**7  # About 1 GB of memory at the most.
_MAX_LONG_CYCLES = 10**5


class _Scale(NamedTuple):
    """A phase's shape, as shares of the base shape."""

    frames: float
    side: float


_ROOT_HALF = math.sqrt(0.5)
_LONG_CYCLE = (_Scale(0.25, _ROOT_HALF), _Scale(0.5, _ROOT_HALF), _Scale(0.5, 1), _Scale(1, 1))
# The same batch factors, for crops too small to shrink.
_LONG_CYCLE_IN_TIME = (_Scale(0.125, 1), _Scale(0.25, 1), _Scale(0.5, 1), _Scale(1, 1))
_PHASES = len(_LONG_CYCLE)
_BASE_PHASE = _PHASES - 1
_SHORT_CYCLE = (0.5, _ROOT_HALF)  # Shares of the base side. The third step has the phase's own.
_PUBLISHED_STAGES = (94 / 239, 154 / 239, 196 / 239)  # For a schedule that has no drops.
_MIN_EPOCHS_TO_ROUND = 2  # Phases end on whole epochs, as published, if all are this long.
_JUST_BEFORE = 1e-3  # In base steps.
_EXACT_DECIMALS = 6  # Digits past these are rounding error, which must not move a boundary.


@dataclasses.dataclass(frozen=True)
class Grid:
    """The shape of one step."""

    frames: int
    crop: tuple[int, int]
    batch_factor: int
    long_factor: int  # The long cycle's part of it, which also scales the learning rate.


class BaseSpan(NamedTuple):
    """A part of the base schedule, in base steps."""

    start: float
    stop: float


@dataclasses.dataclass(frozen=True)
class Segment:
    """Consecutive steps in one phase of the long cycle."""

    phase: int
    last_epoch: float
    # Its steps are spread evenly over this span. With None, they follow the examples consumed.
    base_span: BaseSpan | None = None


class MultigridSchedule(Schedule):
    """Lays out every step in advance, so a step's shape and examples follow from its number.

    Attributes:
        phases: For each phase of the long cycle, the grids that its steps go through.
        segments: The phases in the order in which the run takes them.
        end_steps: The steps done when each segment ends.
    """

    def __init__(self, config: ConfigDict, examples: int) -> None:
        super().__init__(config, examples)
        self._multigrid = config.multigrid
        self._batch_size = config.train.batch_size
        self._base_epochs = self.base_steps * self._batch_size / self.epoch_size
        self._check_length()
        long_cycle = _LONG_CYCLE_IN_TIME if config.multigrid.keep_crop else _LONG_CYCLE
        self.phases = [_phase_grids(config, scale) for scale in long_cycle]
        self.segments = self._plan_segments()
        self._lay_out_steps()

    def grid(self, done: int) -> Grid:
        """Returns the shape of the step after `done` steps, or of the last step past the end."""
        done = min(done, self.steps - 1)
        segment = self.segments[np.searchsorted(self.end_steps, done, "right")]
        grids = self.phases[segment.phase]
        return grids[done % len(grids)]

    @override
    def consumed(self, done: ArrayLike) -> np.ndarray:
        return self._consumed[np.minimum(done, self.steps)]

    @override
    def _rate_factor(self, done: ArrayLike) -> ArrayLike:
        return self._long_factors[np.minimum(done, self.steps - 1)]

    @override
    def shape(self, done: int) -> dict[str, int]:
        grid = self.grid(done)
        batch_size = grid.batch_factor * self._batch_size
        return {"batch_size": batch_size, "frames": grid.frames, "side": min(grid.crop)}

    @override
    def agrees_with(self, other: Schedule, steps: int) -> bool:
        same_shapes = all(self.shape(done) == other.shape(done) for done in range(steps))
        return same_shapes and super().agrees_with(other, steps)

    @override
    def describe(self) -> str:
        lines = ["Multigrid: last epoch, last step, learning rate, frames, and batch@side by step"]
        shown = _PHASES if self._multigrid.per_epoch else len(self.segments)
        step_ranges = itertools.pairwise([0, *self.end_steps[:shown]])
        for segment, (start, end) in zip(self.segments[:shown], step_ranges, strict=True):
            grids = self.phases[segment.phase]
            rate = float(self.learning_rate(max(start, end - 1)))
            shapes = ", ".join(
                f"{grid.batch_factor * self._batch_size}@{min(grid.crop)}" for grid in grids
            )
            lines.append(
                f"  {segment.last_epoch:7.4g} {end:9,} {rate:9.3g} {grids[0].frames:3}  {shapes}"
            )
        if shown < len(self.segments):
            lines.append("  and so on in every epoch")
        return "\n".join(lines)

    @override
    def _position(self, done: np.ndarray) -> np.ndarray:
        return self._base_positions[np.minimum(done, self.steps - 1)]

    def _check_length(self) -> None:
        """Refuses a run whose steps or cycles would not fit in memory."""
        multigrid = self._multigrid
        has_stages = multigrid.long_cycle and not multigrid.per_epoch
        stretch = multigrid.stretch if has_stages else 1
        if self.base_steps * stretch > _MAX_STEPS:
            raise InputError(
                f"Multigrid lays out every step in advance, and takes up to {_MAX_STEPS:,} after "
                "multigrid.stretch. Lower train.steps or train.epochs."
            )
        limit = f"Multigrid takes up to {_MAX_LONG_CYCLES:,} long cycles"
        if multigrid.per_epoch and self._base_epochs > _MAX_LONG_CYCLES:
            raise InputError(f"{limit}, one an epoch. Shorten the run, or raise train.epoch_size.")
        if has_stages and self._every and self.base_steps / self._every > _MAX_LONG_CYCLES:
            raise InputError(f"{limit}, one for each drop of the rate. Raise schedule.every.")

    def _plan_segments(self) -> list[Segment]:
        if not self._multigrid.long_cycle:
            return [Segment(_BASE_PHASE, self._base_epochs)]
        if self._multigrid.per_epoch:
            return self._one_cycle_per_epoch()
        return self._one_cycle_per_stage()

    def _mean_factors(self) -> np.ndarray:
        """Returns m, the mean batch factor of each phase."""
        factors = [[grid.batch_factor for grid in grids] for grids in self.phases]
        return np.mean(factors, axis=1)

    def _phase_end_shares(self) -> np.ndarray:
        """Returns the share of a long cycle's examples that is consumed when each phase ends.

        Phase i gets m[i] / sum(m) of them, which gives all phases the same number of steps.
        """
        mean_factors = self._mean_factors()
        return np.cumsum(mean_factors) / mean_factors.sum()

    def _one_cycle_per_epoch(self) -> list[Segment]:
        """Cuts the base epochs into a whole number of long cycles, each of about one epoch."""
        cycles = max(round(self._base_epochs), 1)
        end_shares = self._phase_end_shares()
        segments = []
        for cycle in range(cycles):
            for phase, share in enumerate(end_shares):
                segments.append(Segment(phase, (cycle + share) * self._base_epochs / cycles))
        return segments

    def _one_cycle_per_stage(self) -> list[Segment]:
        """Gives a long cycle to each stage between drops of the learning rate, but for the last.

        That one stays at the base shape, and keeps the previous stage's rate for its first half.
        """
        drops = self.drop_steps() or [share * self.base_steps for share in _PUBLISHED_STAGES]
        stages = [BaseSpan(*pair) for pair in itertools.pairwise([0.0, *drops])]
        last_stage = BaseSpan(drops[-1], self.base_steps)

        phases: list[int] = []
        spans = []
        for stage in stages:
            phases += range(_PHASES)
            spans += _equal_parts(stage, _PHASES)
        phases += [_BASE_PHASE, _BASE_PHASE]
        spans += self._halves_of(last_stage)
        last_epochs = self._last_epochs(stages, last_stage)
        return list(map(Segment, phases, last_epochs, spans))

    def _halves_of(self, last_stage: BaseSpan) -> list[BaseSpan]:
        middle = (last_stage.start + last_stage.stop) / 2
        if self.drop_steps():
            before_drop = last_stage.start - _JUST_BEFORE
            first_half = BaseSpan(before_drop, before_drop)
        else:
            first_half = BaseSpan(last_stage.start, middle)
        return [first_half, BaseSpan(middle, last_stage.stop)]

    def _last_epochs(self, stages: list[BaseSpan], last_stage: BaseSpan) -> list[float]:
        """Returns the epoch at which each phase of `stages` ends, then each half of the last stage.

        A stage of L base steps gets L batches' worth of examples, which a long cycle consumes in
        L / mean(m) steps. The last stage is to take as many steps as a cycle would, so it gets
        L m[base] / mean(m). All is then scaled to `multigrid.stretch` times the base epochs.
        """
        end_shares = self._phase_end_shares()
        end_batches = []
        for start, stop in stages:
            end_batches += [start + share * (stop - start) for share in end_shares]
        means = self._mean_factors()
        last_length = last_stage.stop - last_stage.start
        total_batches = last_stage.start + last_length * means[_BASE_PHASE] * _PHASES / means.sum()
        end_batches.append(total_batches)

        epochs_per_batch = self._multigrid.stretch * self._base_epochs / total_batches
        end_epochs = np.array(end_batches) * epochs_per_batch
        if np.diff(end_epochs, prepend=0).min() >= _MIN_EPOCHS_TO_ROUND:
            end_epochs = np.round(np.round(end_epochs, _EXACT_DECIMALS))
            halfway = end_epochs[-2:].sum() // 2
        else:
            halfway = end_epochs[-2:].mean()
        return [*end_epochs[:-1], halfway, end_epochs[-1]]

    def _lay_out_steps(self) -> None:
        """Fills the tables that give each step's examples, base step and long factor."""
        self.end_steps: list[int] = []
        batch_sizes = []
        base_positions = []
        long_factors = []
        done = 0
        consumed = 0
        for segment in self.segments:
            sizes = self._batch_sizes_in(segment, done, consumed)
            if segment.base_span is None:
                positions = (consumed + _sums_before(sizes)) / self._batch_size
            else:
                positions = np.linspace(*segment.base_span, len(sizes), endpoint=False)
            batch_sizes.append(sizes)
            base_positions.append(positions)
            long_factors.append(np.full(len(sizes), self.phases[segment.phase][0].long_factor))
            done += len(sizes)
            consumed += int(sizes.sum())
            self.end_steps.append(done)
        self.steps = done
        self._consumed = np.cumsum(np.concatenate([[0], *batch_sizes]))
        self._base_positions = np.concatenate(base_positions)
        self._long_factors = np.concatenate(long_factors)

    def _batch_sizes_in(self, segment: Segment, done: int, consumed: int) -> np.ndarray:
        """Returns the batch size of each step that starts before the segment's last epoch ends.

        `done` and `consumed` count the steps and the examples before the segment.
        """
        factors = np.array([grid.batch_factor for grid in self.phases[segment.phase]])
        examples_left = round(segment.last_epoch * self.epoch_size, _EXACT_DECIMALS) - consumed
        max_steps = max(math.ceil(examples_left / (self._batch_size * factors.min())), 0)
        steps = done + np.arange(max_steps)
        sizes = self._batch_size * factors[steps % len(factors)]
        return sizes[_sums_before(sizes) < examples_left]


def make_schedule(config: ConfigDict, examples: int) -> Schedule:
    """Returns the multigrid schedule if the config asks for one, or else the ordinary one."""
    if is_multigrid(config):
        return MultigridSchedule(config, examples)
    return Schedule(config, examples)


def is_multigrid(config: ConfigDict) -> bool:
    """Whether either cycle is on. Only the built-in video task is sure to have the keys."""
    return config.task == "video" and (config.multigrid.long_cycle or config.multigrid.short_cycle)


def _phase_grids(config: ConfigDict, scale: _Scale) -> list[Grid]:
    """Returns the grids of a phase: the short cycle's three, or only the phase's own."""
    base_frames = config.data.frames
    base_crop = sides(config.data.crop)
    frames = max(int(base_frames * scale.frames), 1)

    def crop_at(side_scale: float) -> tuple[int, int]:
        height, width = (max(round(side * side_scale), 1) for side in base_crop)
        return height, width

    def batch_factor(crop: tuple[int, int]) -> int:
        return round(base_frames * math.prod(base_crop) / (frames * math.prod(crop)))

    phase_crop = crop_at(scale.side)
    crops = [phase_crop]
    if config.multigrid.short_cycle:
        crops = [*map(crop_at, _SHORT_CYCLE), phase_crop]
    return [Grid(frames, crop, batch_factor(crop), batch_factor(phase_crop)) for crop in crops]


def _equal_parts(span: BaseSpan, count: int) -> list[BaseSpan]:
    edges = np.linspace(span.start, span.stop, count + 1)
    return [BaseSpan(start, stop) for start, stop in itertools.pairwise(edges)]


def _sums_before(sizes: np.ndarray) -> np.ndarray:
    """Returns for each element the sum of those before it."""
    return np.cumsum(sizes) - sizes
