"""Runs the commands, in this process or in another, and reads what they wrote.

Keyword arguments such as `train__steps=3` are config keys: see `tests.configs`.
"""

import contextlib
import functools
import importlib
import json
import multiprocessing.forkserver
import os
import runpy
import signal
import sys
import time

import numpy as np
import tensorflow as tf

from tests import toy
from tests.configs import ROOT, TOY, as_flags
from tests.steps import worked_task
from tftrain import cli
from tftrain.engine.training import trainer
from tftrain.rundir.run import RunDir

_POLL_SECONDS = 0.02
_PATIENCE_SECONDS = 180
_PASSED_ON = ("TFTRAIN_CACHE", "AWS_", "NO_PROXY", "no_proxy")

# Children fork from a server that has imported TensorFlow but not started it, which saves each of
# them the import.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.preload"])


def command(name, workdir, *flags, **keys):
    """Runs `python -m tftrain.NAME` in this process, and returns its status."""
    module = importlib.import_module(f"tftrain.{name}")
    module.FLAGS.unparse_flags()
    overrides = cli.parse([f"--workdir={workdir}", *flags, *as_flags(keys)], module.FLAGS)
    return module.main(overrides)


def train(workdir, *flags, devices=1, recipe=TOY, **keys):
    """Trains or resumes a recipe to its end, and returns `workdir`."""
    flags = (f"--config={recipe}", f"--devices=cpu:{devices}", *flags)
    assert command("train", workdir, *flags, **keys) == 0
    return workdir


def evaluate(workdir, *flags, devices=1, **keys):
    assert command("evaluate", workdir, f"--devices=cpu:{devices}", *flags, **keys) == 0


def train_task(task, workdir, devices=1):
    """Trains a task object to its end, and returns `workdir`."""
    assert trainer.train(task, RunDir(workdir), f"cpu:{devices}") == 0
    return workdir


def train_worked(workdir, rows, layers=lambda: [toy.weight()], devices=2, **keys):
    """Trains `worked_task` in a run directory, and returns its state."""
    return state(train_task(worked_task(rows, layers, **keys), workdir, devices))


def records(workdir, folder="train"):
    """Returns the whole lines of a metrics.jsonl, which may be missing or still being written."""
    path = workdir / folder / "metrics.jsonl"
    if not path.exists():
        return []
    lines = path.read_text().splitlines(keepends=True)
    return [json.loads(line) for line in lines if line.endswith("\n")]


def column(workdir, name, folder="train"):
    """Returns one field of every record."""
    return [record[name] for record in records(workdir, folder)]


def saved_steps(workdir):
    return sorted(int(path.name) for path in workdir.glob("checkpoints/" + "[0-9]" * 8))


def state(workdir, step=None):
    """Reads the checkpoint of a step, "best" or the newest, with TensorFlow's own tools."""
    step = step or saved_steps(workdir)[-1]
    folder = workdir / "best" if step == "best" else workdir / f"checkpoints/{step:08d}"
    reader = tf.train.load_checkpoint(str(folder))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def assert_same_state(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], name)


def disk_contents(folder):
    """Returns the bytes of every file below a folder, but for the locks."""
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.read_bytes() for path in paths}


def wait_until(condition, seconds=_PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(_POLL_SECONDS)


def process(name, workdir, *flags, environment=None, prepare=None, **keys):
    """Gives a `with` block a running command, and kills it when the block ends.

    The child's `output` is the file that it prints to. It calls `prepare`, which must be
    picklable, before the command: that is the way to plant a fault at an exact moment.
    """
    arguments = [f"--workdir={workdir}", *flags, *as_flags(keys)]
    output = workdir.parent / f"{name}-{time.monotonic_ns()}.txt"
    return _child(functools.partial(_run_command, name, arguments, prepare), output, environment)


def script(text, folder, environment=None, **names):
    """Does what `process` does, for Python text that runs in a folder with these globals."""
    output = folder / f"script-{time.monotonic_ns()}.txt"
    return _child(functools.partial(_run_text, text, folder, names), output, environment)


def exit_status(child, seconds=_PATIENCE_SECONDS):
    """Waits for a child to end. The status of one that a signal killed is minus that signal."""
    child.join(seconds)
    assert child.exitcode is not None, child.output.read_text()
    return child.exitcode


def run_script(text, **names):
    """Runs Python text, with these globals, in a process that has imported only the libraries."""
    child = _FORKS.Process(target=exec, args=(text, names))
    _start(child)
    child.join()
    assert child.exitcode == 0


def _start(child):
    # The server looks for tests.preload in its own folder. From any other it would find the
    # package `tests` that tf2onnx installs.
    with contextlib.chdir(ROOT):
        multiprocessing.forkserver.ensure_running()
    child.start()


@contextlib.contextmanager
def _child(work, output, environment):
    # The server that it forks from has the variables of the first test that needed it.
    current = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
    environment = current | (environment or {})
    child = _FORKS.Process(target=_run_in_child, args=(work, output, environment))
    _start(child)
    child.output = output
    try:
        yield child
    finally:
        child.kill()
        child.join()


def _run_in_child(work, output, environment):
    os.environ.update(environment)
    descriptor = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests themselves may run under nohup.
    work()


def _run_text(text, folder, names):
    os.chdir(folder)
    exec(text, names)


def _run_command(name, arguments, prepare):
    if prepare:
        prepare()
    sys.argv = [name, *arguments]
    sys.modules.pop(f"tftrain.{name}", None)
    runpy.run_module(f"tftrain.{name}", run_name="__main__")
