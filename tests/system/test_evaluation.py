import collections
import gc

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics as reference

from tests import toy
from tests.configs import make_config
from tests.helpers import (
    assert_same_state,
    column,
    evaluate,
    records,
    state,
    train,
    train_task,
    train_worked,
)
from tftrain import InputError
from tftrain.engine.training import progress
from tftrain.metrics.classification import single_label_metrics


@pytest.mark.parametrize("count", [1, 7, 499])
def test_each_example_counts_once_on_4_replicas(tmp_path, count):
    train(tmp_path, devices=4, data__eval_examples=count, train__steps=1, eval__every=1)
    (record,) = records(tmp_path, "eval")
    assert (record["examples"], record["index_sum"]) == (count, sum(range(count)))


def test_live_restored_and_plain_keras_predictions_agree(tmp_path):
    train(tmp_path, devices=4, eval__every=6, train__steps=12, train__tower_size=2)
    evaluate(tmp_path, "--name=again", devices=2)
    live = records(tmp_path, "eval")[-1]["logit_sum"]
    assert column(tmp_path, "logit_sum", "eval-again") == [live]
    task, saved = toy.Toy(make_config()), state(tmp_path)
    model, split = task.build_model(), task.open_split("eval")
    for layer in model.layers:
        layer.set_weights([saved[f"model/{layer.name}/{w.name}"] for w in layer.weights])
    rows = np.stack([split.load(index, None)["x"] for index in range(len(split))])
    assert_allclose(np.sum(model(rows)), live, atol=1e-4)


def test_evaluating_leaves_the_run_unchanged(tmp_path):
    with_evaluation = train(tmp_path / "a", eval__every=2, bn__precise_batches=2)
    assert_same_state(state(with_evaluation), state(train(tmp_path / "b")))


def test_precise_statistics_are_those_of_all_towers_together(tmp_path):
    def layers():
        return [keras.layers.BatchNormalization(name="norm"), toy.weight()]

    rows = [-1, 1, 7, 13]
    train_worked(tmp_path, rows, layers, eval__every=1, bn__precise_batches=3, optimizer__lr=0)
    best = state(tmp_path, "best")
    assert_allclose(best["precise_bn/norm/moving_mean"], np.mean(rows))
    assert_allclose(best["precise_bn/norm/moving_variance"], np.var(rows))
    assert_allclose(column(tmp_path, "mean", "eval"), 0, atol=1e-6)


def test_a_second_evaluation_prints_the_record_and_overrides_go_apart(tmp_path, capsys):
    train(tmp_path, checkpoint__every=3)
    for flags in ([], [], ["--checkpoint=3"], ["--checkpoint=best"]):
        evaluate(tmp_path, *flags)
    assert column(tmp_path, "step", "eval") == [6, 3]
    assert capsys.readouterr().out.count("eval at step") == 4
    best = (tmp_path / "best/meta.json").read_text()
    evaluate(tmp_path, data__eval_examples=3)
    assert column(tmp_path, "examples", "eval-data.eval_examples=3") == [3]
    assert (tmp_path / "best/meta.json").read_text() == best
    with pytest.raises(InputError, match="another model"):
        evaluate(tmp_path, model__hidden=2)
    assert len(list(tmp_path.glob("eval*"))) == 2


def test_unreadable_examples_are_named_and_counted(tmp_path):
    train(tmp_path, data__broken=2, train__steps=5, eval__every=5)
    (record,) = records(tmp_path, "eval")
    assert (record["examples"], record["index_sum"]) == (9, 45 - 2)
    assert (record["unreadable"], record["unreadable_examples"]) == (1, ["point2.txt"])
    assert column(tmp_path, "unreadable")[-1] == 2  # Once in each of two epochs.
    assert (tmp_path / "log.txt").read_text().count("in place of point2.txt: it is broken") == 1


def test_a_whole_unreadable_batch_is_left_out(tmp_path):
    train(tmp_path, data__broken="0,1,2,3", data__max_unreadable=1, eval__every=6)
    assert column(tmp_path, "index_sum", "eval") == [45 - 6]


def test_too_many_unreadable_examples_stop_the_run(tmp_path):
    with pytest.raises(InputError, match=r"data.max_unreadable.*point"):
        train(tmp_path, data__broken="1,2,3,4")


def test_a_bug_in_a_loader_surfaces_as_itself(tmp_path, monkeypatch):
    load, calls = toy.Points.load, iter(range(10**6))
    monkeypatch.setattr(
        toy.Points, "load", lambda *args: load(*args) if next(calls) < 50 else 1 / 0
    )
    with pytest.raises(ZeroDivisionError):
        train(tmp_path)


def test_accuracy_and_loss_match_scikit_learn():
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(200, 9)), rng.integers(9, size=200)
    chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    assert single_label_metrics(logits, labels) == pytest.approx(
        {
            "top1": reference.accuracy_score(labels, logits.argmax(1)),
            "top5": reference.top_k_accuracy_score(labels, logits, k=5),
            "loss": reference.log_loss(labels, chances),
        }
    )
    assert single_label_metrics(np.zeros((4, 2)), np.array([0, 1, 1, 1]))["top1"] == 0.25
    assert single_label_metrics(np.full((1, 2), np.nan), np.array([0]))["top5"] == 0


def test_50_epochs_and_evaluations_trace_nothing_anew_and_hold_no_more_objects(tmp_path):
    calls, objects = collections.Counter(), []

    class Counting(toy.Toy):
        def losses(self, model, batch):
            calls["losses"] += 1
            return super().losses(model, batch)

        def predict(self, model, batch):
            calls["predict"] += 1
            return super().predict(model, batch)

        def score(self, predictions, split):
            if (count := len(records(tmp_path, "eval"))) in (4, 49):
                gc.collect()
                objects.append((count, len(gc.get_objects())))
            return super().score(predictions, split)

    train_task(
        Counting(make_config(data__examples=16, train__steps=50, eval__every=1)), tmp_path, 2
    )
    assert calls == {"losses": 1, "predict": 1}
    assert objects[1][1] - objects[0][1] < 45 * 5


def test_a_slow_loader_is_reported_as_the_limit(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_BOTTLENECK_SECONDS", 0.5)
    train(tmp_path, data__seconds=0.02, data__threads=1, train__steps=20)
    assert capsys.readouterr().out.count("Loading examples is the limit") == 1
