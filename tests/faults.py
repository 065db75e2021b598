"""Faults that a child process deals itself at an exact moment, so that no test has to race it.

Each function returns a `prepare` for `helpers.process`.
"""

import errno
import functools
import os
import signal
import threading

from tests import toy
from tftrain.engine.training import signals
from tftrain.loading import batches
from tftrain.rundir import files
from tftrain.rundir.backup.mirror import Mirror
from tftrain.rundir.backup.remote import RemoteRun
from tftrain.rundir.records import Records


def kill_before_record(folder, step):
    """Kills the child when it is about to add a step's record to "train" or "eval"."""
    return functools.partial(_signal_before_record, folder, step, [signal.SIGKILL])


def kill_during_save(step):
    """Kills the child when a checkpoint has its variables on the disk, but no meta.json."""
    return functools.partial(_kill_during_save, step)


def kill_during_backup(step, name):
    """Lets the backup get a step, and kills the child as a later one's file is about to go there.

    The child trains only two steps further, so that it is known which step that is.
    """
    return functools.partial(_kill_during_backup, step, name)


def press_ctrl_c_twice(step):
    """Interrupts the child twice when it is about to add a step's training record."""
    return functools.partial(_press_ctrl_c_twice, step)


def terminate_during_evaluation(index):
    """Sends the child SIGTERM when it loads this example of the toy's evaluation split."""
    return functools.partial(_terminate_during_evaluation, index)


def lose_data_from(step):
    """Makes every training example of this step and of later ones fail with an I/O error."""
    return functools.partial(_from_step, step, _fail_with_eio)


def hang_from(step):
    """Makes the loaders of this step and of later ones hang."""
    return functools.partial(_from_step, step, _hang)


def hang_during_evaluation(index):
    """Makes this example of the toy's evaluation split hang, and sends the child SIGTERM."""
    return functools.partial(_hang_during_evaluation, index)


def _before_each_call(owner, name, hook):
    original = getattr(owner, name)

    def hooked(*arguments):
        hook(*arguments)
        return original(*arguments)

    setattr(owner, name, hooked)


def _signal_before_record(folder, step, numbers):
    def hook(records, record):
        if records.path.parent.name == folder and record["step"] == step:
            for number in numbers:
                signal.raise_signal(number)

    _before_each_call(Records, "append", hook)


def _kill_during_save(step):
    def hook(path, fields):
        if fields.get("step") == step:
            signal.raise_signal(signal.SIGKILL)

    _before_each_call(files, "write_versioned", hook)


def _kill_during_backup(step, name):
    is_due = threading.Event()
    has_step = threading.Event()
    has_stopped = threading.Event()
    update = Mirror.update

    def hold_the_trainer(records, record):
        if records.path.parent.name == "train" and record["step"] == step + 1:
            is_due.set()
            has_step.wait()
        if records.path.parent.name == "train" and record["step"] == step + 3:
            has_stopped.set()
            _hang()

    def update_twice(mirror):
        is_due.wait()
        update(mirror)
        has_step.set()
        has_stopped.wait()
        _before_each_call(RemoteRun, "upload", die_at_the_file)
        update(mirror)

    def die_at_the_file(remote, uploaded, source):
        if uploaded.endswith(name):
            signal.raise_signal(signal.SIGKILL)

    _before_each_call(Records, "append", hold_the_trainer)
    Mirror.update = update_twice


def _press_ctrl_c_twice(step):
    signals._ECHO_SECONDS = -1  # Or the second would be taken for an echo of the first.
    signals._EXIT_SECONDS = 60  # On a busy machine, the save under way takes its time.
    _signal_before_record("train", step, [signal.SIGINT, signal.SIGINT])


def _terminate_during_evaluation(index):
    def hook(split, loaded_index, rng):
        if not split.training and loaded_index == index:
            signal.raise_signal(signal.SIGTERM)

    _before_each_call(toy.Points, "load", hook)


def _from_step(step, fault):
    loading = threading.local()

    def note_step(split, request, position, place):
        loading.step = request.step + 1

    def hook(split, index, rng):
        if split.training and loading.step >= step:
            fault()

    _before_each_call(batches, "read_tower", note_step)
    _before_each_call(toy.Points, "load", hook)


def _hang_during_evaluation(index):
    def hook(split, loaded_index, rng):
        if not split.training and loaded_index == index:
            signal.raise_signal(signal.SIGTERM)
            _hang()

    _before_each_call(toy.Points, "load", hook)


def _fail_with_eio():
    raise OSError(errno.EIO, os.strerror(errno.EIO))


def _hang():
    threading.Event().wait()
