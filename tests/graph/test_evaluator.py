"""The evaluator on a model's initial weights, with no training and no run directory."""

import contextlib
import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests import toy
from tests.configs import make_config
from tests.peak_memory import with_peak_memory
from tftrain import InputError, Scorer, Task, UnreadableError
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.distribute.devices import claim_devices
from tftrain.engine.inference.evaluator import Evaluator
from tftrain.engine.network import Network
from tftrain.errors import RunError
from tftrain.loading import batches
from tftrain.rundir.checkpoint import MODEL, Checkpoint
from tftrain.rundir.destination import Destination
from tftrain.rundir.evaluation_files import EvaluationFiles


@pytest.fixture(autouse=True)
def instant_retries(monkeypatch):
    monkeypatch.setattr(batches, "_RETRY_SECONDS", 0)


class Batches(Scorer):
    """Keeps each batch as it came."""

    def __init__(self):
        self.batches = []

    def add(self, predictions):
        self.batches.append(predictions)

    def result(self):
        return {"batches": len(self.batches)}

    def draw(self):
        return {"last": self.batches[-1]["index"]}


class Streaming(toy.Toy):
    """Has noise in its predictions, and scores batch by batch. `scorer` is its latest."""

    score = Task.score

    def build_model(self):
        return keras.Sequential([keras.Input((5,)), keras.layers.GaussianNoise(1), toy.weight()])

    def predict(self, model, batch):
        return {"noise": model(0 * batch["x"], training=True), "label": batch["label"]}

    def start_scoring(self, split):
        self.scorer = Batches()
        return self.scorer


def initial_checkpoint(network):
    values = {MODEL + name: value for name, value in network.initial_weights().items()}
    return Checkpoint(step=0, values=values)


@contextlib.contextmanager
def evaluator_of(task, devices=1):
    """Yields an evaluator, whose batches hold four examples, and a checkpoint for it."""
    network = Network(task, task.config)
    cluster = Cluster(claim_devices(f"cpu:{devices}"))
    with contextlib.closing(Evaluator(task, network, cluster, task.config)) as evaluator:
        yield evaluator, initial_checkpoint(network)


def toy_evaluator(devices=1, **keys):
    return evaluator_of(toy.Toy(make_config(**keys)), devices)


def evaluate_task(task, devices=1):
    with evaluator_of(task, devices) as (evaluator, checkpoint):
        return evaluator(checkpoint)


def evaluate(devices=1, **keys):
    return evaluate_task(toy.Toy(make_config(**keys)), devices)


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


def evaluate_on_workers(tasks, stopped_worker=None):
    """Returns the future of each worker's evaluation, once all have ended."""
    shared = ([None] * len(tasks), threading.Barrier(len(tasks), timeout=60))
    with contextlib.ExitStack() as stack:
        workers = []
        for index, task in enumerate(tasks):
            network = Network(task, task.config)
            worker = Evaluator(task, network, ThreadCluster(index, *shared), task.config)
            workers.append(stack.enter_context(contextlib.closing(worker)))
        checkpoint = initial_checkpoint(network)

        def work(index):
            return workers[index].unless_stopped(checkpoint, lambda: index == stopped_worker)

        with ThreadPoolExecutor(len(tasks)) as threads:
            return [threads.submit(work, index) for index in range(len(tasks))]


GAPS = {"data__eval_examples": 19, "data__broken": "1,8,9,10,11"}  # The third batch has no row.


def test_the_shares_of_workers_are_joined_in_order():
    alone = evaluate(**GAPS)
    for future in evaluate_on_workers([toy.Toy(make_config(**GAPS)) for _ in range(3)]):
        assert future.result().record == alone.record
        np.testing.assert_equal(future.result().predictions, alone.predictions)


def test_a_scorer_gets_the_same_batches_and_noise_on_any_devices_and_workers():
    alone, on_devices, *workers = (Streaming(make_config(**GAPS)) for _ in range(5))
    evaluation = evaluate_task(alone)
    indices = [batch["index"].tolist() for batch in alone.scorer.batches]
    assert indices == [[0, 2, 3], [4, 5, 6, 7], [12, 13, 14, 15], [16, 17, 18]]
    assert evaluation.record.items() >= {"score": 4, "examples": 14, "unreadable": 5}.items()
    assert evaluation.pictures["last"].tolist() == [16, 17, 18]
    assert evaluate_task(on_devices, devices=3).record == evaluation.record
    for future in evaluate_on_workers(workers):
        assert future.result().record == evaluation.record
    for task in (on_devices, *workers):
        np.testing.assert_equal(task.scorer.batches, alone.scorer.batches)


def test_each_batch_has_its_own_noise_which_follows_from_the_seed():
    noise = []
    for seed in (0, 1):
        task = Streaming(make_config(seed=seed))
        evaluate_task(task)
        noise += [batch["noise"] for batch in task.scorer.batches]
    assert len(np.unique(np.concatenate(noise))) == 20


