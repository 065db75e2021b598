import pytest

from tests.helpers import (
    column,
    evaluate,
    exit_status,
    process,
    records,
    saved_steps,
    train,
    wait_until,
)
from tftrain import InputError
from tftrain.errors import RunError

WATCH = ("--watch", "--poll_seconds=0.05")


def test_a_slow_evaluator_beside_a_fast_trainer_that_keeps_one_checkpoint(tmp_path):
    run = tmp_path / "run"
    with process("evaluate", run, *WATCH, "--devices=cpu:2") as watcher:
        wait_until((run / "eval/log.txt").exists)
        with pytest.raises(InputError, match="Another evaluator"):
            evaluate(run, *WATCH)
        train(
            run, train__steps=12, checkpoint__every=1, checkpoint__keep=1, data__eval_seconds=0.02
        )
        assert exit_status(watcher) == 0, watcher.output.read_text()
    assert column(run, "step", "eval") == list(range(1, 13))
    assert saved_steps(run) == [12]


def test_started_late_and_killed_midway_it_scores_each_checkpoint_once(tmp_path):
    run = train(tmp_path / "run", checkpoint__every=1, checkpoint__keep=0, data__eval_seconds=0.05)
    with process("evaluate", run, *WATCH):
        wait_until(lambda: len(records(run, "eval")) >= 2)
    assert len(records(run, "eval")) < 6
    evaluate(run, *WATCH)
    assert column(run, "step", "eval") == [1, 2, 3, 4, 5, 6]


def test_the_trainer_and_the_daemon_never_write_a_step_twice(tmp_path):
    run = tmp_path / "run"
    with process("evaluate", run, *WATCH) as watcher:
        wait_until((run / "eval/log.txt").exists)
        train(run, train__steps=40, checkpoint__every=1, eval__every=2, data__eval_seconds=0.04)
        assert exit_status(watcher) == 0, watcher.output.read_text()
    assert sorted(column(run, "step", "eval")) == list(range(1, 41))


def test_newest_only(tmp_path):
    evaluate(train(tmp_path, checkpoint__every=2), *WATCH, "--newest_only")
    assert column(tmp_path, "step", "eval") == [6]


def test_a_damaged_checkpoint_is_passed_over_unless_it_is_the_last(tmp_path, capsys):
    train(tmp_path, checkpoint__every=2)
    for step in (2, 6):
        (tmp_path / f"checkpoints/{step:08d}/variables.index").write_bytes(b"")
    with pytest.raises(RunError, match="final checkpoint"):
        evaluate(tmp_path, *WATCH)
    assert column(tmp_path, "step", "eval") == [4]
    assert capsys.readouterr().out.count("Not scored") == 2


def test_it_gives_up_after_the_timeout(tmp_path, capsys):
    evaluate(tmp_path, *WATCH, "--timeout_seconds=0.1")
    train(tmp_path, checkpoint__every=3)
    (tmp_path / "checkpoints/00000006").rename(tmp_path / "away")
    evaluate(tmp_path, *WATCH, "--timeout_seconds=0.1")
    assert column(tmp_path, "step", "eval") == [3]
    assert capsys.readouterr().out.count("Nothing new for 0.1 seconds") == 2
