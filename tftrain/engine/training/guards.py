"""What to do about unreadable examples and non-finite steps: go on, or stop and say why."""

import dataclasses
import math

from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.engine.step.launcher import Outcome
from tftrain.errors import InputError, RunError, abbreviate
from tftrain.task import Split


@dataclasses.dataclass
class RunCounters:
    skipped: int = 0  # Steps that were not finite.
    overflows: int = 0  # Steps that only lowered the float16 loss scale.
    unreadable: int = 0  # Examples that were replaced.
    sums: dict[str, float] = dataclasses.field(default_factory=dict)
    counts: dict[str, int] = dataclasses.field(default_factory=dict)

    def add(self, scalars: dict[str, float]) -> None:
        for name, value in scalars.items():
            finite = math.isfinite(value)
            self.sums[name] = self.sums.get(name, 0.0) + (value if finite else 0.0)
            self.counts[name] = self.counts.get(name, 0) + finite

    def take_means(self) -> dict[str, float]:
        """Returns the mean of each scalar's finite values since the last call."""
        means = {
            name: total / self.counts[name] if self.counts[name] else math.nan
            for name, total in self.sums.items()
        }
        self.sums, self.counts = {}, {}
        return means


@dataclasses.dataclass(frozen=True)
class WorkerStatus:
    """What one worker tells the others after a step."""

    signal: int
    wants_pause: bool  # For a checkpoint: after a signal, or because one is overdue.
    replaced: int
    unreadable: dict[int, str]
    suspects: list[int]  # The examples in towers that were not finite.


class Guards:
    """All workers hear the same news, so they come to the same decision at the same step."""

    def __init__(self, config: ConfigDict, split: Split, tally: RunCounters) -> None:
        self._config = config
        self._split = split
        self._tally = tally
        self._unreadable: dict[int, str] = {}

    def review(self, step: int, consumed: int, outcome: Outcome, news: list[WorkerStatus]) -> None:
        if any(item.replaced for item in news):
            self._count_unreadable(step, consumed, news)
        if not outcome.applied:
            self._count_skipped(step, outcome, [i for item in news for i in item.suspects])

    def _count_unreadable(self, step: int, consumed: int, news: list[WorkerStatus]) -> None:
        for item in news:
            self._tally.unreadable += item.replaced
            for index, reason in item.unreadable.items():
                if index not in self._unreadable:
                    self._unreadable[index] = reason
                    log.warning(f"Step {step} took another example in place of {reason}")
        # Within the first epoch, the share is of the whole split: one early bad file is not 1 in 8.
        seen = max(consumed, len(self._split))
        allowed = self._config.data.max_unreadable
        if self._tally.unreadable > allowed * seen:
            names = (self._split.name(index) for index in self._unreadable)
            raise InputError(
                f"By step {step}, {self._tally.unreadable} of {seen} training examples were "
                f"unreadable, which is more than data.max_unreadable ({allowed:g}) allows: "
                f"{abbreviate(names)}. Mend these files, or raise that share."
            )

    def _count_skipped(self, step: int, outcome: Outcome, suspects: list[int]) -> None:
        scalars = outcome.scalars
        if math.isfinite(scalars["loss"]) and scalars.get("loss_scale", 1) > 1:
            self._tally.overflows += 1  # That is how the scale finds its level.
            return
        culprits = [
            f"{name} is {value}"
            for name, value in scalars.items()
            if name.startswith("loss/") and not math.isfinite(value)
        ]
        what = abbreviate(culprits) or "the losses are finite, but a gradient or a statistic is not"
        names = abbreviate(dict.fromkeys(self._split.name(index) for index in suspects), 64)
        where = f" The towers at fault hold: {names}." if names else ""
        message = f"At step {step}, {what}. The weights were not changed.{where}"
        self._tally.skipped += 1
        allowed = self._config.train.max_skipped
        if self._tally.skipped > allowed:
            raise RunError(
                f"{message} Check the data, lower optimizer.lr, or raise train.max_skipped "
                f"(now {allowed}) to skip such steps."
            )
        log.warning(f"{message} Skipped, {self._tally.skipped} of at most {allowed}.")