def test_when_one_worker_stops_all_do():
    tasks = [Streaming(make_config(data__eval_examples=40)) for _ in range(2)]
    futures = evaluate_on_workers(tasks, stopped_worker=1)
    assert [future.result() for future in futures] == [None, None]


def test_when_one_worker_fails_in_a_later_round_all_get_its_message(monkeypatch):
    load = toy.Points.load

    def fail_in_the_fourth_batch(split, index, rng):
        if index == 13:
            raise RunError("The disk is on fire.")
        return load(split, index, rng)

    monkeypatch.setattr(toy.Points, "load", fail_in_the_fourth_batch)
    tasks = [Streaming(make_config(data__eval_examples=40)) for _ in range(2)]
    messages = [str(future.exception()) for future in evaluate_on_workers(tasks)]
    assert messages == ["On worker 1: The disk is on fire.", "The disk is on fire."]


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
    record = evaluate_task(Streaming(make_config(data__broken=5))).record
    assert record["batches"] == 3  # Those of the second pass alone.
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


class Wide(Streaming):
    """Predicts 100 kB for each example, and only counts them."""

    def predict(self, model, batch):
        return {"logits": tf.zeros((4, 25_000))}

    def start_scoring(self, split):
        scorer = Batches()
        scorer.add = lambda predictions: scorer.batches.append({"index": predictions["index"]})
        return scorer


def test_a_scorer_of_batches_needs_no_memory_for_the_rows():
    task = Wide(make_config(data__eval_examples=200, eval__metric="batches"))
    with evaluator_of(task) as (evaluator, checkpoint):
        _, peak_of_check = with_peak_memory(evaluator.check_metric)
        evaluation, peak = with_peak_memory(evaluator, checkpoint)
    assert evaluation.record["batches"] == 50
    assert max(peak, peak_of_check) < 200 * 100_000 / 5


class Unpadded(Streaming):
    def predict(self, model, batch):
        return {"label": batch["label"], "batch/sum": tf.reduce_sum(batch["label"])}

    def _evaluates_unpadded(self):
        return True


@pytest.mark.parametrize("keep_rows", [False, True])
def test_a_task_without_padding_gets_values_of_whole_batches_and_writes_only_rows(
    tmp_path, keep_rows
):
    task = Unpadded(make_config(data__broken=4))
    folder = Destination(str(tmp_path), "--predictions", is_folder=True, overwrite=False, inputs=[])
    with evaluator_of(task, devices=2) as (evaluator, checkpoint):
        evaluation = evaluator(checkpoint, keep_rows=keep_rows)
        assert bool(evaluation.predictions) == keep_rows
        evaluator.write_files(evaluation, EvaluationFiles(predictions=folder))
    sums = [batch["batch/sum"].tolist() for batch in task.scorer.batches]
    assert sums == [0 + 1 + 2 + 0, 2 + 0 + 1, 2 + 0]
    indices = np.array([0, 1, 2, 3, 5, 6, 7, 8, 9])
    written = dict(np.load(tmp_path / "predictions.npz"))
    np.testing.assert_equal(written, {"index": indices, "label": indices % 3})


def test_with_padding_a_value_of_a_whole_batch_is_refused(monkeypatch):
    monkeypatch.setattr(Unpadded, "_evaluates_unpadded", Task._evaluates_unpadded)
    with pytest.raises(InputError, match=r"'batch/sum'.*one row for each"):
        evaluate_task(Unpadded(make_config()))


def test_a_task_with_no_way_to_score_is_refused(monkeypatch):
    monkeypatch.setattr(Streaming, "start_scoring", Task.start_scoring)
    with pytest.raises(InputError, match=r"Streaming must define score.*or.*start_scoring"):
        Streaming(make_config())


@pytest.mark.parametrize(
    ("owner", "method", "result", "message"),
    [
        (Streaming, "start_scoring", None, r"Streaming\.start_scoring returned None.*Scorer"),
        (Batches, "result", 0.5, r"Batches\.result must return at least one named metric"),
        (Batches, "result", {"batch": 1}, r"eval\.metric is 'batches'.*Did you mean batch\?"),
    ],
)
def test_a_wrong_scorer_is_refused_before_training(monkeypatch, owner, method, result, message):
    monkeypatch.setattr(owner, method, lambda *_: result)
    with (
        evaluator_of(Streaming(make_config(eval__metric="batches"))) as (evaluator, _),
        pytest.raises(InputError, match=message),
    ):
        evaluator.check_metric()


def test_a_metrics_name_is_checked_on_every_index_if_the_score_needs_that(monkeypatch):
    def score(task, predictions, split):
        assert predictions["index"].tolist() == list(range(len(split)))
        return {"rank1": 1}

    monkeypatch.setattr(toy.Toy, "score", score)
    with (
        toy_evaluator(eval__metric="rank5") as (evaluator, _),
        pytest.raises(InputError, match="Did you mean rank1"),
    ):
        evaluator.check_metric()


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
