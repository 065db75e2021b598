"""The evaluator on a model's initial weights, with no training and no run directory."""

import contextlib
import itertools
import re

import pytest

from tests import toy
from tests.configs import make_config
from tftrain import InputError
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.distribute.devices import claim_devices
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


def test_a_whole_unreadable_batch_is_left_out():
    evaluation = evaluate(data__broken="0,1,2,3")
    assert evaluation.predictions["index"].tolist() == [4, 5, 6, 7, 8, 9]
    assert evaluation.record["unreadable"] == 4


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
