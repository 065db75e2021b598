"""The locks of a run directory, also on file systems whose flock fails."""

import errno
import fcntl
import os
import subprocess
import sys

import pytest

from tftrain.errors import InputError, RunError
from tftrain.rundir import locks

pytestmark = pytest.mark.filterwarnings("ignore:flock not supported")

DIE_WITH_A_LOCK_AND_NO_FLOCK = """
import errno, fcntl, os, socket, sys
import filelock

def flock(*arguments):
    raise OSError(errno.ENOSYS, "")

fcntl.flock = flock
socket.gethostname = lambda name=socket.gethostname(): sys.argv[2] or name
lock = filelock.FileLock(sys.argv[1])
lock.acquire()
os._exit(0)
"""


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(locks, "_ACQUIRE_SECONDS", 0.1)
    monkeypatch.setattr(locks, "_QUIET_WAIT_SECONDS", 0.01)


def fail_flock_with(monkeypatch, number):
    def flock(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)


def leave_marker(path, host=""):
    command = [sys.executable, "-W", "ignore", "-c", DIE_WITH_A_LOCK_AND_NO_FLOCK, path, host]
    subprocess.run(command, check=True)


def take_trainer_lock(workdir):
    with locks.trainer_lock(workdir):
        pass


def test_without_flock_a_live_trainer_keeps_its_run_and_a_dead_one_does_not(tmp_path, monkeypatch):
    fail_flock_with(monkeypatch, errno.ENOSYS)
    leave_marker(tmp_path / ".trainer.lock")
    with locks.trainer_lock(tmp_path), pytest.raises(InputError, match="Another trainer"):
        take_trainer_lock(tmp_path)


def test_the_marker_of_a_trainer_that_died_on_another_host_is_named(tmp_path, monkeypatch):
    fail_flock_with(monkeypatch, errno.ENOSYS)
    marker = tmp_path / ".trainer.lock"
    leave_marker(marker, host="elsewhere")
    with pytest.raises(InputError, match=f"remove {marker}"):
        take_trainer_lock(tmp_path)
    marker.unlink()
    take_trainer_lock(tmp_path)


def test_a_long_wait_for_the_records_names_the_marker_and_ends_with_it(tmp_path, monkeypatch):
    def follow_advice(message):
        assert f"remove {marker}" in message
        marker.unlink()

    fail_flock_with(monkeypatch, errno.ENOSYS)
    marker = tmp_path / ".records.lock"
    leave_marker(marker, host="elsewhere")
    monkeypatch.setattr(locks.log, "warning", follow_advice)
    with locks.records_lock(tmp_path):
        assert "elsewhere" not in marker.read_text()


@pytest.mark.parametrize("lock", [locks.trainer_lock, locks.records_lock, locks.watching])
def test_a_file_system_that_refuses_locks_gets_one_message(tmp_path, monkeypatch, lock):
    fail_flock_with(monkeypatch, errno.ENOLCK)
    with pytest.raises(RunError, match=r"No locks available.*with file locks"), lock(tmp_path):
        pass
