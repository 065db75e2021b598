"""Which GPUs a run's trainer has, so that the run's other processes can leave them to it."""

import contextlib

from tftrain.rundir import files, locks
from tftrain.rundir.early_stopping import final_step
from tftrain.rundir.run import RunDir

_FILE = ".trainer.gpus"


def write(run: RunDir, uuids: list[str]) -> None:
    """Notes the GPUs of all workers, of which there may be none. It outlasts the trainer."""
    path = run.path / _FILE
    with files.writing(path):
        if uuids:
            files.replace_text(path, "".join(f"{uuid}\n" for uuid in uuids))
        else:
            path.unlink(missing_ok=True)


def in_use(run: RunDir) -> list[str]:
    """Returns the GPUs of a trainer that is running now."""
    uuids = _read(run)
    return uuids if uuids and locks.is_training(run.path) else []


def reserved(run: RunDir) -> list[str]:
    """Returns the GPUs of an unfinished run. A trainer that was killed will want them again."""
    uuids = _read(run)
    saved_steps = run.saved_steps()
    return uuids if uuids and final_step(run, saved_steps) not in saved_steps else []


def _read(run: RunDir) -> list[str]:
    with contextlib.suppress(FileNotFoundError):
        return (run.path / _FILE).read_text(encoding="utf-8").split()
    return []
