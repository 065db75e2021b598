"""Kills and signals, sent to real processes."""

import os
import signal

import pytest

from tests import faults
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

ENDLESS = {"train__steps": 10**7, "checkpoint__every": 0, "data__seconds": 0.002}


def train_with_fault(run, fault, status, **keys):
    """Trains in a child process, which must end with this status. Returns what it printed."""
    with process("train", run, f"--config={TOY}", prepare=fault, **keys) as child:
        assert exit_status(child) == status, child.output.read_text()
    return child.output.read_text()


def test_killed_in_a_step_a_save_and_an_evaluation_it_ends_bit_identical(tmp_path):
    keys = {
        "data__examples": 4000,  # So all of it happens within one epoch.
        "train__steps": 24,
        "checkpoint__every": 7,
        "eval__every": 10,
        "optimizer__name": "adam",
        "optimizer__lr": 0.01,
    }
    run = tmp_path / "run"

    train_with_fault(run, faults.kill_before_record("train", 13), -signal.SIGKILL, **keys)
    assert saved_steps(run)[-1] == 10
    assert column(run, "step")[-1] == 12

    train_with_fault(run, faults.kill_during_save(14), -signal.SIGKILL, **keys)
    assert saved_steps(run)[-1] == 10
    assert any(run.glob("checkpoints/.partial-*/variables.index"))

    train_with_fault(run, faults.kill_before_record("eval", 20), -signal.SIGKILL, **keys)
    assert saved_steps(run)[-1] == 20
    assert column(run, "step", "eval") == [10]

    with process("train", run) as child:
        assert exit_status(child) == 0, child.output.read_text()
    unbroken = train(tmp_path / "unbroken", **keys)
    assert_same_state(state(run), state(unbroken))
    assert_same_state(state(run, "best"), state(unbroken, "best"))
    assert column(run, "loss") == column(unbroken, "loss")
    assert records(run, "eval") == records(unbroken, "eval")
    assert not any(run.glob("checkpoints/.*"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_the_step_and_a_second_trainer_is_refused(tmp_path, number):
    run = tmp_path / "run"
    with process("train", run, f"--config={TOY}", **ENDLESS) as child:
        wait_until(lambda: len(records(run)) > 3)
        with pytest.raises(InputError, match="Another trainer"):
            train(run, **ENDLESS)
        os.kill(child.pid, number)
        assert exit_status(child) == 128 + number
    assert saved_steps(run) == column(run, "step")[-1:]
    assert "Traceback" not in child.output.read_text()


def test_a_second_ctrl_c_ends_the_run_without_a_save(tmp_path):
    run = tmp_path / "run"
    fault = faults.press_ctrl_c_twice(step=3)
    printed = train_with_fault(run, fault, 128 + signal.SIGINT, checkpoint__every=2)
    assert saved_steps(run) == [2]
    assert "Traceback" not in printed


@pytest.mark.parametrize(
    "fault",
    [faults.terminate_during_evaluation(index=5), faults.hang_during_evaluation(index=5)],
    ids=["running", "stalled"],
)
def test_a_signal_cuts_an_evaluation_short_and_the_next_start_makes_up_for_it(tmp_path, fault):
    run = tmp_path / "run"
    # With a stated mode, the plan loads no example to learn the metric's name.
    train_with_fault(run, fault, 128 + signal.SIGTERM, eval__every=3, eval__mode="max")
    assert saved_steps(run) == [3]
    assert not records(run, "eval")
    train(run, eval__every=3)
    assert column(run, "step", "eval") == [3, 6]


def test_lost_data_and_a_stalled_loader_each_leave_the_last_clean_step(tmp_path):
    keys = {"train__steps": 9, "train__steps_per_call": 3, "log__every": 3}
    run = tmp_path / "run"

    printed = train_with_fault(run, faults.lose_data_from(5), 1, data__outage_seconds=0, **keys)
    assert printed.count("The data has gone away") == 1
    assert "The same command continues from step 4" in printed
    assert saved_steps(run) == [4]

    with process("train", run, prepare=faults.hang_from(7), data__stall_seconds=0.2) as child:
        wait_until(lambda: len(records(run)) == 2 and ".txt has taken" in child.output.read_text())
        os.kill(child.pid, signal.SIGHUP)
        assert exit_status(child) == 128 + signal.SIGHUP
    assert saved_steps(run) == [4, 6]

    train(run, **keys)
    unbroken = train(tmp_path / "unbroken", **keys)
    assert_same_state(state(run), state(unbroken))
    assert column(run, "loss") == column(unbroken, "loss")
