"""What a run counts from step to step. Checkpoints store it, so a resumed run logs the same."""

import dataclasses
import math


@dataclasses.dataclass
class RunCounters:
    """Totals since the run began, and the scalars of the steps since the last record.

    The names of the fields are stored in meta.json, and cannot change.
    """

    skipped: int = 0  # Steps that were not finite.
    overflows: int = 0  # Steps that only lowered the float16 loss scale.
    unreadable: int = 0  # Examples that were replaced.
    sums: dict[str, float] = dataclasses.field(default_factory=dict)  # Of finite values.
    counts: dict[str, int] = dataclasses.field(default_factory=dict)  # Of finite values.

    def add(self, scalars: dict[str, float]) -> None:
        """Adds a step's scalars to the next means."""
        for name, value in scalars.items():
            self.sums.setdefault(name, 0.0)
            self.counts.setdefault(name, 0)
            if math.isfinite(value):
                self.sums[name] += value
                self.counts[name] += 1

    def take_means(self) -> dict[str, float]:
        """Returns the mean of each scalar's finite values since the last call, or else NaN."""
        means = {}
        for name, total in self.sums.items():
            count = self.counts[name]
            means[name] = total / count if count else math.nan
        self.sums = {}
        self.counts = {}
        return means
