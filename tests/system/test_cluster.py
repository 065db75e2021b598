"""Several hosts, as processes on loopback."""

import contextlib
import json
import os
import signal

import pytest
from launch_workers import tf_configs

from tests.configs import TOY
from tests.helpers import (
    assert_same_state,
    column,
    exit_status,
    process,
    records,
    saved_steps,
    state,
    train,
    wait_until,
)
from tftrain import InputError
from tftrain.engine.distribute.peers import read_tf_config

LONG = {"train__steps": 100_000, "data__seconds": 0.002, "checkpoint__every": 5}


@contextlib.contextmanager
def workers(*workdirs, second=(), **keys):
    with contextlib.ExitStack() as stack:
        children = []
        for workdir, tf_config, flags in zip(workdirs, tf_configs(2), ((), second), strict=False):
            environment = {"TF_CONFIG": tf_config}
            started = process(
                "train", workdir, f"--config={TOY}", *flags, environment=environment, **keys
            )
            children.append(stack.enter_context(started))
        yield children


def assert_exits(children, status, message=""):
    for child in children:
        assert exit_status(child) == status, child.output.read_text()
        assert message in child.output.read_text()


def test_two_workers_equal_one_process_and_a_slow_evaluation_is_no_death(tmp_path):
    keys = {"train__steps": 20, "eval__every": 20, "data__broken": 3, "bn__precise_batches": 1}
    run = tmp_path / "run"
    with workers(run, run, data__eval_seconds=1.5, cluster__timeout_seconds=3, **keys) as children:
        assert_exits(children, 0)
    alone = train(tmp_path / "alone", devices=2, **keys)
    assert_same_state(state(run), state(alone))
    for name in ("step", "loss", "unreadable"):
        assert column(run, name) == column(alone, name)
    assert records(run, "eval") == records(alone, "eval")
    assert len(list(run.glob("train/events*"))) == 1


def test_a_signal_to_one_worker_stops_all_at_one_step(tmp_path):
    run = tmp_path / "run"
    with workers(run, run, **LONG) as children:
        wait_until(lambda: len(records(run)) > 3)
        children[1].terminate()
        assert_exits(children, 128 + signal.SIGTERM)
    assert saved_steps(run)[-1] == column(run, "step")[-1]


@pytest.mark.parametrize(("victim", "number"), [(0, signal.SIGKILL), (1, signal.SIGSTOP)])
def test_when_a_worker_dies_or_freezes_the_other_exits_and_a_restart_resumes(
    tmp_path, victim, number
):
    run = tmp_path / "run"
    with workers(run, run, cluster__timeout_seconds=3, **LONG) as children:
        wait_until(lambda: saved_steps(run))
        os.kill(children[victim].pid, number)
        assert exit_status(children[1 - victim], seconds=60) != 0
    keys = LONG | {"train__steps": saved_steps(run)[-1] + 3}
    with workers(run, run, **keys) as children:
        assert_exits(children, 0)
    assert_same_state(state(run), state(train(tmp_path / "unbroken", **keys)))


def test_workers_must_share_the_work_directory(tmp_path):
    with workers(tmp_path / "a", tmp_path / "b") as children:
        assert_exits(children, 2, "does not see the chief's work directory")
    assert not (tmp_path / "a").exists() and not (tmp_path / "b").exists()


def test_workers_must_share_the_config(tmp_path):
    with workers(tmp_path / "a", tmp_path / "a", second=["--config.seed=1"]) as children:
        assert_exits(children, 2, "differ in seed")


def test_a_worker_that_never_starts_is_named(tmp_path):
    with workers(tmp_path / "a", cluster__start_seconds=2, cluster__timeout_seconds=1) as children:
        assert_exits(children, 1, "There is no word from 127.0.0.1")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cluster": {"worker": ["localhost:1"]}}, "lacks 'task'"),
        ({"cluster": {"ps": ["localhost:1"]}, "task": {}}, "only workers"),
        ({"cluster": {"worker": ["localhost"]}, "task": {}}, "host:port"),
        (
            {"cluster": {"worker": ["localhost:1"]}, "task": {"type": "worker", "index": 1}},
            "not in",
        ),
    ],
)
def test_a_wrong_tf_config_is_explained(monkeypatch, fields, message):
    monkeypatch.setenv("TF_CONFIG", json.dumps(fields))
    with pytest.raises(InputError, match=message):
        read_tf_config()
