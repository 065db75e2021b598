"""Several hosts, as processes on loopback."""

import contextlib
import os
import signal
import socket

import pytest
from launch_workers import tf_configs

from tests import faults
from tests.checkpoints import save_pretrained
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
from tests.towers import tiny_data

STOPPED = 128 + signal.SIGTERM
ENDLESS = {"train__steps": 100_000, "data__seconds": 0.002, "checkpoint__every": 5}

# The toy recipe, with no patience for a network file system.
IMPATIENT_RECIPE = """
from tests.toy import get_config
from tftrain.engine.distribute import cluster

cluster._SHARED_FOLDER_SECONDS = 0
"""
PROBE_RECIPE = """
import tftrain

def get_config():
    config = tftrain.default_config("image")
    config.init.weights = {weights!r}
    config.data.crop = 16
    config.train.deterministic = True
    return config
"""


@contextlib.contextmanager
def workers(*workdirs, recipe=TOY, second_flags=(), second_fault=None, **keys):
    """Starts a worker in each of the work directories, out of a cluster of two."""
    with contextlib.ExitStack() as stack:
        silent_server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        proxy = f"http://127.0.0.1:{silent_server.getsockname()[1]}"
        cluster = tf_configs(2)
        children = []
        for index, workdir in enumerate(workdirs):
            flags = [f"--config={recipe}"]
            if index == 1:
                flags += second_flags
            # Many clusters set a proxy, which workers must not use. This one would never answer.
            environment = {"TF_CONFIG": cluster[index], "http_proxy": proxy}
            fault = second_fault if index == 1 else None
            child = process(
                "train", workdir, *flags, environment=environment, prepare=fault, **keys
            )
            children.append(stack.enter_context(child))
        yield children


def assert_exits(children, status, message=""):
    for child in children:
        assert exit_status(child) == status, child.output.read_text()
        assert message in child.output.read_text()


def test_two_workers_equal_one_process_and_a_slow_evaluation_is_no_death(tmp_path):
    keys = {"train__steps": 20, "eval__every": 20, "data__broken": 3, "bn__precise_batches": 1}
    # The ten evaluation examples are one batch, which takes longer than the timeout.
    slow = {"data__eval_seconds": 0.4, "cluster__timeout_seconds": 3}
    run = tmp_path / "run"
    with workers(run, run, **keys, **slow) as children:
        assert_exits(children, 0)
    alone = train(tmp_path / "alone", devices=2, **keys)
    assert_same_state(state(run), state(alone))
    for name in ("step", "loss", "unreadable"):
        assert column(run, name) == column(alone, name)
    assert records(run, "eval") == records(alone, "eval")
    assert len(list(run.glob("train/events*"))) == 1


def test_a_signal_to_the_chief_stops_all_at_one_step(tmp_path):
    run = tmp_path / "run"
    with workers(run, run, **ENDLESS) as children:
        wait_until(lambda: len(records(run)) > 3)
        children[0].terminate()
        assert_exits(children, STOPPED)
    assert saved_steps(run)[-1] == column(run, "step")[-1]


def test_lagging_workers_save_by_the_clock_and_a_signal_to_the_second_stops_all(tmp_path):
    keys = {
        "train__steps": 10**6,
        "train__steps_per_call": 3,
        "log__every": 10**6,
        "checkpoint__every": 0,
        "checkpoint__every_seconds": 0.2,
    }
    run = tmp_path / "run"
    with workers(run, run, **keys) as children:
        wait_until(lambda: len(saved_steps(run)) > 1)
        children[1].terminate()
        assert_exits(children, STOPPED)
    alone = train(tmp_path / "alone", train__steps=saved_steps(run)[-1], log__every=99)
    assert_same_state(state(run), state(alone))


@pytest.mark.parametrize(
    ("victim", "blow"),
    [(0, signal.SIGKILL), (1, signal.SIGSTOP)],
    ids=["the chief dies", "the second freezes"],
)
def test_when_a_worker_is_lost_the_other_exits_and_a_restart_resumes(tmp_path, victim, blow):
    run = tmp_path / "run"
    with workers(run, run, cluster__timeout_seconds=3, **ENDLESS) as children:
        wait_until(lambda: saved_steps(run))
        os.kill(children[victim].pid, blow)
        survivor = children[1 - victim]
        assert exit_status(survivor, seconds=60) == 1
        assert "Start all workers again to resume" in survivor.output.read_text()
    keys = ENDLESS | {"train__steps": saved_steps(run)[-1] + 3}
    with workers(run, run, **keys) as children:
        assert_exits(children, 0)
    assert_same_state(state(run), state(train(tmp_path / "unbroken", **keys)))


def test_when_one_workers_loader_hangs_all_save_and_stop(tmp_path):
    keys = {"train__steps": 30, "train__steps_per_call": 2, "log__every": 30}
    limits = {"data__stall_seconds": 0.1, "cluster__timeout_seconds": 3}
    run = tmp_path / "run"
    with workers(run, run, second_fault=faults.hang_from(8), **keys, **limits) as children:
        assert_exits(children, 1, ".txt has kept the other workers waiting")
    assert ".txt has taken more than" in children[1].output.read_text()
    assert saved_steps(run) == [6]
    assert_same_state(state(run), state(train(tmp_path / "alone", train__steps=6)))


def test_workers_must_share_the_work_directory(tmp_path):
    recipe = tmp_path / "impatient.py"
    recipe.write_text(IMPATIENT_RECIPE)
    with workers(tmp_path / "a", tmp_path / "b", recipe=recipe) as children:
        assert_exits(children, 2, "does not see the chief's work directory")
    assert not (tmp_path / "a").exists()
    assert not (tmp_path / "b").exists()


def test_workers_must_share_the_config(tmp_path):
    run = tmp_path / "run"
    with workers(run, run, second_flags=["--config.seed=1"]) as children:
        assert_exits(children, 2, "differ in seed")


def test_a_worker_that_never_starts_is_named(tmp_path):
    with workers(tmp_path / "run", cluster__start_seconds=1) as children:
        assert_exits(children, 1, "There is no word from 127.0.0.1")


def test_workers_share_a_frozen_backbones_features_and_only_the_chief_needs_its_weights(tmp_path):
    keys = {
        "data__root": tiny_data("image"),
        "data__views": 2,
        "train__trainable": "head",
        "train__steps": 3,
        "train__batch_size": 8,
        "train__tower_size": 4,
    }
    recipe = tmp_path / "recipe.py"
    recipe.write_text(
        PROBE_RECIPE.format(weights=str(save_pretrained(tmp_path / "weights", "vit")))
    )
    run = tmp_path / "run"
    elsewhere = [f"--config.init.weights={tmp_path / 'missing'}"]
    with workers(run, run, recipe=recipe, second_flags=elsewhere, **keys) as children:
        assert_exits(children, 0)
    alone = train(tmp_path / "alone", recipe=recipe, **keys)
    assert_same_state(state(run), state(alone))
    assert records(run, "eval") == records(alone, "eval")
