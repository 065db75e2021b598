"""Where a run ends: at its length, or when `eval.patience` has run out."""

import dataclasses
from collections.abc import Mapping

from tftrain.config import Flat
from tftrain.rundir.ranking import Ranking
from tftrain.rundir.records import Record, Records
from tftrain.rundir.run import RunDir


@dataclasses.dataclass(frozen=True)
class EarlyStopping:
    """Decides from a run's evaluation records whether it has stopped improving.

    Nothing else is stored or remembered, so the trainer, the daemon and `status` agree, and a kill
    changes nothing.

    Attributes:
        patience: the number of evaluations without a new best that ends the run, or 0 for none.
        interval: the number of steps between the trainer's evaluations.
        ranking: says which record is the best.
    """

    patience: int
    interval: int
    ranking: Ranking

    @classmethod
    def of(cls, values: Flat) -> "EarlyStopping":
        """Reads the rule from a config's values. Those of an earlier release have no patience."""
        ranking = Ranking(values["eval.metric"], values["eval.mode"])
        return cls(values.get("eval.patience", 0), values["eval.every"], ranking)

    def ends_at(self, step: int, records: Mapping[int, Record]) -> bool:
        """Whether the step has been evaluated, and that has used up the patience."""
        if not self.patience or not self.interval or step % self.interval or step not in records:
            return False
        # A daemon also scores checkpoints that the clock or a signal made. If those counted, the
        # end would depend on the machine's speed and on kills.
        steps = [each for each in sorted(records) if each <= step and each % self.interval == 0]
        best = self.ranking.best([records[each] for each in steps])
        since_best = [each for each in steps if best is None or each > best["step"]]
        return len(since_best) >= self.patience


def final_step(run: RunDir, saved_steps: list[int]) -> int:
    """Returns the step at which a run with these checkpoints ended early, or else its length."""
    manifest = run.read()
    if not saved_steps or not manifest.values.get("eval.patience"):
        return manifest.steps
    newest = saved_steps[-1]
    has_ended = EarlyStopping.of(manifest.values).ends_at(newest, Records(run.eval).read())
    return newest if has_ended else manifest.steps
