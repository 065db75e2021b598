"""The numbered checkpoints of a run: finding, adding and removing them."""

import contextlib
import shutil
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tftrain.console import log
from tftrain.errors import InputError, RunError, abbreviate
from tftrain.rundir import checkpoint, files, locks
from tftrain.rundir.checkpoint import Checkpoint, DamagedCheckpointError
from tftrain.rundir.records import Records
from tftrain.rundir.run import RunDir


class CheckpointStore:
    """Folders appear and vanish by renaming, so a reader never meets half of one."""

    def __init__(self, run: RunDir) -> None:
        self._run = run

    def folder(self, step: int) -> Path:
        return self._run.checkpoints / f"{step:08d}"

    def steps(self) -> list[int]:
        paths = self._run.checkpoints.glob("*")
        return sorted(int(path.name) for path in paths if path.name.isdecimal())

    def read(self, which: str = "latest") -> Checkpoint:
        """Reads "latest" (the newest whole one), "best", or a step."""
        steps = self.steps()
        if which == "best":
            if not (self._run.best / "meta.json").exists():
                raise InputError(f"{self._run.path} has no best/ yet. Evaluate it, or use latest.")
            return checkpoint.read(self._run.best)
        if not steps:
            raise InputError(f"{self._run.path} has no checkpoint yet. Train first.")
        if which == "latest":
            return self._newest_whole(steps)
        if not which.isdecimal() or int(which) not in steps:
            raise InputError(
                f"{self._run.path} has no checkpoint {which!r}. "
                f"Use latest, best or one of the steps {abbreviate(reversed(steps), 12)}."
            )
        return checkpoint.read(self.folder(int(which)))

    def _newest_whole(self, steps: list[int]) -> Checkpoint:
        for step in reversed(steps):
            try:
                return checkpoint.read(self.folder(step))
            except DamagedCheckpointError as error:
                log.warning("%s. Trying the checkpoint before it.", str(error).rstrip("."))
        raise DamagedCheckpointError(
            f"Every checkpoint in {self._run.checkpoints} is damaged. Restore one from a copy, "
            "or start again in another --workdir."
        )

    def add(self, new: Checkpoint) -> None:
        partial = self._run.checkpoints / f".partial-{uuid.uuid4().hex}"
        try:
            checkpoint.write(partial, new)
            with files.writing(self.folder(new.step)):
                partial.rename(self.folder(new.step))
                files.sync(self._run.checkpoints)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def clear_after(self, step: int) -> None:
        """Removes what killed saves left, and sets aside the damaged checkpoints past `step`."""
        for pattern in (".partial-*", ".removed-*"):
            for path in self._run.checkpoints.glob(pattern):
                shutil.rmtree(path, ignore_errors=True)
        for later in (each for each in self.steps() if each > step):
            folder = self.folder(later)
            folder.rename(f"{folder}.damaged-{uuid.uuid4().hex[:8]}")

    def prune(self, keep: int) -> None:
        """Keeps the newest few, milestones, and all that a live evaluator has yet to score."""
        old = self.steps()[:-keep] if keep else []
        if not old:
            return
        watched = [folder for folder in self._run.eval_folders() if locks.is_watched(folder)]
        scored = [Records(folder).read() for folder in watched]
        for step in old:
            if all(step in records for records in scored) and not self._is_milestone(step):
                removed = self._run.checkpoints / f".removed-{uuid.uuid4().hex}"
                # The trainer and the evaluator both prune; the other may have been faster.
                with contextlib.suppress(FileNotFoundError):
                    self.folder(step).rename(removed)
                    shutil.rmtree(removed, ignore_errors=True)

    def _is_milestone(self, step: int) -> bool:
        try:
            return bool(checkpoint.read_meta(self.folder(step)).get("milestone"))
        except DamagedCheckpointError:
            return False


class BackgroundSaver:
    """Has one save in flight at most, which bounds the memory that snapshots take."""

    def __init__(self, store: CheckpointStore, keep: int) -> None:
        self._store = store
        self._keep = keep
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="saver")
        self._pending: Future[None] | None = None

    def save(self, checkpoint: Checkpoint) -> None:
        self.wait()
        self._pending = self._thread.submit(self._write, checkpoint)

    def check(self) -> None:
        """Raises the error of a save that has failed."""
        if self._pending and self._pending.done():
            self.wait()

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def close(self) -> None:
        self._thread.shutdown()

    def _write(self, checkpoint: Checkpoint) -> None:
        # A finite gradient can still overflow a weight, and retention must not trade good
        # checkpoints for such a one.
        values = checkpoint.values.items()
        broken = [name for name, value in values if not np.isfinite(np.asarray(value)).all()]
        if broken:
            raise RunError(
                f"Step {checkpoint.step} was not saved, because {abbreviate(broken, 3)} "
                "overflowed. "
                "Earlier checkpoints are intact. Lower optimizer.lr, or set train.clip_norm."
            )
        self._store.add(checkpoint)
        self._store.prune(self._keep)
