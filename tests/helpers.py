"""Runs the commands, in this process or in another, and reads what they wrote."""

import contextlib
import importlib
import json
import multiprocessing
import os
import runpy
import sys
import time

import numpy as np
import tensorflow as tf

from tests import toy
from tests.configs import TOY, as_flags, make_config
from tftrain import cli
from tftrain.engine.training import trainer
from tftrain.rundir.run import RunDir


def command(name, workdir, *flags, **keys):
    module = importlib.import_module(f"tftrain.{name}")
    module.FLAGS.unparse_flags()
    return module.main(cli.parse([f"--workdir={workdir}", *flags, *as_flags(keys)], module.FLAGS))


def train(workdir, *flags, devices=1, recipe=TOY, **keys):
    assert not command(
        "train", workdir, f"--config={recipe}", f"--devices=cpu:{devices}", *flags, **keys
    )
    return workdir


def evaluate(workdir, *flags, devices=1, **keys):
    assert not command("evaluate", workdir, f"--devices=cpu:{devices}", *flags, **keys)


def train_task(task, workdir, devices=1):
    assert not trainer.train(task, RunDir(workdir), f"cpu:{devices}")
    return workdir


def train_worked(workdir, rows, layers=lambda: [toy.weight()], devices=2, **keys):
    """One step of plain SGD at rate 1, with two towers, unless the keys say otherwise."""
    plain = {"train__steps": 1, "train__clip_norm": 0, "optimizer__lr": 1, "optimizer__momentum": 0}
    sizes = {"train__batch_size": len(rows), "train__tower_size": len(rows) // 2}
    task = toy.Worked(make_config(**(plain | sizes | keys)), rows, layers)
    return state(train_task(task, workdir, devices))


def records(workdir, folder="train"):
    path = workdir / folder / "metrics.jsonl"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def column(workdir, name, folder="train"):
    return [record[name] for record in records(workdir, folder)]


def saved_steps(workdir):
    return sorted(int(path.name) for path in workdir.glob("checkpoints/" + "[0-9]" * 8))


def state(workdir, step=None):
    """Reads a checkpoint with TensorFlow's own tools."""
    step = step or saved_steps(workdir)[-1]
    folder = workdir / "best" if step == "best" else workdir / f"checkpoints/{step:08d}"
    reader = tf.train.load_checkpoint(str(folder))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def assert_same_state(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], name)


def disk_contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.read_bytes() for path in paths}


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


# Children fork from a server that has imported TensorFlow but not started it, which saves each
# ten seconds.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tensorflow", "keras"])


def _run_command(name, arguments, environment, output):
    os.environ.update(environment)
    descriptor = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    sys.argv = [name, *arguments]
    sys.modules.pop(f"tftrain.{name}", None)
    runpy.run_module(f"tftrain.{name}", run_name="__main__")


@contextlib.contextmanager
def process(name, workdir, *flags, environment=None, **keys):
    """Yields a running command. Its `output` is the file that it prints to."""
    arguments = [f"--workdir={workdir}", *flags, *as_flags(keys)]
    output = workdir.parent / f"{name}-{time.monotonic_ns()}.txt"
    environment = {"TFTRAIN_CACHE": os.environ["TFTRAIN_CACHE"]} | (environment or {})
    child = _FORKS.Process(target=_run_command, args=(name, arguments, environment, output))
    child.start()
    child.output = output
    try:
        yield child
    finally:
        child.kill()
        child.join()


def run_script(text, **names):
    """Runs Python text, with these globals, in a process that has imported only the libraries."""
    child = _FORKS.Process(target=exec, args=(text, names))
    child.start()
    child.join()
    assert child.exitcode == 0


def exit_status(child, seconds=180):
    child.join(seconds)
    assert child.exitcode is not None, child.output.read_text()
    return child.exitcode
