"""Multigrid (Wu et al., 2020): most steps take more, smaller clips, for the same work per step."""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from tftrain.data.transforms import sides
from tftrain.schedules import Schedule

_ROOT_HALF = math.sqrt(0.5)
_LONG_CYCLE = ((0.25, _ROOT_HALF), (0.5, _ROOT_HALF), (0.5, 1), (1, 1))  # Of the frames and side.
_SHORT_CYCLE = (0.5, _ROOT_HALF)  # Of the base side. The third step has the phase's own.
_PUBLISHED_STAGES = (94 / 239, 154 / 239, 196 / 239)  # For a schedule that has no drops.


@dataclasses.dataclass(frozen=True)
class Grid:
    """The shape of one step."""

    frames: int
    crop: tuple[int, int]
    factor: int  # On the batch.
    long_factor: int  # The long cycle's part of it, which also scales the learning rate.


@dataclasses.dataclass(frozen=True)
class Segment:
    phase: int
    last_epoch: float
    # The base schedule's steps that it stands for, or None to follow the examples consumed.
    base_steps: tuple[float, float] | None = None


class MultigridSchedule(Schedule):
    """Lays out every step in advance, so a step's shape and examples follow from its number."""

    def __init__(self, config: ConfigDict, examples: int) -> None:
        super().__init__(config, examples)
        self._settings = config.multigrid
        self.phases = [self._grids(*scales) for scales in _LONG_CYCLE]
        self.segments = self._plan()
        self.ends: list[int] = []  # The steps done when each segment ends.
        self._lay_out()

    def grid(self, done: int) -> Grid:
        done = min(done, self.steps - 1)
        grids = self.phases[self.segments[np.searchsorted(self.ends, done, "right")].phase]
        return grids[done % len(grids)]

    def consumed(self, done: ArrayLike) -> np.ndarray:
        return self._consumed[np.minimum(done, self.steps)]

    def learning_rate(self, done: ArrayLike) -> np.ndarray:
        return super().learning_rate(done) * self._long_factors[np.minimum(done, self.steps - 1)]

    def shape(self, done: int) -> dict[str, int]:
        grid = self.grid(done)
        batch_size = grid.factor * self._config.train.batch_size
        return {"batch_size": batch_size, "frames": grid.frames, "side": min(grid.crop)}

    def agrees_with(self, other: Schedule, steps: int) -> bool:
        same_shapes = all(self.shape(done) == other.shape(done) for done in range(steps))
        return same_shapes and super().agrees_with(other, steps)

    def describe(self) -> str:
        lines = ["Multigrid: last epoch, last step, learning rate, frames, and batch@side by step"]
        batch_size, begins = self._config.train.batch_size, [0, *self.ends]
        shown = self.segments[:4] if self._settings.per_epoch else self.segments
        for segment, begin, end in zip(shown, begins, self.ends, strict=False):
            grids = self.phases[segment.phase]
            shapes = ", ".join(f"{grid.factor * batch_size}@{min(grid.crop)}" for grid in grids)
            rate = float(self.learning_rate(max(begin, end - 1)))
            lines.append(
                f"  {segment.last_epoch:7.4g} {end:9,} {rate:9.3g} {grids[0].frames:3}  {shapes}"
            )
        return "\n".join(lines + ["  and so on in every epoch"] * (len(shown) < len(self.segments)))

    def _position(self, done: np.ndarray) -> np.ndarray:
        return self._positions[np.minimum(done, self.steps - 1)]

    def _grids(self, frames_scale: float, side_scale: float) -> list[Grid]:
        data = self._config.data
        frames, base = max(int(data.frames * frames_scale), 1), sides(data.crop)

        def grid(scale: float) -> tuple[tuple[int, int], int]:
            height, width = (max(round(side * scale), 1) for side in base)
            return (height, width), round(data.frames * math.prod(base) / (frames * height * width))

        scales = (*_SHORT_CYCLE, side_scale) if self._settings.short_cycle else (side_scale,)
        return [Grid(frames, *grid(scale), long_factor=grid(side_scale)[1]) for scale in scales]

    def _plan(self) -> list[Segment]:
        epochs = self.base_steps * self._config.train.batch_size / self.epoch_size
        if not self._settings.long_cycle:
            return [Segment(3, epochs)]
        # Epochs in proportion to the mean batch give each phase the same number of steps.
        means = np.array([np.mean([grid.factor for grid in grids]) for grids in self.phases])
        shares = np.cumsum(means) / means.sum()
        if self._settings.per_epoch:
            count = max(round(epochs), 1)
            ends = itertools.product(range(count), enumerate(shares))
            return [Segment(phase, (n + share) * epochs / count) for n, (phase, share) in ends]
        drops = self.drop_steps() or [share * self.base_steps for share in _PUBLISHED_STAGES]
        segments = []
        for start, stop in itertools.pairwise([0.0, *drops]):
            quarters = itertools.pairwise(np.linspace(start, stop, 5))
            for phase, (share, span) in enumerate(zip(shares, quarters, strict=True)):
                segments.append(Segment(phase, start + share * (stop - start), span))
        return self._stretched(segments, drops[-1], means, epochs)

    def _stretched(
        self, cycles: list[Segment], last_drop: float, means: np.ndarray, epochs: float
    ) -> list[Segment]:
        """Adds the last stage, in the last phase, and scales all from base steps to epochs."""
        length = last_drop + (self.base_steps - last_drop) * means[3] * 4 / means.sum()
        scale = self._settings.stretch * epochs / length
        ends = np.array([*(segment.last_epoch for segment in cycles), length]) * scale
        halfway = ends[-2:].mean()
        if (
            np.diff([0, *ends]).min() >= 2
        ):  # Whole epochs, as published, where phases are that long.
            ends = np.round(np.round(ends, 6))
            halfway = ends[-2:].sum() // 2
        middle = (last_drop + self.base_steps) / 2
        # The last stage keeps the previous rate for its first half.
        held = (last_drop - 1e-3, last_drop - 1e-3) if self.drop_steps() else (last_drop, middle)
        timed = [
            dataclasses.replace(x, last_epoch=end) for x, end in zip(cycles, ends, strict=False)
        ]
        return [*timed, Segment(3, halfway, held), Segment(3, ends[-1], (middle, self.base_steps))]

    def _lay_out(self) -> None:
        """Each segment takes steps until the examples consumed reach its last epoch."""
        batch_size = self._config.train.batch_size
        parts: list[Any] = []
        done = consumed = 0
        for segment in self.segments:
            grids = self.phases[segment.phase]
            factors = np.array([grid.factor for grid in grids])
            left = round(segment.last_epoch * self.epoch_size, 6) - consumed
            most = max(math.ceil(left / (batch_size * factors.min())), 0)
            sizes = batch_size * factors[(done + np.arange(most)) % len(factors)]
            sizes = sizes[np.cumsum(sizes) - sizes < left]
            positions = (consumed + np.cumsum(sizes) - sizes) / batch_size
            if segment.base_steps:
                positions = np.linspace(*segment.base_steps, len(sizes), endpoint=False)
            parts.append((sizes, positions, np.full(len(sizes), grids[0].long_factor)))
            done, consumed = done + len(sizes), consumed + int(sizes.sum())
            self.ends.append(done)
        sizes, self._positions, self._long_factors = map(np.concatenate, zip(*parts, strict=True))
        self._consumed = np.concatenate([[0], np.cumsum(sizes)])
        self.steps = done


def make_schedule(config: ConfigDict, examples: int) -> Schedule:
    return (MultigridSchedule if is_multigrid(config) else Schedule)(config, examples)


def is_multigrid(config: ConfigDict) -> bool:
    return config.task == "video" and (config.multigrid.long_cycle or config.multigrid.short_cycle)
