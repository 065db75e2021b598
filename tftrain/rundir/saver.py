"""Saves checkpoints while training goes on."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from tftrain.errors import RunError, some
from tftrain.rundir.checkpoint import Checkpoint
from tftrain.rundir.store import CheckpointStore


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
                f"Step {checkpoint.step} was not saved, because {some(broken, 3)} overflowed. "
                "Earlier checkpoints are intact. Lower optimizer.lr, or set train.clip_norm."
            )
        self._store.add(checkpoint)
        self._store.prune(self._keep)
