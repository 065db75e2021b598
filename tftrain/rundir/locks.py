"""Who is at work in a run directory. The system frees a lock when its holder dies."""

import contextlib
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from tftrain.errors import InputError

_HEARTBEAT_SECONDS = 10
_SILENCE_SECONDS = 600


@contextlib.contextmanager
def _exclusive(path: Path, refusal: str) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=1)  # `is_watched` holds a lock for a moment to test it.
    except filelock.Timeout:
        raise InputError(refusal) from None
    try:
        yield
    finally:
        lock.release()


def trainer_lock(workdir: Path) -> contextlib.AbstractContextManager[None]:
    return _exclusive(
        workdir / ".trainer.lock",
        f"Another trainer is running in {workdir}. Stop it, or choose another --workdir.",
    )


def records_lock(folder: Path) -> filelock.BaseFileLock:
    """Serialises the trainer's and the daemon's writes of evaluation records and `best/`."""
    folder.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(folder / ".records.lock")


@contextlib.contextmanager
def watching(folder: Path) -> Iterator[None]:
    """Tells retention that an evaluator is alive and wants every checkpoint."""
    done = threading.Event()

    def beat() -> None:
        while not done.wait(_HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                (folder / ".heartbeat").touch()

    refusal = f"Another evaluator is watching with its records in {folder}. One is enough."
    with _exclusive(folder / ".watcher.lock", refusal):
        (folder / ".heartbeat").touch()
        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            done.set()


def is_watched(folder: Path) -> bool:
    """The lock shows a death at once; the heartbeat shows a frozen process or a lost host."""
    try:
        if time.time() - (folder / ".heartbeat").stat().st_mtime > _SILENCE_SECONDS:
            return False
        with filelock.FileLock(folder / ".watcher.lock", timeout=0):
            return False
    except filelock.Timeout:
        return True
    except FileNotFoundError:
        return False
