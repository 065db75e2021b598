"""`evaluate --watch`, beside a trainer and after it."""

import contextlib
import os
import shutil
import signal

import pytest

from tests import faults, toy
from tests.configs import make_config
from tests.helpers import (
    column,
    evaluate,
    exit_status,
    process,
    saved_steps,
    train,
    train_task,
    wait_until,
)
from tftrain import InputError
from tftrain.errors import OutageError, RunError

WATCH = ("--watch", "--poll_seconds=0.05")


@pytest.fixture(scope="module")
def trained_once(tmp_path_factory):
    return train(tmp_path_factory.mktemp("trained"), checkpoint__every=2)


@pytest.fixture
def finished(trained_once, tmp_path):
    """A run with checkpoints at the steps 2, 4 and 6, of which none has been scored."""
    return shutil.copytree(trained_once, tmp_path / "run")


@contextlib.contextmanager
def waiting_watcher(run, *flags):
    """Yields a watcher that has announced itself. After the block, it must end by itself."""
    with process("evaluate", run, *WATCH, *flags) as watcher:
        wait_until((run / "eval/log.txt").exists)
        yield watcher
        assert exit_status(watcher) == 0, watcher.output.read_text()


def test_retention_spares_every_checkpoint_until_a_slow_watcher_has_scored_it(tmp_path):
    run = tmp_path / "run"
    with waiting_watcher(run, "--devices=cpu:2") as watcher:
        os.kill(watcher.pid, signal.SIGSTOP)  # It could not be slower.
        with pytest.raises(InputError, match="Another evaluator"):
            evaluate(run, *WATCH)
        train(run, checkpoint__every=1, checkpoint__keep=1)
        assert saved_steps(run) == [1, 2, 3, 4, 5, 6]
        os.kill(watcher.pid, signal.SIGCONT)
    assert column(run, "step", "eval") == [1, 2, 3, 4, 5, 6]
    assert saved_steps(run) == [6]


def test_started_late_and_killed_midway_it_scores_each_checkpoint_once(finished):
    fault = faults.kill_before_record("eval", 4)
    with process("evaluate", finished, *WATCH, prepare=fault) as watcher:
        assert exit_status(watcher) == -signal.SIGKILL
    assert column(finished, "step", "eval") == [2]
    evaluate(finished, *WATCH)
    assert column(finished, "step", "eval") == [2, 4, 6]


def test_the_trainer_and_the_daemon_never_write_a_step_twice(tmp_path):
    run = tmp_path / "run"

    class Overtaken(toy.Toy):
        """Its first evaluation, of step 2, ends only after the watcher's of that step."""

        def score(self, predictions, split):
            wait_until(lambda: 2 in column(run, "step", "eval"))
            return super().score(predictions, split)

    with waiting_watcher(run):
        config = make_config(train__steps=20, checkpoint__every=1, eval__every=2, eval__mode="max")
        train_task(Overtaken(config), run)
    assert sorted(column(run, "step", "eval")) == list(range(1, 21))


def test_newest_only_skips_the_checkpoints_that_were_overtaken(finished):
    evaluate(finished, *WATCH, "--newest_only")
    assert column(finished, "step", "eval") == [6]


def test_a_damaged_checkpoint_is_skipped_unless_it_is_the_last(finished, capsys):
    for step in (2, 6):
        (finished / f"checkpoints/{step:08d}/variables.index").write_bytes(b"")
    with pytest.raises(RunError, match="final checkpoint"):
        evaluate(finished, *WATCH)
    assert column(finished, "step", "eval") == [4]
    assert capsys.readouterr().out.count("Not scored") == 2


def test_a_checkpoint_of_another_model_is_named_and_skipped(finished, capsys):
    train(finished, "--allow_changes", model__hidden=8, train__steps=8, checkpoint__every=2)
    evaluate(finished, *WATCH)
    assert column(finished, "step", "eval") == [8]
    assert "Not scored: The checkpoint of step 6 is of another model" in capsys.readouterr().out


def test_it_waits_for_the_data_and_then_scores_all_of_it(finished, monkeypatch, capsys):
    evaluate(finished, "--checkpoint=2", data__outage_seconds=0)
    open_split = toy.Toy.open_split

    class Vanishing(toy.Points):
        def load(self, index, rng):
            if index > 5:
                raise OutageError("The data has been away for too long.")
            return super().load(index, rng)

    def lost(task, name):
        raise InputError("data.root does not exist.")

    def vanishing(task, name):
        return Vanishing(task.config.data, training=False)

    def half_back(task, name):
        return toy.Points(make_config(data__eval_examples=5).data, training=False)

    stages = iter([lost, vanishing, lost, half_back])
    monkeypatch.setattr(toy.Toy, "open_split", lambda *args: next(stages, open_split)(*args))
    evaluate(finished, "--watch", "--poll_seconds=0.01", data__outage_seconds=0)
    assert column(finished, "examples", "eval-data.outage_seconds=0") == [10, 10, 10]
    assert "Step 4 will be scored when the data is back" in capsys.readouterr().out


def test_it_gives_up_on_a_run_that_never_starts(tmp_path, capsys):
    evaluate(tmp_path, *WATCH, "--timeout_seconds=0.1")
    assert "Nothing new for 0.1 seconds" in capsys.readouterr().out


def test_it_gives_up_on_a_run_that_never_ends(finished, capsys):
    shutil.rmtree(finished / "checkpoints/00000006")
    evaluate(finished, *WATCH, "--timeout_seconds=0.1")
    assert column(finished, "step", "eval") == [2, 4]
    assert "Nothing new for 0.1 seconds" in capsys.readouterr().out
