"""The learning rate and the batch-norm momentum as functions of the step."""

import math

import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike


def run_length(config: ConfigDict, examples: int) -> int:
    """The number of steps in a run over a training split of `examples`."""
    train = config.train
    return train.steps or max(1, math.ceil(round(train.epochs * examples / train.batch_size, 6)))


class Schedule:
    """`done` is the number of steps before the one in question: 0 for the first. It may be an array."""

    def __init__(self, config: ConfigDict, examples: int) -> None:
        self.steps = run_length(config, examples)
        self._config = config
        batch_size = config.train.batch_size
        steps_per_unit = {
            "steps": 1,
            "epochs": examples / batch_size,
            "examples": 1 / batch_size,
            "fraction": self.steps,
        }[config.schedule.unit]
        self._warmup = config.schedule.warmup * steps_per_unit
        self._every = config.schedule.every * steps_per_unit
        # Rounded, so that 0.07 of 100 steps is step 7 and not a hair past it.
        self._boundaries = np.round(np.multiply(config.schedule.boundaries, steps_per_unit), 6)

    def learning_rate(self, done: ArrayLike) -> np.ndarray:
        done = np.asarray(done, np.float64)
        schedule, peak = self._config.schedule, self._config.optimizer.lr
        if schedule.name == "cosine":
            progress = np.clip((done - self._warmup) / max(self.steps - self._warmup, 1), 0, 1)
            rate = schedule.floor + (peak - schedule.floor) * (1 + np.cos(np.pi * progress)) / 2
        else:
            rate = np.maximum(peak * schedule.factor ** self._drops(done), schedule.floor)
        return rate * np.minimum((done + 1) / max(self._warmup, 1), 1)

    def bn_momentum(self, done: ArrayLike) -> np.ndarray | None:
        """None means that each layer keeps its own."""
        bn, done = self._config.bn, np.asarray(done, np.float64)
        if not bn.decay:
            return None if bn.momentum is None else np.full_like(done, bn.momentum)
        seen = done * self._config.train.batch_size
        k = seen // bn.decay_every if bn.decay_every else self._drops(done)
        return np.minimum(bn.decay_clip, 1 - bn.decay_initial * bn.decay_rate**k)

    def agrees_with(self, other: "Schedule", steps: int) -> bool:
        """Whether the first `steps` steps are the same under both."""
        done = np.arange(steps)
        pairs = [
            (self.learning_rate(done), other.learning_rate(done)),
            (self.bn_momentum(done), other.bn_momentum(done)),
        ]
        return all(np.array_equal(np.asarray(ours), np.asarray(theirs)) for ours, theirs in pairs)

    def _drops(self, done: np.ndarray) -> np.ndarray:
        if self._config.schedule.name == "step":
            return np.floor(np.round(done / self._every, 9))
        return np.searchsorted(self._boundaries, done, side="right").astype(np.float64)
