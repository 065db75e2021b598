"""Evaluation inside the trainer and by the command, and what a run does about bad input data."""

import collections
import errno
import functools
import gc
import itertools
import json
import os
import shutil

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import toy
from tests.configs import make_config
from tests.helpers import (
    assert_same_state,
    column,
    command,
    disk_contents,
    evaluate,
    records,
    saved_steps,
    state,
    train,
    train_task,
    train_worked,
)
from tftrain import InputError
from tftrain.engine.training import progress
from tftrain.errors import RunError
from tftrain.rundir import locks


@pytest.fixture(scope="module")
def trained_once(tmp_path_factory):
    return train(tmp_path_factory.mktemp("trained"), checkpoint__every=3)


@pytest.fixture
def unscored(trained_once, tmp_path):
    """A run with checkpoints at the steps 3 and 6, which has never been evaluated."""
    return shutil.copytree(trained_once, tmp_path / "unscored")


def plain_keras_logits(saved):
    """Applies the toy's model to its evaluation split, with none of the engine."""
    task = toy.Toy(make_config())
    model = task.build_model()
    for layer in model.layers:
        layer.set_weights([saved[f"model/{layer.name}/{weight.name}"] for weight in layer.weights])
    split = task.open_split("eval")
    return model(np.stack([split.load(index, None)["x"] for index in range(len(split))]))


def test_live_restored_and_plain_keras_predictions_agree(tmp_path):
    train(tmp_path, devices=4, eval__every=6, train__steps=12, train__tower_size=2)
    live = column(tmp_path, "logit_sum", "eval")[-1]
    evaluate(tmp_path, "--name=again", devices=2)
    assert column(tmp_path, "logit_sum", "eval-again") == [live]
    assert_allclose(np.sum(plain_keras_logits(state(tmp_path))), live, atol=1e-4)


def test_evaluating_leaves_the_run_unchanged(unscored, tmp_path):
    evaluated = train(tmp_path / "evaluated", eval__every=2, bn__precise_batches=2)
    assert_same_state(state(evaluated), state(unscored))


def test_precise_statistics_are_those_of_all_towers_together(tmp_path):
    def layers():
        return [keras.layers.BatchNormalization(name="norm"), toy.weight()]

    rows = [-1, 1, 7, 13]
    train_worked(tmp_path, rows, layers, eval__every=1, bn__precise_batches=3, optimizer__lr=0)
    best = state(tmp_path, "best")
    assert_allclose(best["precise_bn/norm/moving_mean"], np.mean(rows))
    assert_allclose(best["precise_bn/norm/moving_variance"], np.var(rows))
    assert_allclose(column(tmp_path, "mean", "eval"), 0, atol=1e-6)


def test_a_second_evaluation_of_a_step_prints_its_record_and_adds_none(unscored, capsys):
    for flags in ([], [], ["--checkpoint=3"], ["--checkpoint=best"]):
        evaluate(unscored, *flags)
    assert column(unscored, "step", "eval") == [6, 3]
    assert capsys.readouterr().out.count("eval at step") == 4


def test_scores_with_overrides_are_kept_apart_from_the_runs_own(unscored):
    evaluate(unscored, data__eval_examples=3)
    assert column(unscored, "examples", "eval-data.eval_examples=3") == [3]
    assert not records(unscored, "eval")
    assert not (unscored / "best").exists()


def test_overrides_that_do_not_fit_the_checkpoint_leave_no_folder(unscored):
    with pytest.raises(InputError, match="another model"):
        evaluate(unscored, model__hidden=2)
    assert not any(unscored.glob("eval*"))


def test_a_single_evaluation_leaves_the_checkpoints_that_await_the_daemon(unscored):
    path = unscored / "config.json"
    fields = json.loads(path.read_text())
    fields["config"]["checkpoint"]["keep"] = 1
    path.write_text(json.dumps(fields))
    evaluate(unscored)
    assert saved_steps(unscored) == [3, 6]


@pytest.mark.parametrize("inline", [False, True])
def test_data_that_goes_during_an_evaluation_leaves_no_record(tmp_path, monkeypatch, inline):
    run = train(tmp_path / "run", train__steps=1, data__outage_seconds=0, data__threads=1)
    data = tmp_path / "data"
    data.mkdir()
    (data / "points").touch()
    load = toy.Points.load
    renames = [tmp_path / "away"]

    def load_from_the_folder(split, index, rng):
        if not split.training:
            if index == 8 and renames:
                data.rename(renames.pop())
            (data / "points").read_bytes()
        return load(split, index, rng)

    monkeypatch.setattr(toy.Points, "load", load_from_the_folder)
    keys = {"eval__every": 1} if inline else {}
    score = functools.partial(command, "train" if inline else "evaluate", run, **keys)
    with pytest.raises(RunError, match=r"data\.outage_seconds \(0\)"):
        score()
    assert not records(run, "eval")
    assert not (run / "best").exists()
    (tmp_path / "away").rename(data)
    assert score() == 0
    assert column(run, "examples", "eval") == [10]


def lose_evaluation_examples(monkeypatch):
    monkeypatch.setattr(toy.Points, "__len__", lambda split: split.size if split.training else 4)


