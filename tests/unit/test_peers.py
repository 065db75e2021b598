"""Reading TF_CONFIG, and how workers meet before TensorFlow connects them."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from launch_workers import tf_configs

from tftrain import InputError
from tftrain.engine.distribute.peers import Peers, find_peers, meet
from tftrain.errors import RunError

FIRST_WORKER = {"type": "worker", "index": 0}


def free_addresses(count):
    return tuple(json.loads(tf_configs(count)[0])["cluster"]["worker"])


def test_a_chief_comes_before_the_workers(monkeypatch):
    jobs = {"worker": ["a:1", "b:1"], "chief": ["c:1"]}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": jobs, "task": FIRST_WORKER}))
    assert find_peers() == Peers(("c:1", "a:1", "b:1"), index=1)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cluster": {"worker": ["a:1"]}}, "lacks 'task'"),
        ({"cluster": {"ps": ["a:1"]}, "task": {}}, "only workers"),
        ({"cluster": {"worker": ["a"]}, "task": {}}, "host:port"),
        ({"cluster": {"worker": ["a:1", "a:1"]}, "task": FIRST_WORKER}, "listed twice"),
        ({"cluster": {"chief": ["a:1"]}, "task": FIRST_WORKER}, "not in its cluster"),
    ],
)
def test_a_wrong_tf_config_is_explained(monkeypatch, fields, message):
    monkeypatch.setenv("TF_CONFIG", json.dumps(fields))
    with pytest.raises(InputError, match=message):
        find_peers()


def test_three_workers_meet():
    addresses = free_addresses(3)
    with ThreadPoolExecutor(3) as pool:
        meetings = [pool.submit(meet, Peers(addresses, index), 60) for index in range(3)]
    assert [meeting.exception() for meeting in meetings] == [None, None, None]


def test_a_chief_that_never_starts_is_named():
    addresses = free_addresses(2)
    with pytest.raises(RunError, match=f"no word from the chief, {addresses[0]}"):
        meet(Peers(addresses, index=1), seconds=0.01)


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as server:
        _, port = server.getsockname()
        with pytest.raises(InputError, match=f"port {port}, which it cannot use"):
            meet(Peers((f"127.0.0.1:{port}", *free_addresses(1))), seconds=0.01)
