"""Evaluation outside the trainer: of one checkpoint, or of each as it appears."""

import contextlib
import errno
import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from ml_collections import ConfigDict

from tftrain.config import resolve
from tftrain.config.loading import kept_on_resume, with_values
from tftrain.console import log
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.distribute.devices import Devices
from tftrain.engine.inference.evaluator import Evaluation, Evaluator
from tftrain.engine.kernels import choose_kernels
from tftrain.engine.network import Network
from tftrain.errors import InputError, OutageError, RunError
from tftrain.loading import patience
from tftrain.rundir import checkpoint, variants
from tftrain.rundir.callbacks import Callbacks
from tftrain.rundir.checkpoint import Checkpoint, DamagedCheckpointError
from tftrain.rundir.early_stopping import final_step
from tftrain.rundir.evaluation_files import EvaluationFiles
from tftrain.rundir.examples import ScoredExamples, Summary, summarize
from tftrain.rundir.records import Record, Records, describe_evaluation
from tftrain.rundir.run import RunDir, RunManifest
from tftrain.rundir.scoreboard import Scoreboard
from tftrain.rundir.store import CheckpointStore
from tftrain.task import Split, Task, open_split

T = TypeVar("T")

_READ_ONLY_ERRNOS = (errno.EROFS, errno.EACCES, errno.EPERM)


class OtherModelError(InputError):
    """A checkpoint was saved before the run's model was changed."""


class LostSplitError(InputError):
    """The evaluation split could be listed earlier in the run, and cannot be now."""


class RunScorer:
    """Scores a run's checkpoints into one folder of records, with the run's current config.

    Args:
        run: the work directory.
        folder: its eval/, or an eval-NAME/.
        make_task: makes the task of a resolved config.
        overrides: config keys that differ from the run's own, as typed.
        devices: where to score.
    """

    # These are made by `_build`, at the first evaluation.
    _evaluator: Evaluator
    _summary: Summary  # Of the evaluator's split.
    _scoreboard: Scoreboard
    _callbacks: Callbacks

    def __init__(
        self,
        run: RunDir,
        folder: Path,
        make_task: Callable[[ConfigDict], Task],
        overrides: Mapping[str, str],
        devices: Devices,
    ) -> None:
        self.run = run
        self.folder = folder
        self._make_task = make_task
        self._overrides = overrides
        self._cluster = Cluster(devices)
        self._built_for: RunManifest | None = None
        self._examples = ScoredExamples(run, folder)
        self._stack = contextlib.ExitStack()

    def score_once(self, which: str, files: EvaluationFiles | None = None) -> Record:
        """Returns the record of "latest", "best" or a step: the one that is there, or a new one.

        With `files`, it also writes those. In a run that is read-only, a new record is returned
        without being stored.
        """
        stored = CheckpointStore(self.run).read(which)
        scoreboard = self._make_scoreboard(self.run.read())
        record = scoreboard.records.read().get(stored.step)
        if record and not files and not scoreboard.best_checkpoint.awaits(stored.step):
            self._unless_read_only(scoreboard.restore_best)
            log.info(
                f"Step {stored.step} has been scored before, and this is that record. To score it "
                "again, as after a change to the task's code, pass a new --name=NAME."
            )
            return record
        self._prepare()
        if files:
            self._evaluator.check_files(files)
        # For predictions alone the rows are not kept, so that a lack of memory costs no record.
        evaluation = self._evaluate(stored, keep_rows=bool(files and files.report))
        record = self._unless_read_only(lambda: self._add_record(evaluation)) or record
        if files:
            self._evaluator.write_files(evaluation, files)
        return record or evaluation.record

    def score(self, stored: Checkpoint) -> None:
        """Evaluates a checkpoint, and adds its record.

        Raises:
            OtherModelError: the checkpoint does not fit the run's current config.
            OutageError, LostSplitError: the data is away.
        """
        self._prepare()
        if misfit := self._evaluator.misfit(stored):
            raise OtherModelError(misfit)
        self._add_record(self._evaluate(stored))

    def close(self) -> None:
        """Stops loading, and closes the event file. Another evaluation would open them anew."""
        self._built_for = None
        self._stack.close()

    def _prepare(self) -> None:
        manifest = self.run.read()
        if manifest != self._built_for:  # The trainer may be restarted with changes.
            self._build(manifest)

    def _evaluate(self, stored: Checkpoint, *, keep_rows: bool = False) -> Evaluation:
        evaluation = self._evaluator(stored, keep_rows=keep_rows)
        self._examples.check_count(evaluation.record)
        return evaluation

    def _add_record(self, evaluation: Evaluation) -> Record:
        # Only after the evaluation, so that overrides that do not work leave no folder.
        variants.claim(self.run, self.folder, self._overrides)
        self._examples.claim(self._summary)
        earlier = self._scoreboard.records.read()
        # A step is also scored for its predictions, or to restore best/, and that is no news.
        callbacks = None if evaluation.checkpoint.step in earlier else self._callbacks
        record = self._scoreboard.add(
            evaluation.record,
            evaluation.checkpoint,
            evaluation.pictures,
            callbacks,
            evaluation.analysis,
        )
        if not earlier:
            log.info(self._scoreboard.ranking.describe([record]))
        return record

    def _unless_read_only(self, write: Callable[[], T]) -> T | None:
        if self.run.is_copy or not variants.is_writable(self.folder):
            return None
        try:
            return write()
        except RunError as error:  # Permissions do not tell of every file system.
            if getattr(error.__cause__, "errno", None) in _READ_ONLY_ERRNOS:
                return None
            raise

    def _make_scoreboard(self, manifest: RunManifest) -> Scoreboard:
        config = resolve(manifest.values, self._overrides)
        return Scoreboard(self.run, config.eval, self.folder, config.task)

    def _build(self, manifest: RunManifest) -> None:
        self.close()
        config = resolve(manifest.values, self._overrides)
        if kept := kept_on_resume(config, manifest.config):  # A user's task is only known now.
            config = with_values(config, kept)
        self._callbacks = Callbacks(config.log.callback)
        patience.configure(config)
        choose_kernels(config)
        task = self._make_task(config)
        task.classes = manifest.classes
        task._use_definition(self.run.at_hand(self.run.definition))
        split = self._open_split(task)
        self._summary = summarize(split)
        self._examples.check(self._summary)
        self._evaluator = Evaluator(task, Network(task, config), self._cluster, config, split)
        self._stack.callback(self._evaluator.close)
        self._scoreboard = self._make_scoreboard(manifest)
        self._stack.callback(self._scoreboard.close)
        self._built_for = manifest

    def _open_split(self, task: Task) -> Split:
        try:
            return open_split(task, "eval")
        except (InputError, OSError) as error:
            if self._examples.stored():
                raise LostSplitError(str(error)) from None
            raise


