"""The learning rate and the batch-norm momentum as functions of the step."""

import math
from collections.abc import Callable

import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from tftrain.errors import InputError

MAX_STEPS = 10**12  # With the largest batch, the count of examples still fits in 64 bits.

# Points in time are rounded to these decimals, so that 0.07 of 100 steps is step 7 and not a hair
# past it.
_STEP_DECIMALS = 6
_PERIOD_DECIMALS = 9

Curve = Callable[[np.ndarray], np.ndarray]  # From numbers of steps to learning rates.


class Schedule:
    """Gives the length of a run, and the learning rate and batch-norm momentum of each step.

    A step is named by `done`, the number of steps before it: 0 for the first. It may be an array.

    Attributes:
        epoch_size: the number of examples in an epoch.
        base_steps: the length that the config states.
        steps: the length of the run. It differs only if a subclass varies the batch size.
        curve: a Keras schedule that takes the place of the built-in ones, or None.
    """

    curve: Curve | None = None

    def __init__(self, config: ConfigDict, examples: int) -> None:
        self._config = config
        train = config.train
        self.epoch_size = train.epoch_size or examples
        steps_per_epoch = self.epoch_size / train.batch_size
        if train.steps:
            self.base_steps = train.steps
        else:
            exact_steps = round(train.epochs * steps_per_epoch, _STEP_DECIMALS)
            self.base_steps = max(1, math.ceil(exact_steps))
        if self.base_steps > MAX_STEPS:
            raise InputError(
                f"The run would take {self.base_steps:,} steps, and the limit is {MAX_STEPS:,}. "
                "Lower train.epochs."
            )
        self.steps = self.base_steps
        steps_per_unit = {
            "steps": 1,
            "epochs": steps_per_epoch,
            "examples": 1 / train.batch_size,
            "fraction": self.base_steps,
        }[config.schedule.unit]
        self.warmup_steps = config.schedule.warmup * steps_per_unit
        self._every = config.schedule.every * steps_per_unit
        boundaries = np.multiply(config.schedule.boundaries, steps_per_unit)
        self._boundaries = np.round(boundaries, _STEP_DECIMALS)

    def consumed(self, done: ArrayLike) -> np.ndarray:
        """Returns the number of examples in the first `done` steps."""
        return np.asarray(done, np.int64) * self._config.train.batch_size

    def epoch(self, done: int) -> float:
        """Returns how many epochs the first `done` steps make."""
        return int(self.consumed(done)) / self.epoch_size

    def shape(self, done: int) -> dict[str, int]:
        """Returns what to log of the step's shape: nothing, as long as it never changes."""
        return {}

    def learning_rate(self, done: ArrayLike) -> np.ndarray:
        """Returns the rate. The warmup blends it in by min((batches + 1) / warmup, 1).

        cosine: floor + (lr - floor) * (1 + cos(pi * progress)) / 2, from the end of the warmup.
        others: max(lr * factor ** drops, floor).
        """
        schedule = self._config.schedule
        peak = self._config.optimizer.lr
        position = self._position(np.asarray(done))
        if self.curve:
            rate = np.maximum(self.curve(position.astype(np.int64)), schedule.floor)
        elif schedule.name == "cosine":
            decay_steps = max(self.base_steps - self.warmup_steps, 1)
            progress = np.clip((position - self.warmup_steps) / decay_steps, 0, 1)
            rate = schedule.floor + (peak - schedule.floor) * (1 + np.cos(np.pi * progress)) / 2
        else:
            rate = np.maximum(peak * schedule.factor ** self._drops(position), schedule.floor)
        batches = self.consumed(done) / self._config.train.batch_size
        share = np.minimum((batches + 1) / max(self.warmup_steps, 1), 1)
        return rate * share * self._rate_factor(done) + schedule.warmup_start * (1 - share)

    def bn_momentum(self, done: ArrayLike) -> np.ndarray | None:
        """Returns batch norm's momentum, or None if each layer keeps its own.

        With `bn.decay` it is min(decay_clip, 1 - decay_initial * decay_rate ** decays).
        """
        bn = self._config.bn
        done = np.asarray(done)
        if not bn.decay:
            return None if bn.momentum is None else np.full(done.shape, bn.momentum)
        if bn.decay_every:
            decays = self.consumed(done) // bn.decay_every
        else:
            decays = self._drops(self._position(done))
        return np.minimum(bn.decay_clip, 1 - bn.decay_initial * bn.decay_rate**decays)

    def drop_steps(self) -> list[float]:
        """Returns the base steps within the run at which the rate drops."""
        if self._every:
            drops = np.arange(self._every, self.base_steps, self._every)
        else:
            drops = self._boundaries
        return [float(step) for step in drops if 0 < step < self.base_steps]

    def agrees_with(self, other: "Schedule", steps: int) -> bool:
        """Whether the first `steps` steps are the same under both."""
        done = np.arange(steps)
        if not np.array_equal(self.learning_rate(done), other.learning_rate(done)):
            return False
        ours = np.asarray(self.bn_momentum(done))  # As an array, None equals None.
        theirs = np.asarray(other.bn_momentum(done))
        return np.array_equal(ours, theirs)

    def describe(self) -> str:
        """Returns more lines for the run's plan, if a subclass has any."""
        return ""

    def _rate_factor(self, done: ArrayLike) -> ArrayLike:
        """Returns what a subclass that varies the batch size multiplies the rate by."""
        return 1.0

    def _position(self, done: np.ndarray) -> np.ndarray:
        """Returns where a step lies in the schedule that the config states, in base steps."""
        return done.astype(np.float64)

    def _drops(self, position: np.ndarray) -> np.ndarray:
        """Returns how often the rate has dropped by then."""
        if self._config.schedule.name == "step":
            return np.floor(np.round(position / self._every, _PERIOD_DECIMALS))
        return np.searchsorted(self._boundaries, position, side="right").astype(np.float64)
