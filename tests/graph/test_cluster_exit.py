"""How workers leave a cluster, as threads on a network that loses all that it is able to lose."""

import collections
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from tests.configs import make_config
from tftrain.engine.distribute import cluster
from tftrain.engine.distribute.devices import Devices
from tftrain.engine.distribute.peers import Peers
from tftrain.errors import InputError, RunError

ADDRESSES = ("127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3")  # Nothing connects to them.
WORKERS = range(len(ADDRESSES))
CHIEF = 0


class SlowNetwork:
    """Stands in for TensorFlow's all-gather, and always makes one worker the last to receive.

    That worker gets its answer only when all others have gone on to their next exchange. If one
    has exited instead, the answer is lost with its socket.
    """

    def __init__(self, slowest):
        self.slowest = slowest
        self.local = threading.local()
        self.changed = threading.Condition()
        self.rows = collections.defaultdict(dict)  # By instance key, and then by worker.
        self.latest_key = {}
        self.has_exit = False

    def all_gather(self, *, input, instance_key, timeout_seconds=0, **_):
        worker = self.local.worker
        others = [other for other in WORKERS if other != worker]
        with self.changed:
            rows = self.rows[instance_key]
            rows[worker] = input
            self.latest_key[worker] = instance_key
            self.changed.notify_all()
            while True:
                keys = [self.latest_key.get(other) for other in others]
                is_held_back = worker == self.slowest and instance_key in keys
                if len(rows) == len(WORKERS) and not is_held_back:
                    return tf.constant(np.concatenate([rows[sender] for sender in WORKERS]))
                if self.has_exit:
                    raise tf.errors.UnavailableError(None, None, "Socket closed")
                is_deadlock = all(key and worker not in self.rows[key] for key in keys)
                if timeout_seconds and is_deadlock:
                    raise tf.errors.DeadlineExceededError(None, None, "Timed out")
                assert self.changed.wait(60), "the workers hang"

    def exit(self):
        with self.changed:
            self.has_exit = True
            self.changed.notify_all()


@pytest.fixture
def run_workers(monkeypatch):
    """Returns a function that runs `work(cluster)` on each worker, and gives each one's error."""
    monkeypatch.setattr(cluster, "_connected", {})
    monkeypatch.setattr(cluster, "meet", mock.Mock())
    monkeypatch.setattr(cluster, "Watchdog", mock.Mock())
    monkeypatch.setattr(cluster, "faulthandler", mock.Mock())
    monkeypatch.setattr(cluster, "_cluster_strategy", mock.Mock())
    settings = make_config().cluster

    def run(work, slowest):
        network = SlowNetwork(slowest)
        monkeypatch.setattr(tf.raw_ops, "CollectiveGatherV2", network.all_gather)

        def worker(index):
            network.local.worker = index
            try:
                with cluster.join(Devices("CPU", 1), Peers(ADDRESSES, index), settings) as joined:
                    work(joined)
            finally:
                network.exit()

        with ThreadPoolExecutor(len(WORKERS)) as pool:
            futures = [pool.submit(worker, index) for index in WORKERS]
        return [future.exception() for future in futures]

    return run


@pytest.mark.parametrize("slowest", WORKERS)
def test_no_worker_is_left_behind_at_the_end_or_after_a_stop(run_workers, slowest):
    def agree_to_stop(joined):
        assert joined.gather(joined.index) == [0, 1, 2]

    assert run_workers(agree_to_stop, slowest) == [None, None, None]


@pytest.mark.parametrize("slowest", WORKERS)
def test_every_worker_hears_the_reason_for_a_refusal(run_workers, slowest):
    def disagree(joined):
        joined.check_same({"seed": joined.index})

    for error in run_workers(disagree, slowest):
        assert isinstance(error, InputError)
        assert "differ in seed" in str(error)


@pytest.mark.parametrize("slowest", WORKERS)
def test_no_worker_reports_success_if_the_chief_fails_to_save(run_workers, slowest):
    def save(joined):
        if joined.is_chief:
            raise RunError("The disk is full.")

    chief_error, *other_errors = run_workers(save, slowest)
    assert "The disk is full" in str(chief_error)
    for error in other_errors:
        assert isinstance(error, RunError)
        assert "Lost contact" in str(error)


def test_the_chief_that_has_finished_does_not_miss_a_worker_that_dies_then(run_workers):
    def die_after_the_last_step(joined):
        if joined.index == 1:
            raise SystemExit

    assert run_workers(die_after_the_last_step, slowest=CHIEF)[CHIEF] is None
