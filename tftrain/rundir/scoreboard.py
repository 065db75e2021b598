"""The results of evaluations: their records, their curves and the best checkpoint."""

import dataclasses
import math
from pathlib import Path

from ml_collections import ConfigDict

from tftrain.rundir import checkpoint, locks
from tftrain.rundir.checkpoint import Checkpoint, DamagedCheckpointError
from tftrain.rundir.records import Record, Records, metrics_of
from tftrain.rundir.run import RunDir
from tftrain.rundir.summaries import Summaries
from tftrain.task import Arrays


class Scoreboard:
    """Keeps nothing in memory: the trainer and a daemon share it, and either may be restarted."""

    def __init__(self, run: RunDir, settings: ConfigDict, folder: Path | None = None) -> None:
        """`settings` is the config's eval section; `folder` is eval/ or an eval-NAME/."""
        self.folder = folder or run.eval
        # Scores under other settings cannot be compared with the run's own.
        self.best_folder = run.best if self.folder == run.eval else self.folder / "best"
        self.records = Records(self.folder)
        self._settings = settings
        self._summaries: Summaries | None = None

    def add(self, record: Record, scored: Checkpoint, pictures: Arrays | None = None) -> Record:
        """Returns the step's record: this one, or the one that another process added first."""
        with locks.records_lock(self.folder):
            earlier = self.records.read()
            if record["step"] in earlier:
                return earlier[record["step"]]
            record = record | self._best_values([*earlier.values(), record])
            if self._is_new_best(record):
                best = dataclasses.replace(scored, meta=scored.meta | {"record": record})
                checkpoint.write(self.best_folder, best)
            self._summaries = self._summaries or Summaries(self.folder)
            self._summaries.scalars(record)
            self._summaries.pictures(pictures or {}, record["step"])
            # Last, so that a kill before here leads to the step being scored again, in full.
            self.records.append(record)
        return record

    def best(self) -> Record | None:
        try:
            return checkpoint.read_meta(self.best_folder).get("record")
        except DamagedCheckpointError:
            return None

    def close(self) -> None:
        if self._summaries:
            self._summaries.close()

    def _merit(self, record: Record, name: str) -> float:
        """Higher is better, and NaN is worst."""
        value = record.get(name)
        if value is None or not math.isfinite(value):
            return -math.inf
        mode = self._settings.mode if name == self._settings.metric else "auto"
        return -value if mode == "min" or (mode == "auto" and "loss" in name) else value

    def _is_new_best(self, record: Record) -> bool:
        metric = self._settings.metric
        return self._merit(record, metric) > self._merit(self.best() or {}, metric)

    def _best_values(self, records: list[Record]) -> Record:
        values = {}
        for name in metrics_of(records[-1]):
            merits = [self._merit(record, name) for record in records]
            values[f"best/{name}"] = records[merits.index(max(merits))].get(name)
        return values
