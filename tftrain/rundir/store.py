"""The numbered checkpoints of a run: finding, saving and pruning them."""

import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tftrain.console import log
from tftrain.errors import InputError, RunError, abbreviate
from tftrain.rundir import checkpoint, checkpoint_folders, locks
from tftrain.rundir.backup import identity
from tftrain.rundir.best import BestCheckpoint
from tftrain.rundir.checkpoint import Checkpoint, DamagedCheckpointError
from tftrain.rundir.ranking import Ranking
from tftrain.rundir.records import Records
from tftrain.rundir.run import RunDir

_MAX_NAMED_STEPS = 12
_MAX_NAMED_VARIABLES = 3


class CheckpointStore:
    """A run's checkpoints on disk: a folder for each saved step.

    Folders appear and vanish by renaming, so a reader never meets half of one.
    """

    def __init__(self, run: RunDir) -> None:
        self._run = run

    def folder(self, step: int) -> Path:
        """Returns where a step's checkpoint is, or would be."""
        return self._run.checkpoint_folder(step)

    def steps(self) -> list[int]:
        """Returns the saved steps in order, whether their checkpoints are intact or not."""
        return self._run.saved_steps()

    def has_best(self) -> bool:
        """Whether an evaluation has named a best step, even if best/ has since been lost."""
        if (self._run.best / checkpoint.META_FILE).exists():
            return True
        records = list(Records(self._run.eval).read().values())
        return bool(records and self._ranking().best(records))

    def read(self, which: str = "latest") -> Checkpoint:
        """Reads "latest" (the newest intact one), "best", or a step."""
        if which == "best":
            if not self.has_best():
                raise InputError(f"{self._run} has no best/ yet. Evaluate it, or use latest.")
            return BestCheckpoint(self._run, self._run.eval, self._ranking()).read()
        steps = self.steps()
        if not steps:
            raise InputError(f"{self._run} has no checkpoint yet. Train first.")
        if which == "latest":
            return self._read_newest_intact(steps)
        if not which.isdecimal() or int(which) not in steps:
            newest_steps = abbreviate(reversed(steps), _MAX_NAMED_STEPS)
            raise InputError(
                f"{self._run} has no checkpoint {which!r}. "
                f"Use latest, best or one of the steps {newest_steps}."
            )
        return self._read_step(int(which))

    def add(self, new: Checkpoint) -> None:
        """Writes a checkpoint, which becomes visible only once all of it is on the disk."""
        with checkpoint_folders.adding(self._run, new.step) as partial:
            checkpoint.write(partial, new)

    def clear_after(self, step: int) -> None:
        """Removes what killed saves left, and sets aside the damaged checkpoints past `step`."""
        checkpoint_folders.remove_leftovers(self._run)
        for saved_step in self.steps():
            if saved_step > step:
                folder = self.folder(saved_step)
                folder.rename(f"{folder}.damaged-{uuid.uuid4().hex[:8]}")

    def prune(self, keep: int) -> None:
        """Removes all checkpoints but the newest `keep`, or none if that is 0.

        Milestones stay too, and so does any checkpoint that a live evaluator has yet to score.
        """
        old_steps = self.steps()[:-keep] if keep else []
        spared = self.spared(old_steps)
        for step in old_steps:
            if step not in spared:
                checkpoint_folders.remove(self._run, step)

    def spared(self, steps: list[int]) -> list[int]:
        """Returns those of these saved steps that are milestones, or that an evaluator awaits."""
        if not steps:
            return []
        watched = [folder for folder in self._run.eval_folders() if locks.is_watched(folder)]
        records_per_watcher = [Records(folder).read() for folder in watched]
        return [
            step
            for step in steps
            if any(step not in records for records in records_per_watcher)
            or self._may_be_milestone(step)
        ]

    def _ranking(self) -> Ranking:
        values = self._run.read().values
        return Ranking(values["eval.metric"], values["eval.mode"])

    def _read_step(self, step: int) -> Checkpoint:
        return checkpoint.read(self._run.at_hand(self.folder(step)))

    def _read_newest_intact(self, steps: list[int]) -> Checkpoint:
        for step in reversed(steps):
            try:
                return self._read_step(step)
            except DamagedCheckpointError as error:
                log.warning("%s. Trying the checkpoint before it.", str(error).rstrip("."))
        has_backup = not self._run.is_copy and (self._run.path / identity.FILE).exists()
        way_on = "resume from the backup in an empty" if has_backup else "start again in another"
        raise DamagedCheckpointError(
            f"Every checkpoint in {self._run}/checkpoints is damaged. Restore one from a copy, "
            f"or {way_on} --workdir."
        )

    def _may_be_milestone(self, step: int) -> bool:
        try:
            return bool(checkpoint.read_meta(self.folder(step)).get("milestone"))
        except DamagedCheckpointError:
            return True  # Its weights may well be intact.


class BackgroundSaver:
    """Adds checkpoints to a store and prunes it, on a thread, while training continues.

    It has one save in flight at most, which bounds the memory that snapshots take.
    """

    def __init__(self, store: CheckpointStore, keep: int) -> None:
        self._store = store
        self._keep = keep
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="saver")
        self._pending: Future[None] | None = None

    def save(self, new: Checkpoint) -> None:
        """Waits for the save before it, and starts this one."""
        self.wait()
        self._pending = self._thread.submit(self._write, new)

    def raise_if_failed(self) -> None:
        """Raises the error of a save that has failed, and does not wait for one in flight."""
        if self._pending and self._pending.done():
            self.wait()

    def wait(self) -> None:
        """Waits for the save in flight, and raises its error, once."""
        pending = self._pending
        self._pending = None
        if pending:
            pending.result()

    def close(self) -> None:
        """Lets the save in flight finish, and ends the thread."""
        self._thread.shutdown()

    def _write(self, new: Checkpoint) -> None:
        # A finite gradient can still overflow a weight, and retention must not trade good
        # checkpoints for such a one.
        overflowed = [
            name for name, value in new.values.items() if not np.isfinite(np.asarray(value)).all()
        ]
        if overflowed:
            names = abbreviate(overflowed, _MAX_NAMED_VARIABLES)
            raise RunError(
                f"Step {new.step} was not saved, because {names} overflowed. Earlier checkpoints "
                "are intact. Lower optimizer.lr, or set train.clip_norm."
            )
        self._store.add(new)
        self._store.prune(self._keep)
