"""Loading in other processes must give the same examples, and leave no process behind."""

import contextlib
import subprocess
import sys

import psutil
import pytest

from tests.configs import ROOT, as_flags
from tests.helpers import assert_same_state, records, wait_until
from tests.towers import TASK_NAMES, TOWER_SIZE, tiny_task
from tftrain.loading.batches import TowerLoader
from tftrain.loading.processes import LoaderProcesses


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("name", TASK_NAMES)
def test_a_loader_process_gives_the_same_tower(name):
    split = tiny_task(name).open_split("train")
    loader = TowerLoader(split, 0, TOWER_SIZE, TOWER_SIZE)
    loaded_here = loader(7, 0).arrays
    with contextlib.closing(LoaderProcesses(split, 1)) as processes:
        loader.run = processes
        assert_same_state(loader(7, 0).arrays, loaded_here)


def test_loader_processes_end_with_a_killed_trainer(tmp_path):
    keys = {
        "data__synthetic": False,
        "data__root": tiny_task("image").config.data.root,
        "data__processes": 2,
        "model__width": 2,
        "train__epochs": 10**6,
        "log__every": 1,
        "eval__every": 0,
    }
    flags = ["--config=image/small", f"--workdir={tmp_path}", *as_flags(keys)]
    command = [sys.executable, "-m", "tftrain.train", *flags]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL) as trainer:
        try:
            wait_until(lambda: records(tmp_path))
            children = psutil.Process(trainer.pid).children()
        finally:
            trainer.kill()
    assert len(children) >= 2
    wait_until(lambda: not any(is_alive(child) for child in children), 30)
