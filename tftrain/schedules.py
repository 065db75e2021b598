"""The learning rate and the batch-norm momentum as functions of the step."""

import math

import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike


class Schedule:
    """`done` counts the steps before the one in question: 0 for the first. It may be an array."""

    def __init__(self, config: ConfigDict, examples: int) -> None:
        self._config = config
        train = config.train
        self.epoch_size = train.epoch_size or examples
        steps_per_epoch = self.epoch_size / train.batch_size
        self.base_steps = train.steps or max(1, math.ceil(round(train.epochs * steps_per_epoch, 6)))
        self.steps = self.base_steps
        steps_per_unit = {
            "steps": 1,
            "epochs": steps_per_epoch,
            "examples": 1 / train.batch_size,
            "fraction": self.base_steps,
        }[config.schedule.unit]
        self._warmup = config.schedule.warmup * steps_per_unit
        self._every = config.schedule.every * steps_per_unit
        # Rounded, so that 0.07 of 100 steps is step 7 and not a hair past it.
        self._boundaries = np.round(np.multiply(config.schedule.boundaries, steps_per_unit), 6)

    def consumed(self, done: ArrayLike) -> np.ndarray:
        """The number of examples in the first `done` steps."""
        return np.asarray(done, np.int64) * self._config.train.batch_size

    def epoch(self, done: int) -> float:
        return int(self.consumed(done)) / self.epoch_size

    def shape(self, done: int) -> dict[str, int]:
        """What to log of the step's shape: nothing, as long as it never changes."""
        return {}

    def learning_rate(self, done: ArrayLike) -> np.ndarray:
        position = self._position(np.asarray(done))
        schedule, peak = self._config.schedule, self._config.optimizer.lr
        if schedule.name == "cosine":
            progress = np.clip(
                (position - self._warmup) / max(self.base_steps - self._warmup, 1), 0, 1
            )
            rate = schedule.floor + (peak - schedule.floor) * (1 + np.cos(np.pi * progress)) / 2
        else:
            rate = np.maximum(peak * schedule.factor ** self._drops(position), schedule.floor)
        batches = self.consumed(done) / self._config.train.batch_size
        return rate * np.minimum((batches + 1) / max(self._warmup, 1), 1)

    def bn_momentum(self, done: ArrayLike) -> np.ndarray | None:
        """None means that each layer keeps its own."""
        bn, done = self._config.bn, np.asarray(done)
        if not bn.decay:
            return None if bn.momentum is None else np.full(done.shape, bn.momentum)
        k = (
            self.consumed(done) // bn.decay_every
            if bn.decay_every
            else self._drops(self._position(done))
        )
        return np.minimum(bn.decay_clip, 1 - bn.decay_initial * bn.decay_rate**k)

    def drop_steps(self) -> list[float]:
        """Where within the run the rate drops."""
        drops = (
            np.arange(self._every, self.base_steps, self._every)
            if self._every
            else self._boundaries
        )
        return [float(step) for step in drops if 0 < step < self.base_steps]

    def agrees_with(self, other: "Schedule", steps: int) -> bool:
        """Whether the first `steps` steps are the same under both."""
        done = np.arange(steps)
        pairs = [
            (self.learning_rate(done), other.learning_rate(done)),
            (self.bn_momentum(done), other.bn_momentum(done)),
        ]
        return all(np.array_equal(np.asarray(ours), np.asarray(theirs)) for ours, theirs in pairs)

    def describe(self) -> str:
        """More lines for the run's plan."""
        return ""

    def _position(self, done: np.ndarray) -> np.ndarray:
        """The place of a step in the schedule that the config states."""
        return done.astype(np.float64)

    def _drops(self, position: np.ndarray) -> np.ndarray:
        if self._config.schedule.name == "step":
            return np.floor(np.round(position / self._every, 9))
        return np.searchsorted(self._boundaries, position, side="right").astype(np.float64)
