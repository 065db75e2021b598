"""What to do about unreadable examples and non-finite steps: continue, or stop and say why."""

import dataclasses
import math

from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.engine.step.launcher import Outcome
from tftrain.engine.training.counters import RunCounters
from tftrain.errors import InputError, RunError, abbreviate
from tftrain.task import Split

_MAX_NAMED_SUSPECTS = 64


@dataclasses.dataclass(frozen=True)
class WorkerStatus:
    """What one worker tells the others after a step."""

    signal: int  # The signal that asked it to stop, or 0.
    failure: RunError | None  # Why it can load no more batches.
    wants_checkpoint: bool  # After a signal or a failure, or because one is overdue.
    replaced: int = 0  # The number of its examples that were stand-ins.
    # Why an index could not be read.
    unreadable: dict[int, str] = dataclasses.field(default_factory=dict)
    # The examples in towers that were not finite.
    suspects: list[int] = dataclasses.field(default_factory=list)


class Guards:
    """Counts unreadable examples and skipped steps, and ends the run when there are too many.

    All workers review the same statuses, so they come to the same decision at the same step.
    """

    def __init__(self, config: ConfigDict, split: Split, counters: RunCounters) -> None:
        self._config = config
        self._split = split
        self._counters = counters
        self._unreadable: dict[int, str] = {}  # Those that this process has warned of.

    def review(
        self, step: int, consumed: int, outcome: Outcome, statuses: list[WorkerStatus]
    ) -> None:
        """Counts and logs what went wrong in a step, after which `consumed` examples were seen.

        Raises:
            InputError: more examples were unreadable than `data.max_unreadable` allows.
            RunError: more steps were not finite than `train.max_skipped` allows.
        """
        if any(status.replaced for status in statuses):
            self._count_unreadable(step, consumed, statuses)
        if outcome.applied:
            return
        if _is_loss_scale_overflow(outcome):
            self._counters.overflows += 1  # That is how the scale finds its level.
        else:
            self._count_skipped(step, outcome, statuses)

    def _count_unreadable(self, step: int, consumed: int, statuses: list[WorkerStatus]) -> None:
        for status in statuses:
            self._counters.unreadable += status.replaced
            for index, reason in status.unreadable.items():
                if index not in self._unreadable:
                    self._unreadable[index] = reason
                    log.warning(f"Step {step} took another example in place of {reason}")
        # Within the first epoch, the share is of the whole split: one early bad file is not 1 in 8.
        seen = max(consumed, len(self._split))
        allowed = self._config.data.max_unreadable
        if self._counters.unreadable > allowed * seen:
            names = [self._split.name(index) for index in self._unreadable]
            raise InputError(
                f"By step {step}, {self._counters.unreadable} of {seen} training examples were "
                f"unreadable, which is more than data.max_unreadable ({allowed:g}) allows: "
                f"{abbreviate(names)}. Fix these files, or raise that share."
            )

    def _count_skipped(self, step: int, outcome: Outcome, statuses: list[WorkerStatus]) -> None:
        message = f"At step {step}, {_describe_non_finite(outcome)}. The weights were not changed."
        suspects = [self._split.name(index) for status in statuses for index in status.suspects]
        if suspects:
            names = abbreviate(dict.fromkeys(suspects), _MAX_NAMED_SUSPECTS)
            message += f" The towers at fault hold: {names}."
        self._counters.skipped += 1
        allowed = self._config.train.max_skipped
        if self._counters.skipped > allowed:
            raise RunError(
                f"{message} Check the data, lower optimizer.lr, or raise train.max_skipped "
                f"(now {allowed}) to skip such steps."
            )
        log.warning(f"{message} Skipped, {self._counters.skipped} of at most {allowed}.")


def _is_loss_scale_overflow(outcome: Outcome) -> bool:
    """Whether a step that was not applied may succeed at a lower float16 loss scale."""
    return math.isfinite(outcome.scalars["loss"]) and outcome.scalars.get("loss_scale", 1) > 1


def _describe_non_finite(outcome: Outcome) -> str:
    losses = [
        f"{name} is {value}"
        for name, value in outcome.scalars.items()
        if name.startswith("loss/") and not math.isfinite(value)
    ]
    return abbreviate(losses) or "the losses are finite, but a gradient or a statistic is not"
