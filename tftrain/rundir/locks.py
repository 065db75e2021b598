"""Who is at work in a run directory. The system frees a lock when its holder dies.

On a file system without flock, filelock takes the lock's file as a marker. It can tell that a
holder has died only on the holder's own host, so messages name the file.
"""

import contextlib
import fcntl
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from tftrain.console import log
from tftrain.errors import InputError, RunError
from tftrain.rundir import files

_TRAINER_LOCK = ".trainer.lock"
_WATCHER_LOCK = ".watcher.lock"
_HEARTBEAT_FILE = ".heartbeat"

_HEARTBEAT_SECONDS = 10
_SILENCE_SECONDS = 600  # After this long without a heartbeat, an evaluator counts as gone.
_ACQUIRE_SECONDS = 1  # Not 0, since testing a lock means holding it for a moment.
_QUIET_WAIT_SECONDS = 60


def trainer_lock(workdir: Path) -> contextlib.AbstractContextManager[None]:
    """Holds a run for one trainer, or raises `InputError` if another has it."""
    return _exclusive(
        workdir / _TRAINER_LOCK,
        f"Another trainer is running in {workdir}. Stop it, or choose another --workdir.",
    )


def is_training(workdir: Path) -> bool:
    """Whether a trainer holds the run. One who may not write there cannot tell, and assumes so."""
    try:
        return _is_held(workdir / _TRAINER_LOCK)
    except OSError:
        return True


def peek_at_trainer(workdir: Path) -> bool | None:
    """Whether a trainer holds the run, or None if only `is_training` could tell.

    That one makes the lock's file, and clears a dead trainer's marker. This only reads.
    """
    try:
        with (workdir / _TRAINER_LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False


def records_lock(folder: Path) -> contextlib.AbstractContextManager[None]:
    """Serialises the trainer's and the daemon's writes of evaluation records and `best/`."""
    return _in_turn(folder / ".records.lock", f"write in {folder}")


def backup_lock(workdir: Path) -> contextlib.AbstractContextManager[None]:
    """Serialises the copies between a run and its backup."""
    return _in_turn(workdir / ".backup.lock", f"copy {workdir} to or from its backup")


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
    lock = _acquire(path, _ACQUIRE_SECONDS)
    if lock is None:
        raise InputError(f"{refusal} {_advice_if_dead(path)}")
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _in_turn(path: Path, others_work: str) -> Iterator[None]:
    lock = _acquire(path, _QUIET_WAIT_SECONDS)
    if lock is None:
        log.warning(f"Waiting for another process to {others_work}. {_advice_if_dead(path)}")
    while lock is None:
        lock = _acquire(path, _QUIET_WAIT_SECONDS)
    try:
        yield
    finally:
        lock.release()


def _acquire(path: Path, seconds: float) -> filelock.BaseFileLock | None:
    """Returns the lock, held, or None if another process still has it after this time."""
    with files.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=seconds)
    except filelock.Timeout:
        return None
    except OSError as error:
        raise RunError(
            f"Could not lock {path}: {files.reason_of(error)}. The run's folder needs free space, "
            "your right to write, and a file system with file locks."
        ) from error
    return lock


def _advice_if_dead(path: Path) -> str:
    return f"If it was killed on another host and the file system has no flock, remove {path}."
