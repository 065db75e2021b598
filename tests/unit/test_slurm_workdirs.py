"""Whether Slurm's tasks train one run or a run each. Each is a thread, on loopback."""

import json
import os
import threading
from collections import UserDict
from concurrent.futures import ThreadPoolExecutor

import pytest

from tftrain import InputError
from tftrain.engine.distribute.peers import Peers, find_peers_for, meet
from tftrain.errors import RunError
from tftrain.rundir.run import RunDir

TASKS = 3


class EnvironmentPerThread(threading.local, UserDict):
    def __init__(self):
        self.data = {}


def variables_of(task):
    return {
        "SLURM_JOB_ID": str(os.getpid()),  # The ports follow from it.
        "SLURM_STEP_ID": "0",
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "SLURM_STEP_NUM_TASKS": str(TASKS),
        "SLURM_STEP_TASKS_PER_NODE": str(TASKS),
        "SLURMD_NODENAME": "127.0.0.1",
        "SLURM_GTIDS": "0,1,2",
        "SLURM_LOCALID": str(task),
    }


def start_trainer(variables, workdir):
    os.environ.update(variables)
    peers = find_peers_for(workdir, seconds=60)
    assert find_peers_for(workdir, seconds=0) == peers  # A second run waits for nobody.
    if peers.step:
        meet(peers, seconds=60)
    return peers


@pytest.fixture
def srun(monkeypatch, tmp_path):
    """Gives a function that starts a task for each work directory, and returns their futures."""
    monkeypatch.setattr(os, "environ", EnvironmentPerThread())

    def start(*names):
        with ThreadPoolExecutor(TASKS) as pool:
            return [
                pool.submit(start_trainer, variables_of(task), RunDir(tmp_path / name).path)
                for task, name in enumerate(names)
            ]

    return start


def test_tasks_with_one_workdir_form_a_cluster(srun, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    found = [task.result() for task in srun("a", "link/a", "a")]
    assert [peers.index for peers in found] == [0, 1, 2]
    assert [len(peers.addresses) for peers in found] == [TASKS] * TASKS


def test_tasks_with_a_workdir_each_are_single_processes(srun):
    assert [task.result() for task in srun("a", "b", "c")] == [Peers()] * TASKS


def test_all_tasks_refuse_a_workdir_that_only_some_share(srun):
    for task in srun("a", "b", "b"):
        with pytest.raises(InputError, match="3 tasks have 2 different work directories"):
            task.result()


@pytest.mark.parametrize("task", [0, 1])
def test_a_task_that_waits_in_vain_is_told_how_to_train_alone(monkeypatch, tmp_path, task):
    monkeypatch.setattr(os, "environ", variables_of(task))
    with pytest.raises(RunError, match=r"no word from .*127\.0\.0\.1.* set TF_CONFIG=\{\}"):
        find_peers_for(tmp_path, seconds=0.01)


def test_workers_of_a_tf_config_compare_nothing(monkeypatch, tmp_path):
    own = {"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 1}}
    monkeypatch.setattr(os, "environ", variables_of(1) | {"TF_CONFIG": json.dumps(own)})
    assert find_peers_for(tmp_path, seconds=0) == Peers(("a:1", "b:1"), index=1)
