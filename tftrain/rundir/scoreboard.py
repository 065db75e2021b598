"""The results of evaluations: their records, their curves and the best checkpoint."""

import dataclasses
from pathlib import Path

from ml_collections import ConfigDict

from tftrain.rundir import checkpoint, locks
from tftrain.rundir.checkpoint import Checkpoint, DamagedCheckpointError
from tftrain.rundir.ranking import Ranking
from tftrain.rundir.records import Record, Records, metrics_of
from tftrain.rundir.run import RunDir
from tftrain.rundir.summaries import Summaries
from tftrain.task import Arrays


class Scoreboard:
    """Adds evaluations to a folder of records, and keeps the checkpoint of the best one.

    It holds no result in memory: the trainer and a daemon share the folder, and either may be
    restarted.

    Args:
        run: the work directory.
        settings: the config's eval section.
        folder: the run's eval/, which is the default, or an eval-NAME/.
    """

    def __init__(self, run: RunDir, settings: ConfigDict, folder: Path | None = None) -> None:
        self.folder = folder or run.eval
        # Scores under other settings cannot be compared with the run's own.
        self.best_folder = run.best if self.folder == run.eval else self.folder / "best"
        self.records = Records(self.folder)
        self.ranking = Ranking(settings.metric, settings.mode)
        self._summaries: Summaries | None = None

    def add(self, record: Record, scored: Checkpoint, pictures: Arrays | None = None) -> Record:
        """Adds a record with the best values so far, unless its step has one already.

        Returns:
            The step's record: this one, or the one that another process added first.
        """
        with locks.records_lock(self.folder):
            earlier = self.records.read()
            if record["step"] in earlier:
                return earlier[record["step"]]
            record = record | self._best_values([*earlier.values(), record])
            if self.ranking.best([self.best() or {}, record]) is record:
                best = dataclasses.replace(scored, meta=scored.meta | {"record": record})
                checkpoint.write(self.best_folder, best)
            self._write_summaries(record, pictures or {})
            # Last, so that a kill before here leads to the step being scored again, in full.
            self.records.append(record)
        return record

    def best(self) -> Record | None:
        """Returns the record of the best checkpoint, if there is one."""
        try:
            return checkpoint.read_meta(self.best_folder).get("record")
        except DamagedCheckpointError:
            return None

    def close(self) -> None:
        """Closes the event file."""
        if self._summaries:
            self._summaries.close()

    def _write_summaries(self, record: Record, pictures: Arrays) -> None:
        if self._summaries is None:  # A run that is never evaluated gets no event file.
            self._summaries = Summaries(self.folder)
        self._summaries.scalars(record)
        self._summaries.pictures(pictures, record["step"])

    def _best_values(self, records: list[Record]) -> Record:
        """Returns "best/NAME" for each metric of the last record."""
        values = {}
        for name in metrics_of(records[-1]):
            best = self.ranking.best(records, name) or {}
            values[f"best/{name}"] = best.get(name)
        return values
