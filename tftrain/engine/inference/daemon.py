"""Evaluation outside the trainer: of one checkpoint, or of each as it appears."""

import contextlib
import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.config import resolve
from tftrain.console import log
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.distribute.devices import claim_devices
from tftrain.engine.inference.evaluator import Evaluation, Evaluator
from tftrain.engine.network import Network
from tftrain.errors import RunError
from tftrain.rundir import checkpoint, variants
from tftrain.rundir.checkpoint import Checkpoint, DamagedCheckpointError
from tftrain.rundir.records import Record, Records, describe_evaluation
from tftrain.rundir.run import RunDir, RunManifest
from tftrain.rundir.scoreboard import Scoreboard
from tftrain.rundir.store import CheckpointStore
from tftrain.task import Task


class RunScorer:
    """Scores a run's checkpoints into one folder of records, with the run's current config.

    Args:
        run: the work directory.
        folder: its eval/, or an eval-NAME/.
        make_task: makes the task of a resolved config.
        overrides: config keys that differ from the run's own, as typed.
        devices: as `--devices` names them.
    """

    # These two are made by `_build`, at the first evaluation.
    _evaluator: Evaluator
    _scoreboard: Scoreboard

    def __init__(
        self,
        run: RunDir,
        folder: Path,
        make_task: Callable[[ConfigDict], Task],
        overrides: Mapping[str, str],
        devices: str,
    ) -> None:
        self.run = run
        self.folder = folder
        self._make_task = make_task
        self._overrides = overrides
        self._cluster = Cluster(claim_devices(devices))
        self._built_for: RunManifest | None = None
        self._stack = contextlib.ExitStack()

    def score_once(self, which: str, predictions: Path | None = None) -> Record:
        """Returns the record of "latest", "best" or a step: the one that is there, or a new one.

        With `predictions`, it also writes the prediction for each example into that folder.
        """
        stored = CheckpointStore(self.run).read(which)
        earlier = Records(self.folder).read().get(stored.step)
        if earlier is not None and not predictions:
            return earlier
        evaluation = self._evaluate(stored)
        # Only after the evaluation, so that overrides that do not work leave no folder.
        variants.claim(self.run, self.folder, self._overrides)
        record = self._add_record(evaluation)
        if predictions:
            self._evaluator.write_predictions(evaluation, predictions)
        return record

    def score(self, stored: Checkpoint) -> None:
        """Evaluates a checkpoint, and adds its record to a folder that has been claimed."""
        self._add_record(self._evaluate(stored))

    def close(self) -> None:
        """Stops loading, and closes the event file."""
        self._stack.close()

    def _evaluate(self, stored: Checkpoint) -> Evaluation:
        manifest = self.run.read()
        if manifest != self._built_for:  # The trainer may be restarted with changes.
            self._build(manifest)
        return self._evaluator(stored)

    def _add_record(self, evaluation: Evaluation) -> Record:
        record = self._scoreboard.add(evaluation.record, evaluation.checkpoint, evaluation.pictures)
        # Retention may have spared this checkpoint for us, and the trainer may be gone by now.
        CheckpointStore(self.run).prune(self.run.read().values["checkpoint.keep"])
        return record

    def _build(self, manifest: RunManifest) -> None:
        self.close()
        config = resolve(manifest.values, self._overrides)
        if config.train.deterministic:
            tf.config.experimental.enable_op_determinism()
        task = self._make_task(config)
        task.classes = manifest.classes
        self._evaluator = Evaluator(task, Network(task, config), self._cluster, config)
        self._stack.callback(self._evaluator.close)
        self._scoreboard = Scoreboard(self.run, config.eval, self.folder)
        self._stack.callback(self._scoreboard.close)
        self._built_for = manifest


class Watcher:
    """Polls a run, which may not exist yet, until its final checkpoint has been scored.

    It scores each checkpoint once, the oldest first. With `newest_only`, it skips those that a
    newer one has overtaken.
    """

    def __init__(self, scorer: RunScorer, *, newest_only: bool) -> None:
        self._scorer = scorer
        self._run = scorer.run
        self._store = CheckpointStore(scorer.run)
        self._newest_only = newest_only
        self._scored: set[int] = set()  # The steps that had a record at the last look.
        self._damaged: dict[int, int] = {}  # Per step, when its folder was last modified.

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
            if pending:
                self._score(pending[0])
                deadline = time.monotonic() + patience
                continue
            if self._is_finished(saved_steps):
                return True
            seconds_left = deadline - time.monotonic()
            if seconds_left <= 0:
                return False
            time.sleep(min(poll_seconds, seconds_left))

    def _show_new_records(self) -> bool:
        """Logs the records that any process has added. Returns whether their number has grown."""
        records = Records(self._scorer.folder).read()
        for step in sorted(records.keys() - self._scored):
            log.info(describe_evaluation(records[step], self._run.read().task))
        has_grown = len(records) > len(self._scored)
        self._scored = set(records)
        return has_grown

    def _pending(self, saved_steps: list[int]) -> list[int]:
        wanted = saved_steps[-1:] if self._newest_only else saved_steps
        return [step for step in wanted if step not in self._scored and not self._is_damaged(step)]

    def _score(self, step: int) -> None:
        folder = self._store.folder(step)
        try:
            stored = checkpoint.read(folder)
        except DamagedCheckpointError as error:
            # If it is gone, retention took it before this evaluator announced itself.
            if folder.exists():
                log.warning("Not scored: %s", error)
                self._damaged[step] = self._modified_at(step)
            return
        self._scorer.score(stored)

    def _is_finished(self, saved_steps: list[int]) -> bool:
        """Whether the final checkpoint is among these, of which none is pending."""
        if not saved_steps:
            return False
        final = self._run.read().steps
        if final not in saved_steps:
            return False
        if final not in self._scored:
            raise RunError(
                f"The final checkpoint, step {final}, is damaged. Run the trainer again."
            )
        return True

    def _is_damaged(self, step: int) -> bool:
        """Tells a damaged checkpoint from the one that a resumed trainer puts in its place."""
        return self._damaged.get(step) == self._modified_at(step)

    def _modified_at(self, step: int) -> int:
        try:
            return self._store.folder(step).stat().st_mtime_ns
        except FileNotFoundError:
            return 0