class Watcher:
    """Polls a run, which may not exist yet, until its final checkpoint has been scored.

    It scores each checkpoint once, the oldest first. With `newest_only`, it skips those that a
    newer one has overtaken. While the data is away, it waits.
    """

    def __init__(self, scorer: RunScorer, *, newest_only: bool) -> None:
        self._scorer = scorer
        self._run = scorer.run
        self._store = CheckpointStore(scorer.run)
        self._newest_only = newest_only
        self._scored: set[int] = set()  # The steps that had a record at the last look.
        self._skipped: dict[int, int] = {}  # Per step, when its folder was last modified.
        self._outage = ""  # Why the data cannot be read, for as long as it is away.

    def watch(self, poll_seconds: float, timeout_seconds: float) -> bool:
        """Returns True at the end of the run, or False after `timeout_seconds` with nothing new.

        A timeout of 0 is none.
        """
        patience = timeout_seconds or math.inf
        deadline = time.monotonic() + patience
        while True:
            # One listing serves the whole round, so a checkpoint that comes during it is not
            # taken for the end of the run before it has been scored.
            saved_steps = self._store.steps() if self._run.exists() else []
            if self._show_new_records():
                deadline = time.monotonic() + patience
            pending = self._pending(saved_steps)
            if pending and self._deal_with(pending[0]):
                deadline = time.monotonic() + patience
                continue
            if not pending and self._is_finished(saved_steps):
                return True
            seconds_left = deadline - time.monotonic()
            if seconds_left <= 0:
                return False
            time.sleep(min(poll_seconds, seconds_left))

    def _show_new_records(self) -> bool:
        """Logs the records that any process has added. Returns whether their number has grown."""
        records = Records(self._scorer.folder).read()
        for step in sorted(records.keys() - self._scored):
            log.info(describe_evaluation(records[step], self._run.read()))
        has_grown = len(records) > len(self._scored)
        self._scored = set(records)
        return has_grown

    def _pending(self, saved_steps: list[int]) -> list[int]:
        wanted = saved_steps[-1:] if self._newest_only else saved_steps
        return [step for step in wanted if step not in self._scored and not self._is_skipped(step)]

    def _deal_with(self, step: int) -> bool:
        """Scores a checkpoint or skips it for good. Returns False if the data is away."""
        folder = self._store.folder(step)
        try:
            self._scorer.score(checkpoint.read(folder))
        except (DamagedCheckpointError, OtherModelError) as error:
            # If it is gone, retention took it before this evaluator announced itself.
            if folder.exists():
                log.warning("Not scored: %s", error)
                self._skipped[step] = self._modified_at(step)
            return True
        except (OutageError, InputError) as error:
            # Data that is only partly back looks like other data.
            if not self._outage and not isinstance(error, OutageError | LostSplitError):
                raise
            if str(error) != self._outage:
                log.warning(f"Step {step} will be scored when the data is back. {error}")
            self._outage = str(error)
            self._scorer.close()  # Nothing that was loaded during the outage is used.
            return False
        self._outage = ""
        # Retention may have spared this checkpoint for us, and the trainer may be gone by now.
        self._store.prune(self._run.read().values["checkpoint.keep"])
        return True

    def _is_finished(self, saved_steps: list[int]) -> bool:
        """Whether the final checkpoint is among these, of which none is pending."""
        if not saved_steps:
            return False
        final = final_step(self._run, saved_steps)
        if final not in saved_steps:
            return False
        if final not in self._scored:
            raise RunError(
                f"The final checkpoint, step {final}, is damaged or of another model. "
                "Run the trainer again, or check the model.* keys."
            )
        return True

    def _is_skipped(self, step: int) -> bool:
        """Tells a skipped checkpoint from the one that a resumed trainer puts in its place."""
        return self._skipped.get(step) == self._modified_at(step)

    def _modified_at(self, step: int) -> int:
        try:
            return self._store.folder(step).stat().st_mtime_ns
        except FileNotFoundError:
            return 0
