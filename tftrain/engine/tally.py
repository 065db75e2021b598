"""The counts and running means of a run. They are saved with it, so a resume logs the same."""

import dataclasses
import math


@dataclasses.dataclass
class Tally:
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
