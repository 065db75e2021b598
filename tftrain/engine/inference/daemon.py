"""Evaluation outside the trainer: of one checkpoint, or of each as it appears."""

import contextlib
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
    """Scores a run's checkpoints into one folder of records, with its current config."""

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
        self._open = contextlib.ExitStack()

    def evaluate(self, stored: Checkpoint) -> Evaluation:
        description = self.run.read()
        if description != self._built_for:  # The trainer may be restarted with changes.
            self._build(description)
        evaluation = self._evaluator(stored)
        assert evaluation
        return evaluation

    def score_once(self, which: str, predictions: Path | None = None) -> Record:
        """Returns a checkpoint's record: the one that is there, or a new one."""
        stored = CheckpointStore(self.run).read(which)
        record = Records(self.folder).read().get(stored.step)
        if record is None or predictions:
            evaluation = self.evaluate(stored)
            variants.claim(self.run, self.folder, self._overrides)
            record = self.record(evaluation)
            if predictions:
                self._evaluator.write_predictions(evaluation, predictions)
        return record

    def record(self, evaluation: Evaluation) -> Record:
        record = self._scoreboard.add(evaluation.record, evaluation.checkpoint, evaluation.pictures)
        # Retention may have spared this checkpoint for us, and the trainer may be gone by now.
        CheckpointStore(self.run).prune(self.run.read().values["checkpoint.keep"])
        return record

    def close(self) -> None:
        self._open.close()

    def _build(self, description: RunManifest) -> None:
        self.close()
        config = resolve(description.values, self._overrides)
        if config.train.deterministic:
            tf.config.experimental.enable_op_determinism()
        task = self._make_task(config)
        task.classes = description.classes
        self._evaluator = Evaluator(task, Network(task, config), self._cluster, config)
        self._open.callback(self._evaluator.close)
        self._scoreboard = Scoreboard(self.run, config.eval, self.folder)
        self._open.callback(self._scoreboard.close)
        self._built_for = description


class Watcher:
    """Polls a run, which may not exist yet, until its final checkpoint has been scored."""

    def __init__(self, scorer: RunScorer, newest_only: bool) -> None:
        self._scorer = scorer
        self._run = scorer.run
        self._store = CheckpointStore(scorer.run)
        self._newest_only = newest_only
        self._steps: list[int] = []
        self._shown: set[int] = set()
        self._damaged: dict[int, int] = {}  # Per step, when its folder was last modified.

    def watch(self, poll_seconds: float, timeout_seconds: float) -> bool:
        """Returns whether it saw the end of the run. A timeout of 0 is none."""
        last_news = time.monotonic()
        while True:
            shown = len(self._shown)
            pending = self._pending()
            if pending:
                self._score(pending[0])
            if pending or len(self._shown) > shown:
                last_news = time.monotonic()
            if pending:
                continue
            if self._is_over():
                return True
            left = (
                last_news + timeout_seconds - time.monotonic() if timeout_seconds else poll_seconds
            )
            if left <= 0:
                return False
            time.sleep(min(poll_seconds, left))

    def _pending(self) -> list[int]:
        """Also shows the records that the trainer, or an earlier evaluator, has written."""
        self._steps = self._store.steps() if self._run.exists() else []
        records = Records(self._scorer.folder).read()
        for step in sorted(records.keys() - self._shown):
            log.info(describe_evaluation(records[step], self._run.read().task))
        self._shown = set(records)
        steps = self._steps[-1:] if self._newest_only else self._steps
        return [s for s in steps if s not in records and self._damaged.get(s) != self._stamp(s)]

    def _score(self, step: int) -> None:
        try:
            stored = checkpoint.read(self._store.folder(step))
        except DamagedCheckpointError as error:
            # If it is gone, retention took it before this evaluator announced itself.
            if self._store.folder(step).exists():
                log.warning("Not scored: %s", error)
                self._damaged[step] = self._stamp(step)
            return
        self._scorer.record(self._scorer.evaluate(stored))

    def _is_over(self) -> bool:
        # From the listing that `_pending` saw, so a checkpoint that came since is not missed.
        final = self._run.read().steps if self._steps else None
        if final not in self._steps:
            return False
        if final not in self._shown:
            raise RunError(
                f"The final checkpoint, step {final}, is damaged. Run the trainer again."
            )
        return True

    def _stamp(self, step: int) -> int:
        """Tells a damaged checkpoint from the one that a resumed trainer puts in its place."""
        try:
            return self._store.folder(step).stat().st_mtime_ns
        except FileNotFoundError:
            return 0
