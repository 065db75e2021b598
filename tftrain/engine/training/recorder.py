"""All that the chief writes into the run directory while it trains."""

import contextlib
import time

import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.engine.inference.evaluator import Evaluation
from tftrain.rundir import locks
from tftrain.rundir.checkpoint import MODEL, Checkpoint
from tftrain.rundir.records import Record, Records, describe_evaluation
from tftrain.rundir.run import RunDir, RunManifest
from tftrain.rundir.scoreboard import Scoreboard
from tftrain.rundir.store import BackgroundSaver, CheckpointStore
from tftrain.rundir.summaries import Summaries


class Recorder:
    """The caller holds the trainer's lock."""

    def __init__(
        self, run: RunDir, config: ConfigDict, description: RunManifest, start: Checkpoint
    ) -> None:
        """Brings the directory back to the step that the run starts from."""
        self._run = run
        self._task_name = config.task
        self._is_profiling = False
        self._records = Records(run.train)
        self.scoreboard = Scoreboard(run, config.eval)
        store = CheckpointStore(run)
        store.clear_after(start.step)
        self._records.drop_after(start.step)
        for folder in run.eval_folders():
            with locks.records_lock(folder):
                Records(folder).drop_after(start.step)
        run.write(description)
        if start.step and start.step not in store.steps():  # A fork must not need its source again.
            store.add(start)
        self._saver = BackgroundSaver(store, config.checkpoint.keep)
        self._saved_at = time.monotonic()
        self._summaries = Summaries(run.train)
        self._summaries.text("config", run.config_file.read_text(encoding="utf-8"), start.step)

    def introduce(self, graph: tf.Graph) -> None:
        """Shows a new run's tower and hyperparameters in TensorBoard."""
        self._summaries.graph(graph)
        with contextlib.closing(Summaries(self._run.path)) as summaries:
            summaries.hyperparameters(self._run.read().values)

    def add_histograms(self, checkpoint: Checkpoint) -> None:
        self._summaries.histograms(checkpoint.section(MODEL), checkpoint.step)

    def profile(self, is_wanted: bool) -> None:
        """Starts or ends the profiler's trace."""
        if is_wanted and not self._is_profiling:
            tf.profiler.experimental.start(str(self._run.train))
        elif self._is_profiling and not is_wanted:
            tf.profiler.experimental.stop()
            log.info(f"The profiler's trace is in {self._run.train / 'plugins/profile'}")
        self._is_profiling = is_wanted

    def seconds_unsaved(self) -> float:
        self._saver.check()
        return time.monotonic() - self._saved_at

    def add_record(self, record: Record) -> None:
        self._summaries.scalars(record)
        self._records.append(record)

    def save(self, checkpoint: Checkpoint) -> None:
        self._saver.save(checkpoint)
        self._saved_at = time.monotonic()

    def add_evaluation(self, evaluation: Evaluation) -> None:
        self._saver.wait()  # No record without its checkpoint.
        record = self.scoreboard.add(evaluation.record, evaluation.checkpoint, evaluation.pictures)
        log.info(describe_evaluation(record, self._task_name))

    def finish(self) -> None:
        self._saver.wait()

    def close(self) -> None:
        self.profile(False)
        self._saver.close()
        self._summaries.close()
        self.scoreboard.close()
