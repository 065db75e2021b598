"""The cluster that Slurm's variables describe. Their values are as Slurm 22.05 gave them."""

import itertools
import json
import os
import socket

import pytest

from tftrain import InputError
from tftrain.engine.distribute import slurm
from tftrain.engine.distribute.peers import Peers, find_peers, meet

# The first task of: srun --nodes=2 --ntasks=4 --distribution=cyclic
STEP = {
    "SLURM_JOB_ID": "41",
    "SLURM_NTASKS": "4",
    "SLURM_JOB_NODELIST": "node[08-10]",
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NODELIST": "node[09-10]",
    "SLURM_STEP_NUM_TASKS": "4",
    "SLURM_STEP_TASKS_PER_NODE": "3,1",
    "SLURMD_NODENAME": "node09",
    "SLURM_GTIDS": "0,2,3",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "0",
}
OTHER_TASKS = [
    {"SLURM_PROCID": "2", "SLURM_LOCALID": "1"},
    {"SLURM_PROCID": "3", "SLURM_LOCALID": "2"},
    {"SLURM_PROCID": "1", "SLURMD_NODENAME": "node10", "SLURM_GTIDS": "1"},
]
ALLOCATION = {name: value for name, value in STEP.items() if "_STEP_" not in name}


@pytest.fixture
def peers_under(monkeypatch):
    """Gives a function that finds the peers of a new process with only these variables."""

    def find(variables):
        monkeypatch.setattr(os, "environ", dict(variables))
        return find_peers()

    return find


def ports_of(found):
    return [int(address.partition(":")[2]) for address in found.addresses]


@pytest.mark.parametrize(
    ("text", "from_scontrol"),
    [
        ("node09", "node09"),
        ("gpu[08-11,15],login", "gpu08 gpu09 gpu10 gpu11 gpu15 login"),
        ("a[1-2]b[9-10]", "a1b9 a1b10 a2b9 a2b10"),
        ("r[1-2]-n[098-100]", "r1-n098 r1-n099 r1-n100 r2-n098 r2-n099 r2-n100"),
        ("n[9-11,007]", "n9 n10 n11 n007"),
    ],
)
def test_node_lists_expand_as_slurm_expands_them(text, from_scontrol):
    assert slurm.expand_nodes(text) == from_scontrol.split()


def test_all_tasks_find_one_cluster_and_a_place_on_their_own_node(peers_under):
    found = [peers_under(STEP | task | {"TFTRAIN_PORT": "5000"}) for task in [{}, *OTHER_TASKS]]
    addresses = ("node09:5000", "node09:5001", "node09:5002", "node10:5003")
    assert [task.addresses for task in found] == [addresses] * 4
    assert [task.index for task in found] == [0, 1, 2, 3]


def test_slurms_first_task_may_be_on_a_later_node_as_in_a_heterogeneous_job(peers_under):
    assert peers_under(STEP | {"SLURMD_NODENAME": "node10", "SLURM_GTIDS": "0"}).index == 3


def test_repeated_counts_of_tasks_are_expanded(peers_under):
    layout = {
        "SLURM_STEP_NODELIST": "node[09-11]",
        "SLURM_STEP_NUM_TASKS": "5",
        "SLURM_STEP_TASKS_PER_NODE": "2(x2),1",
    }
    hosts = [address.partition(":")[0] for address in peers_under(STEP | layout).addresses]
    assert hosts == ["node09", "node09", "node10", "node10", "node11"]


def test_tensorflow_is_told_the_cluster_and_a_child_process_finds_the_same(peers_under):
    found = peers_under(STEP | OTHER_TASKS[2])
    assert json.loads(os.environ["TF_CONFIG"]) == {
        "cluster": {"worker": list(found.addresses)},
        "task": {"type": "worker", "index": 3},
    }
    assert peers_under(os.environ) == found


