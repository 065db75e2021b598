"""Kills and signals, sent to real processes."""

import os
import signal

import pytest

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

LONG = {"train__steps": 100_000, "data__seconds": 0.002}


def test_killed_twice_in_an_epoch_and_during_a_save_it_ends_bit_identical(tmp_path):
    keys = {"data__examples": 4000, "train__steps": 120, "checkpoint__every": 7, "eval__every": 20}
    keys |= {"data__seconds": 0.004, "optimizer__name": "adam", "optimizer__lr": 0.01}
    run = tmp_path / "run"
    for moment in (
        lambda: len(records(run)) > 25,
        lambda: len(records(run)) > 50 and any(run.glob("checkpoints/.partial-*")),
    ):
        with process("train", run, f"--config={TOY}", **keys):
            wait_until(moment)
        assert 0 < saved_steps(run)[-1] < 120
    with (
        process("train", run) as last,
        process("train", tmp_path / "unbroken", f"--config={TOY}", **keys) as unbroken,
    ):
        assert exit_status(last) == exit_status(unbroken) == 0
    assert_same_state(state(run), state(tmp_path / "unbroken"))
    assert column(run, "loss") == column(tmp_path / "unbroken", "loss")
    assert records(run, "eval") == records(tmp_path / "unbroken", "eval")
    assert not any(run.glob("checkpoints/.*"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_the_step_and_a_second_trainer_is_refused(tmp_path, number):
    run = tmp_path / "run"
    with process("train", run, f"--config={TOY}", **LONG) as child:
        wait_until(lambda: len(records(run)) > 3)
        with pytest.raises(InputError, match="Another trainer"):
            train(run, **LONG)
        os.kill(child.pid, number)
        assert exit_status(child) == 128 + number
    assert saved_steps(run) == column(run, "step")[-1:]
    assert "Traceback" not in child.output.read_text()


def test_a_signal_cuts_an_evaluation_short_and_the_next_start_makes_up_for_it(tmp_path):
    run, keys = (
        tmp_path / "run",
        {"eval__every": 3, "data__eval_examples": 400, "data__eval_seconds": 0.02},
    )
    with process("train", run, f"--config={TOY}", **keys) as child:
        wait_until(lambda: saved_steps(run))
        child.terminate()
        assert exit_status(child) == 128 + signal.SIGTERM
    assert not records(run, "eval")
    assert column(train(run, **keys), "step", "eval") == [3, 6]
