"""All that the chief writes into the run directory while it trains."""

import contextlib
import time

import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.engine.inference.evaluator import Evaluation
from tftrain.rundir import best, locks
from tftrain.rundir.callbacks import Callbacks
from tftrain.rundir.charts import overview_of_training
from tftrain.rundir.checkpoint import MODEL, Checkpoint
from tftrain.rundir.early_stopping import EarlyStopping
from tftrain.rundir.examples import ScoredExamples, summarize
from tftrain.rundir.records import Record, Records, describe_evaluation
from tftrain.rundir.run import RunDir, RunManifest
from tftrain.rundir.scoreboard import Scoreboard
from tftrain.rundir.store import BackgroundSaver, CheckpointStore
from tftrain.rundir.summaries import Summaries
from tftrain.task import Task


class Recorder:
    """Writes a run's records, summaries and checkpoints. The caller holds the trainer's lock."""

    def __init__(
        self,
        run: RunDir,
        config: ConfigDict,
        manifest: RunManifest,
        start: Checkpoint,
        callbacks: Callbacks | None = None,
    ) -> None:
        """Brings the directory back to the step that the run starts from."""
        store = CheckpointStore(run)
        store.clear_after(start.step)
        _drop_results_after(run, start.step)
        self._examples = ScoredExamples(run, run.eval)
        if "eval" not in manifest.splits:
            # The daemon takes over, and is held to what the trainer has scored so far.
            self._examples.store(self._examples.stored() if start.step else None)
        run.write(manifest)
        if start.step and start.step not in store.steps():
            store.add(start)  # A fork must not need its source again.

        self.scoreboard = Scoreboard(run, config.eval, task=config.task)
        self.scoreboard.restore_best()  # Before retention can take the checkpoint that it needs.
        self._run = run
        self._callbacks = callbacks or Callbacks()
        self._manifest = manifest
        self._early_stopping = EarlyStopping.of(manifest.values)
        self._records = Records(run.train)
        self._saver = BackgroundSaver(store, config.checkpoint.keep)
        self._saved_at = time.monotonic()
        self._is_profiling = False
        self._summaries = Summaries(run.train)
        self._summaries.text("config", run.config_file.read_text(encoding="utf-8"), start.step)

    def note_evaluation_split(self, task: Task, *, allow_changes: bool) -> None:
        """Stores which examples `evaluate` is to score, if the trainer leaves that to it."""
        if "eval" in self._run.read().splits or (self._examples.stored() and not allow_changes):
            return
        try:
            summary = summarize(task.open_split("eval"))
        except Exception:  # Such a run needs no evaluation data, and a user's task may have none.
            summary = None
        self._examples.store(summary)

    def add_graph_and_hyperparameters(self, graph: tf.Graph) -> None:
        """Shows a new run's tower and config in TensorBoard."""
        self._summaries.graph(graph)
        with contextlib.closing(Summaries(self._run.path)) as summaries:
            summaries.hyperparameters(self._run.read().values)

    def add_histograms(self, checkpoint: Checkpoint) -> None:
        """Shows a histogram of each of the model's weights in TensorBoard."""
        self._summaries.histograms(checkpoint.section(MODEL), checkpoint.step)

    def add_record(self, record: Record) -> None:
        """Writes a training record to TensorBoard and metrics.jsonl, and tells the callbacks."""
        self._summaries.scalars(record | overview_of_training(record, self._manifest.task))
        self._records.append(record)
        self._callbacks.send(record, "train")

    def add_evaluation(self, evaluation: Evaluation) -> None:
        """Writes and logs an evaluation's record, and keeps its checkpoint if it is the best."""
        self.wait_for_save()  # No record without its checkpoint.
        record = self.scoreboard.add(
            evaluation.record,
            evaluation.checkpoint,
            evaluation.pictures,
            self._callbacks,
            evaluation.analysis,
        )
        log.info(describe_evaluation(record, self._manifest))

    def has_evaluation(self, step: int) -> bool:
        """Whether any process has scored the step with the run's own settings."""
        return step in self.scoreboard.records.read()

    def is_out_of_patience(self, step: int) -> bool:
        """Whether the stored evaluations end the run at this step, by `eval.patience`."""
        return self._early_stopping.ends_at(step, self.scoreboard.records.read())

    def set_profiling(self, *, enabled: bool) -> None:
        """Starts or ends the profiler's trace, unless it is in that state already."""
        if enabled == self._is_profiling:
            return
        if enabled:
            tf.profiler.experimental.start(str(self._run.train))
        else:
            tf.profiler.experimental.stop()
            log.info(f"The profiler's trace is in {self._run.train / 'plugins/profile'}")
        self._is_profiling = enabled

    def save(self, checkpoint: Checkpoint) -> None:
        """Starts to write a checkpoint in the background."""
        self._saver.save(checkpoint)
        self._saved_at = time.monotonic()

    def seconds_since_save(self) -> float:
        """Returns the time since the last save began, or since the start if there was none."""
        return time.monotonic() - self._saved_at

    def raise_if_save_failed(self) -> None:
        """Raises the error of the last save, without waiting for one that is under way."""
        self._saver.raise_if_failed()

    def wait_for_save(self) -> None:
        """Returns once the last checkpoint is on the disk, or raises the error of its save."""
        self._saver.wait()

    def close(self) -> None:
        """Ends a trace, lets a save that is under way finish, and closes the event files."""
        self.set_profiling(enabled=False)
        self._saver.close()
        self._summaries.close()
        self.scoreboard.close()


def _drop_results_after(run: RunDir, step: int) -> None:
    Records(run.train).drop_after(step)
    for folder in run.eval_folders():
        with locks.records_lock(folder):
            best.set_aside_after(run.best_folder(folder), step)
            Records(folder).drop_after(step)