@pytest.mark.parametrize("known_from", ["the trainer", "an evaluation", "old records"])
def test_other_examples_are_refused_or_scored_apart(unscored, monkeypatch, known_from):
    if known_from == "the trainer":
        train(unscored, eval__every=6)
        train(unscored, eval__every=0)
    else:
        evaluate(unscored)
    if known_from == "old records":
        (unscored / "scored_examples.json").unlink()
    lose_evaluation_examples(monkeypatch)
    before = disk_contents(unscored)
    with pytest.raises(InputError, match=r"10 before, 4 now.*--name=NAME"):
        evaluate(unscored, "--checkpoint=3")
    assert disk_contents(unscored) == before
    if known_from == "an evaluation":
        with pytest.raises(InputError, match="10 before, 4 now"):
            train(unscored, eval__every=6)
        evaluate(unscored, "--name=few")
        assert column(unscored, "examples", "eval-few") == [4]


@pytest.mark.parametrize("told_by", ["permissions", "a write"])
def test_a_read_only_run_is_scored_and_left_alone(unscored, monkeypatch, capsys, told_by):
    def refuse(folder):
        raise OSError(errno.EROFS, "Read-only file system")

    evaluate(unscored)
    before = disk_contents(unscored)
    if told_by == "permissions":
        monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    else:
        monkeypatch.setattr(locks, "records_lock", refuse)
    evaluate(unscored)
    evaluate(unscored, "--checkpoint=3")
    printed = capsys.readouterr().out
    assert printed.count("eval at step 6") == 2
    assert "eval at step 3" in printed
    assert printed.count("not stored") == 1
    assert disk_contents(unscored) == before


def test_predictions_replace_a_users_file_only_when_asked(unscored, tmp_path):
    theirs = tmp_path / "predictions.npz"
    theirs.write_text("notes")
    with pytest.raises(InputError, match="--overwrite"):
        evaluate(unscored, f"--predictions={tmp_path}")
    assert theirs.read_text() == "notes"
    evaluate(unscored, f"--predictions={tmp_path}", "--overwrite")
    assert len(np.load(theirs)["index"]) == 10


def test_a_best_with_precise_statistics_is_restored_by_scoring_it_again(tmp_path):
    train(tmp_path, eval__every=6, bn__precise_batches=1)
    best = state(tmp_path, "best")
    (tmp_path / "best/meta.json").write_text("")
    with pytest.raises(RunError, match=r"precise statistics.*--checkpoint=6"):
        evaluate(tmp_path, "--checkpoint=best")
    evaluate(tmp_path, "--checkpoint=6")
    assert_same_state(state(tmp_path, "best"), best)


def test_unreadable_examples_are_named_and_counted(tmp_path):
    train(tmp_path, data__broken=2, train__steps=5, eval__every=5)
    (record,) = records(tmp_path, "eval")
    assert record["examples"] == 9
    assert record["index_sum"] == sum(range(10)) - 2
    assert record["unreadable"] == 1
    assert record["unreadable_examples"] == ["point2.txt"]
    assert column(tmp_path, "unreadable")[-1] == 2  # Once in each of two epochs.
    assert (tmp_path / "log.txt").read_text().count("in place of point2.txt: it is broken") == 1


def test_too_many_unreadable_examples_stop_the_run_until_the_limit_is_raised(tmp_path):
    with pytest.raises(InputError, match=r"data.max_unreadable.*point"):
        train(tmp_path, data__broken="1,2,3,4")
    train(tmp_path, data__broken="1,2,3,4", data__max_unreadable=1)
    assert column(tmp_path, "step") == [1, 2, 3, 4, 5, 6]


def test_a_bug_in_a_loader_surfaces_as_itself(tmp_path, monkeypatch):
    load = toy.Points.load
    calls = itertools.count()

    def load_with_a_late_bug(split, index, rng):
        if next(calls) >= 50:
            raise ZeroDivisionError
        return load(split, index, rng)

    monkeypatch.setattr(toy.Points, "load", load_with_a_late_bug)
    with pytest.raises(ZeroDivisionError):
        train(tmp_path)


def test_50_epochs_and_evaluations_trace_nothing_anew_and_hold_no_more_objects(tmp_path):
    calls = collections.Counter()
    objects_at = {}

    class Counting(toy.Toy):
        def losses(self, model, batch):
            calls["losses"] += 1
            return super().losses(model, batch)

        def predict(self, model, batch):
            calls["predict"] += 1
            return super().predict(model, batch)

        def score(self, predictions, split):
            calls["score"] += 1
            if calls["score"] in (5, 50):
                gc.collect()
                objects_at[calls["score"]] = len(gc.get_objects())
            return super().score(predictions, split)

    config = make_config(data__examples=16, train__steps=50, eval__every=1, eval__mode="max")
    train_task(Counting(config), tmp_path, devices=2)
    assert calls == {"losses": 1, "predict": 1, "score": 50}
    objects_per_epoch = (objects_at[50] - objects_at[5]) / 45
    assert objects_per_epoch < 5


def test_a_slow_loader_is_reported_as_the_limit_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_BOTTLENECK_SECONDS", 0)
    train(tmp_path, data__seconds=0.008, data__threads=1, train__steps=15, log__every=5)
    assert capsys.readouterr().out.count("Loading examples is the limit") == 1
