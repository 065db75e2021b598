"""The evaluator on a model's initial weights, with no training and no run directory."""

import contextlib
import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

from tests import toy
from tests.configs import make_config
from tests.peak_memory import with_peak_memory
from tftrain import InputError, UnreadableError
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.distribute.devices import claim_devices
from tftrain.engine.inference import predictor
from tftrain.engine.inference.evaluator import Evaluator
from tftrain.engine.network import Network
from tftrain.loading import batches
from tftrain.rundir.checkpoint import MODEL, Checkpoint


@pytest.fixture(autouse=True)
def instant_retries(monkeypatch):
    monkeypatch.setattr(batches, "_RETRY_SECONDS", 0)


@contextlib.contextmanager
def toy_evaluator(devices=1, **keys):
    """Yields an evaluator, whose batches hold four examples, and a checkpoint for it."""
    config = make_config(**keys)
    task = toy.Toy(config)
    network = Network(task, config)
    values = {MODEL + name: value for name, value in network.initial_weights().items()}
    cluster = Cluster(claim_devices(f"cpu:{devices}"))
    with contextlib.closing(Evaluator(task, network, cluster, config)) as evaluator:
        yield evaluator, Checkpoint(step=0, values=values)


def evaluate(devices=1, **keys):
    with toy_evaluator(devices, **keys) as (evaluator, checkpoint):
        return evaluator(checkpoint)


@pytest.mark.parametrize("count", [1, 7, 499])
def test_each_example_counts_once_on_4_replicas(count):
    evaluation = evaluate(devices=4, data__eval_examples=count)
    assert evaluation.record["examples"] == count
    assert evaluation.predictions["index"].tolist() == list(range(count))
    assert evaluation.predictions["label"].tolist() == [index % 3 for index in range(count)]


class ThreadCluster(Cluster):
    """One of several workers that are threads, and meet at a barrier."""

    def __init__(self, index, values, barrier):
        super().__init__(claim_devices("cpu:1"))
        self.index = index
        self.size = len(values)
        self.values = values
        self.barrier = barrier

    def gather(self, value):
        self.values[self.index] = value
        self.barrier.wait()
        gathered = list(self.values)
        self.barrier.wait()
        return gathered


def test_the_shares_of_workers_are_joined_in_order(monkeypatch):
    monkeypatch.setattr(predictor, "_GATHERED_ROWS", 3)
    keys = {"data__eval_examples": 19, "data__broken": "1,8,9,10,11"}  # The third has no row.
    alone = evaluate(**keys)
    config = make_config(**keys)
    task = toy.Toy(config)
    network = Network(task, config)
    shared = ([None] * 3, threading.Barrier(3, timeout=60))
    workers = [Evaluator(task, network, ThreadCluster(i, *shared), config) for i in range(3)]
    with ThreadPoolExecutor(3) as threads:
        evaluations = list(threads.map(lambda worker: worker(alone.checkpoint), workers))
    for worker, evaluation in zip(workers, evaluations, strict=True):
        worker.close()
        assert evaluation.record == alone.record
        np.testing.assert_equal(evaluation.predictions, alone.predictions)


def test_a_whole_unreadable_batch_is_left_out():
    evaluation = evaluate(data__broken="0,1,2,3")
    assert evaluation.predictions["index"].tolist() == [4, 5, 6, 7, 8, 9]
    assert evaluation.record["unreadable"] == 4


def test_a_score_of_a_small_part_of_the_split_is_refused_until_the_limit_is_raised():
    keys = {"data__eval_examples": 20, "data__broken": ",".join(map(str, range(8, 20)))}
    with pytest.raises(InputError, match=r"12 of 20 .*data.max_unreadable.*point8"):
        evaluate(**keys)
    assert evaluate(data__max_unreadable=0.6, **keys).record["examples"] == 8


def test_an_example_that_was_away_for_a_while_is_not_left_out(monkeypatch):
    load = toy.Points.load
    tries = itertools.count()

    def load_after_a_while(split, index, rng):
        if index == 9 and next(tries) < 2:
            raise UnreadableError("it is away")
        return load(split, index, rng)

    monkeypatch.setattr(toy.Points, "load", load_after_a_while)
    record = evaluate(data__broken=5).record
    assert record["examples"] == 9
    assert record["unreadable_examples"] == ["point5.txt"]


def test_data_that_goes_after_the_last_prediction_costs_only_the_pictures(monkeypatch, tmp_path):
    monkeypatch.setattr(toy.Toy, "draw", lambda *_: (tmp_path / "gone.png").read_bytes())
    assert evaluate().record["examples"] == 10


def test_the_predictions_are_held_once(monkeypatch):
    def predict(task, model, batch):
        return {"logits": tf.zeros((4, 25_000))}

    monkeypatch.setattr(toy.Toy, "predict", predict)
    monkeypatch.setattr(toy.Toy, "score", lambda *_: {"top1": 1})
    with toy_evaluator(data__eval_examples=100) as (evaluator, checkpoint):
        evaluation, peak = with_peak_memory(evaluator, checkpoint)
    assert peak < 1.5 * evaluation.predictions["logits"].nbytes


def test_a_split_of_which_nothing_can_be_read_is_refused():
    with pytest.raises(InputError, match=r"No example can be read.*it is broken"):
        evaluate(data__eval_examples=2, data__broken="0,1")


def fail_on_one_batch(predictions):
    raise ValueError("Only one class is present.")


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (lambda predictions: {"mse": 1, "top1": 0}, "Best: the lowest mse$"),
        (fail_on_one_batch, "Best: by the task's first metric.*eval.mode"),
    ],
)
def test_the_plan_has_the_real_name_of_the_score(monkeypatch, score, expected):
    monkeypatch.setattr(toy.Toy, "score", lambda task, predictions, split: score(predictions))
    with toy_evaluator() as (evaluator, _):
        assert re.match(expected, evaluator.describe_metric())


def test_a_stop_ends_the_evaluation_early_and_the_next_one_is_whole():
    times_asked = itertools.count(1)
    with toy_evaluator(data__eval_examples=400) as (evaluator, checkpoint):
        assert evaluator.unless_stopped(checkpoint, lambda: next(times_asked) >= 2) is None
        assert next(times_asked) < 10  # It is asked after each batch, and there are 100.
        assert evaluator(checkpoint).predictions["index"].tolist() == list(range(400))
