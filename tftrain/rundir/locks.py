"""Who is at work in a run directory. The system frees a lock when its holder dies."""

import contextlib
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from tftrain.errors import InputError

_WATCHER_LOCK = ".watcher.lock"
_HEARTBEAT_FILE = ".heartbeat"

_HEARTBEAT_SECONDS = 10
_SILENCE_SECONDS = 600  # After this long without a heartbeat, an evaluator counts as gone.
_ACQUIRE_SECONDS = 1  # Not 0, since `is_watched` holds a lock for a moment to test it.


def trainer_lock(workdir: Path) -> contextlib.AbstractContextManager[None]:
    """Holds a run for one trainer, or raises `InputError` if another has it."""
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
    heartbeat = folder / _HEARTBEAT_FILE
    done = threading.Event()

    def beat() -> None:
        while not done.wait(_HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                heartbeat.touch()

    refusal = f"Another evaluator is watching with its records in {folder}. One is enough."
    with _exclusive(folder / _WATCHER_LOCK, refusal):
        heartbeat.touch()
        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            done.set()


def is_watched(folder: Path) -> bool:
    """Whether a live evaluator is `watching` with its records in this folder.

    The lock shows a death at once; the heartbeat shows a frozen process or a lost host.
    """
    try:
        silent_seconds = time.time() - (folder / _HEARTBEAT_FILE).stat().st_mtime
        return silent_seconds <= _SILENCE_SECONDS and _is_held(folder / _WATCHER_LOCK)
    except FileNotFoundError:
        return False


def _is_held(path: Path) -> bool:
    try:
        with filelock.FileLock(path, timeout=0):
            return False
    except filelock.Timeout:
        return True


@contextlib.contextmanager
def _exclusive(path: Path, refusal: str) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=_ACQUIRE_SECONDS)
    except filelock.Timeout:
        raise InputError(refusal) from None
    try:
        yield
    finally:
        lock.release()
