"""The folders of numbered checkpoints appear and vanish by renaming, so none is ever half there."""

import contextlib
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from tftrain.rundir import files
from tftrain.rundir.run import RunDir

# Folders that are not checkpoints yet, or not any more. A kill may leave them behind.
_PARTIAL = ".partial-"
_REMOVED = ".removed-"


@contextlib.contextmanager
def adding(run: RunDir, step: int) -> Iterator[Path]:
    """Yields a folder for the block to make and fill, which then becomes the step's."""
    partial = _hidden_folder(run, _PARTIAL)
    folder = run.checkpoint_folder(step)
    try:
        yield partial
        with files.writing(folder):
            partial.rename(folder)
            files.sync(run.checkpoints)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def remove(run: RunDir, step: int) -> None:
    """Removes a step's folder, if it is still there."""
    removed = _hidden_folder(run, _REMOVED)
    # The trainer and the evaluator both prune; the other may have been faster.
    with contextlib.suppress(FileNotFoundError):
        run.checkpoint_folder(step).rename(removed)
        shutil.rmtree(removed, ignore_errors=True)


def remove_leftovers(run: RunDir) -> None:
    """Removes what kills have left of folders that were being added or removed."""
    for prefix in (_PARTIAL, _REMOVED):
        for path in run.checkpoints.glob(f"{prefix}*"):
            shutil.rmtree(path, ignore_errors=True)


def _hidden_folder(run: RunDir, prefix: str) -> Path:
    return run.checkpoints / f"{prefix}{uuid.uuid4().hex}"
