"""The results of evaluations: their records, their curves and the best checkpoint."""

from pathlib import Path

from ml_collections import ConfigDict

from tftrain.metrics.analysis import Analysis
from tftrain.rundir import files, locks
from tftrain.rundir.best import BestCheckpoint
from tftrain.rundir.callbacks import Callbacks
from tftrain.rundir.charts import overview_of_evaluation
from tftrain.rundir.checkpoint import Checkpoint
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
        task: the value of that key, which decides the charts that TensorBoard opens on.
    """

    def __init__(
        self, run: RunDir, settings: ConfigDict, folder: Path | None = None, task: str = ""
    ) -> None:
        self._task = task
        self.folder = folder or run.eval
        self.records = Records(self.folder)
        self.ranking = Ranking(settings.metric, settings.mode)
        self.best_checkpoint = BestCheckpoint(run, self.folder, self.ranking)
        self._summaries: Summaries | None = None

    def add(
        self,
        record: Record,
        scored: Checkpoint,
        pictures: Arrays | None = None,
        callbacks: Callbacks | None = None,
        analysis: Analysis | None = None,
    ) -> Record:
        """Adds a record with the best values so far, unless its step has one already.

        Either way, the callbacks get the step's record. Its kind is the name of the folder.

        Returns:
            The step's record: this one, or the one that another process added first.
        """
        callbacks = callbacks or Callbacks()
        with files.writing(self.folder), locks.records_lock(self.folder):
            earlier = self.records.read()
            if record["step"] in earlier:
                self.best_checkpoint.update(earlier, scored)
                callbacks.send(earlier[record["step"]], self.folder.name)
                return earlier[record["step"]]
            record = record | self._best_values([*earlier.values(), record])
            self.best_checkpoint.update(earlier | {record["step"]: record}, scored)
            self._write_summaries(record, pictures or {}, analysis)
            callbacks.send(record, self.folder.name)
            # Last, so that a kill before here leads to the step being scored again, in full.
            self.records.append(record)
        return record

    def restore_best(self) -> None:
        """Brings best/ into line with the records, if there are any."""
        if self.records.path.exists():
            with files.writing(self.folder), locks.records_lock(self.folder):
                self.best_checkpoint.update(self.records.read())

    def best(self) -> Record | None:
        """Returns the best record, if any has a finite value."""
        return self.ranking.best(list(self.records.read().values()))

    def close(self) -> None:
        """Closes the event file."""
        if self._summaries:
            self._summaries.close()

    def _write_summaries(self, record: Record, pictures: Arrays, analysis: Analysis | None) -> None:
        if self._summaries is None:  # A run that is never evaluated gets no event file.
            self._summaries = Summaries(self.folder)
        # TensorBoard gives a tag to one kind of summary, and classifiers draw their "examples".
        taken = {"examples", *pictures} - {"step"}
        scalars = {f"{name}_scored" if name in taken else name: record[name] for name in record}
        overview = overview_of_evaluation(record, self._task) if self._task else {}
        self._summaries.scalars(scalars | overview)
        self._summaries.pictures(pictures, record["step"])
        if analysis:
            self._summaries.analysis(analysis, record["step"])

    def _best_values(self, records: list[Record]) -> Record:
        """Returns "best/NAME" for each metric of the last record."""
        values = {}
        for name in metrics_of(records[-1]):
            best = self.ranking.best(records, name) or {}
            values[f"best/{name}"] = best.get(name)
        return values
