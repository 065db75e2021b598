"""`eval.patience` in whole runs. The toy's "index_sum" never changes, so its first is its best."""

import shutil

import pytest
from launch_workers import tf_configs

from tests.configs import TOY
from tests.helpers import (
    assert_same_state,
    column,
    evaluate,
    exit_status,
    process,
    saved_steps,
    state,
    train,
)
from tftrain import InputError

KEYS = {"train__steps": 20, "eval__every": 2, "eval__metric": "index_sum", "eval__patience": 2}


@pytest.fixture(scope="module")
def ended_once(tmp_path_factory):
    return train(tmp_path_factory.mktemp("ended"), **KEYS)


@pytest.fixture
def ended(ended_once, tmp_path):
    return shutil.copytree(ended_once, tmp_path / "run")


def test_the_run_ends_and_stays_ended_until_the_patience_is_raised(ended):
    log = (ended / "log.txt").read_text()
    assert "Patience: the run ends early after 2 evaluations without a new best" in log
    assert "Ended early at step 6 of 20" in log
    train(ended, **KEYS)
    assert column(ended, "step")[-1] == saved_steps(ended)[-1] == 6
    train(ended, **KEYS | {"eval__patience": 3})
    assert column(ended, "step", "eval") == [2, 4, 6, 8]


def test_the_daemon_exits_after_an_early_end(ended):
    evaluate(ended, "--watch", "--poll_seconds=0.05", "--timeout_seconds=0.5")
    assert "final checkpoint has been scored" in (ended / "eval/log.txt").read_text()


def test_two_workers_end_at_the_same_step_and_a_kill_before_the_last_record_changes_nothing(
    tmp_path,
):
    run = tmp_path / "run"
    chiefs, others = ({"TF_CONFIG": config} for config in tf_configs(2))
    with (
        process("train", run, f"--config={TOY}", environment=chiefs, **KEYS) as chief,
        process("train", run, f"--config={TOY}", environment=others, **KEYS) as other,
    ):
        assert exit_status(chief) == exit_status(other) == 0
    assert column(run, "step", "eval") == [2, 4, 6]

    unbroken = state(run)
    records = run / "eval/metrics.jsonl"
    records.write_text(records.read_text()[:-20])  # As a kill in the last write leaves it.
    train(run, **KEYS)
    assert column(run, "step", "eval") == [2, 4, 6]
    assert_same_state(state(run), unbroken)


def test_patience_without_evaluations_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match=r"needs eval\.every above 0"):
        train(tmp_path / "run", eval__patience=2)
    assert not (tmp_path / "run").exists()