@pytest.mark.parametrize("variables", [STEP, {"SLURM_STEP_NUM_TASKS": "2"}])
def test_a_scripts_own_tf_config_wins(peers_under, variables):
    own = {"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 1}}
    assert peers_under(variables | {"TF_CONFIG": json.dumps(own)}) == Peers(("a:1", "b:1"), index=1)


@pytest.mark.parametrize(
    "variables",
    [
        ALLOCATION,
        STEP | {"SLURM_STEP_NUM_TASKS": "1"},
        STEP | {"TF_CONFIG": "{}"},
        STEP | {"SLURM_GTIDS": "0"},
        STEP | {"SLURM_GTIDS": "0", "SLURMD_NODENAME": "node08"},
    ],
    ids=[
        "python in an allocation",
        "a step of one task",
        "a run in each task",
        "a batch script that was submitted from a step",
        "the same on another node",
    ],
)
def test_a_single_process_is_no_cluster(peers_under, variables):
    assert peers_under(variables) == Peers()


@pytest.mark.parametrize(
    ("task_pid", "has_terminal", "workers"),
    [(os.getppid, True, 1), (os.getpid, True, 4), (os.getppid, False, 4)],
    ids=["typed in its shell", "as its command", "in a step that its shell started"],
)
def test_under_srun_with_a_terminal(
    peers_under, monkeypatch, tmp_path, task_pid, has_terminal, workers
):
    monkeypatch.setattr(os, "ctermid", lambda: os.devnull if has_terminal else tmp_path / "none")
    variables = STEP | {"SLURM_PTY_PORT": "37897", "SLURM_TASK_PID": str(task_pid())}
    assert len(peers_under(variables).addresses) == workers


@pytest.mark.parametrize("first_job", [1, 67_000_000])
def test_jobs_with_close_ids_and_their_steps_share_no_port(peers_under, first_job):
    ports = []
    for job, step in itertools.product(range(first_job, first_job + 50), range(2)):
        ports += ports_of(
            peers_under(STEP | {"SLURM_JOB_ID": str(job), "SLURM_STEP_ID": str(step)})
        )
    assert len(set(ports)) == len(ports)
    assert min(ports) >= 1024 and max(ports) < 32768  # Neither privileged nor ephemeral.


def test_a_port_that_is_taken_points_to_the_variable(peers_under):
    with socket.create_server(("127.0.0.1", 0)) as server:
        _, port = server.getsockname()
        found = peers_under(STEP | {"TFTRAIN_PORT": str(port)})
        with pytest.raises(InputError, match=f"node09 cannot use port {port}.*Set TFTRAIN_PORT"):
            meet(found, seconds=0.01)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (STEP | {"TFTRAIN_PORT": "http"}, "TFTRAIN_PORT must be a number"),
        (STEP | {"TFTRAIN_PORT": "65533"}, "from 1 to 65532"),
        (STEP | {"SLURM_STEP_TASKS_PER_NODE": "2(x3)"}, "TASKS_PER_NODE does not fit"),
        (STEP | {"SLURMD_NODENAME": "node08"}, "no task 0 on node08"),
        (STEP | {"SLURM_LOCALID": ""}, "SLURM_LOCALID is not a number"),
        ({"SLURM_STEP_NUM_TASKS": "2"}, "'SLURM_STEP_NODELIST' is not set. Set TF_CONFIG"),
    ],
)
def test_wrong_variables_are_named(peers_under, variables, message):
    with pytest.raises(InputError, match=message):
        peers_under(variables)


@pytest.mark.parametrize("variables", [{"SLURM_GPUS_ON_NODE": "7"}, {}])
def test_tasks_that_see_the_same_gpus_take_equal_shares(peers_under, capsys, variables):
    shares = [peers_under(STEP | task | variables).step.own_gpus(7) for task in [{}, *OTHER_TASKS]]
    assert [list(share) for share in shares] == [[0, 1], [2, 3], [4, 5], [0, 1]]
    assert "1 of a node's 7 GPUs stay idle" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("variables", "visible"),
    [
        ({"SLURM_GPUS_ON_NODE": "6", "CUDA_VISIBLE_DEVICES": "2,3"}, 2),
        ({"CUDA_VISIBLE_DEVICES": "1"}, 1),
        ({"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_TASKS_PER_NODE": "1(x2)"}, 4),
        ({}, 0),
    ],
    ids=["bound by Slurm", "bound by a script", "alone on its node", "no GPU"],
)
def test_a_task_that_shares_no_gpu_keeps_all_that_it_sees(peers_under, variables, visible):
    assert peers_under(STEP | variables).step.own_gpus(visible) is None


def test_more_tasks_than_gpus_are_refused(peers_under):
    with pytest.raises(InputError, match=r"3 tasks on a node where they see 2 GPUs.*per-node=1"):
        peers_under(STEP | {"SLURM_GPUS_ON_NODE": "2"}).step.own_gpus(2)
