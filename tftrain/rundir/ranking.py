"""Which evaluation is the best: by what metric, and in which direction."""

import dataclasses
import math
from collections.abc import Sequence

from tftrain.metrics.direction import direction_of
from tftrain.rundir.records import Record, metrics_of

SCORE = "score"  # The field of a record that repeats the task's first metric.


@dataclasses.dataclass(frozen=True)
class Ranking:
    """Ranks the records of evaluations, by the keys `eval.metric` and `eval.mode`.

    It needs nothing but the records, so it also ranks those of a stored run.
    """

    metric: str
    mode: str

    def best(self, records: Sequence[Record], name: str | None = None) -> Record | None:
        """Returns the first record with the best finite value of `name`, or of `eval.metric`."""
        return next(iter(self.best_first(records, name)), None)

    def best_first(self, records: Sequence[Record], name: str | None = None) -> list[Record]:
        """Sorts the records that have a finite value. Ties keep their order."""
        field = name or self.metric
        finite = [record for record in records if _is_finite(record.get(field))]
        is_higher_better = self._direction(field, records) != "min"
        return sorted(finite, key=lambda record: record[field], reverse=is_higher_better)

    def describe(self, records: Sequence[Record]) -> str:
        """Returns one line, such as "Best: the highest top1". Any record shows the names."""
        name = _real_name(self.metric, records)
        direction = self._direction(self.metric, records)
        if direction is None:
            return (
                f"Best: the highest {name}. The name does not tell whether that is right: "
                "if lower is better, set eval.mode=min."
            )
        line = f"Best: the {'lowest' if direction == 'min' else 'highest'} {name}"
        return line if self.mode == "auto" else f"{line}, by eval.mode={self.mode}"

    def describe_record(self, record: Record) -> str:
        """Returns text such as "step 200 (top1 0.93)"."""
        name = _real_name(self.metric, [record])
        return f"step {record['step']} ({name} {record[self.metric]:.4g})"

    def _direction(self, field: str, records: Sequence[Record]) -> str | None:
        name = _real_name(field, records)
        if self.mode != "auto" and name == _real_name(self.metric, records):
            return self.mode
        return direction_of(name)


def _real_name(field: str, records: Sequence[Record]) -> str:
    """Returns the name of the metric that "score" repeats, unless the task has its own "score"."""
    if field != SCORE or not records:
        return field
    first = next((name for name in metrics_of(records[-1]) if name != SCORE), SCORE)
    for record in records:
        if _is_finite(record.get(SCORE)) and record.get(first, record[SCORE]) != record[SCORE]:
            return SCORE
    return first


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
