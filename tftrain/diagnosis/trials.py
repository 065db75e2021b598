"""The doctor's tests that need TensorFlow. A `Bench` runs them, in a process of their own."""

import contextlib
import tempfile
import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain import config as configs
from tftrain import tasks
from tftrain.data.timing import LoaderTime
from tftrain.diagnosis.results import MIN_LOGICAL_CPUS, AllReduce, Claimed, Speeds, Steps, UsersRun
from tftrain.engine.distribute import failures
from tftrain.engine.distribute.cluster import Cluster, join
from tftrain.engine.distribute.devices import claim_devices
from tftrain.engine.distribute.gpu_share import own_devices
from tftrain.engine.distribute.peers import find_peers
from tftrain.engine.step.launcher import StepInputs
from tftrain.engine.step.state import State
from tftrain.engine.training import trainer
from tftrain.engine.training.feed import Batch, Feed
from tftrain.engine.training.resume import fresh_start
from tftrain.engine.training.setup import TrainingSetup
from tftrain.loading.bottleneck import input_bottleneck_message
from tftrain.rundir.checkpoint import MODEL
from tftrain.rundir.records import Records
from tftrain.rundir.run import RunDir
from tftrain.rundir.store import CheckpointStore

_RECIPE = "video/small"
_REDUCED_VALUES = 25_000_000  # As many as ResNet-50 has.
_PATTERN_LENGTH = 251  # A prime, so that a piece in the wrong place shows.
_TIMED_ALL_REDUCES = 3
_GATHERING_SECONDS = 60
_COMPARED_STEPS = 3
# Dropout draws other masks under XLA, and TF32 rounds more than a CPU does.
_COMPARED_KEYS = {
    "model.width": "8",
    "model.dropout": "0",
    "train.tf32": "false",
    "train.deterministic": "false",  # It would stay on, and slow the step that is timed next.
    "train.tower_size": "4",
    "train.steps": str(_COMPARED_STEPS),
    "optimizer.name": "sgd",
    "optimizer.lr": "0.01",
    "schedule.name": "constant",
    "schedule.warmup": "0",
    "checkpoint.every": "1",
    "log.every": "1",
}
_OUT_OF_MEMORY = "A device ran out of memory. Stop what else uses it, or lower train.tower_size."


def claim(request: str) -> Claimed:
    """Starts TensorFlow on the devices that `--devices` names."""
    devices = claim_devices(request)
    if devices.kind == "CPU" and devices.count < MIN_LOGICAL_CPUS:
        claim_devices(f"cpu:{MIN_LOGICAL_CPUS}")  # They cannot be added later.
    tf.config.list_logical_devices()
    return Claimed(devices.kind, devices.count, len(tf.config.list_physical_devices("GPU")))


def all_reduce(request: str) -> AllReduce:
    """Sums a known vector from each device of all workers, as a step sums its gradients."""
    keys = {"cluster.start_seconds": str(_GATHERING_SECONDS)}
    settings = _config(UsersRun(_RECIPE, keys)).cluster
    peers = find_peers()
    pattern = (np.arange(_REDUCED_VALUES) % _PATTERN_LENGTH).astype(np.float32)
    with (
        join(claim_devices(own_devices(request, peers)), peers, settings) as cluster,
        failures.explained(_OUT_OF_MEMORY),
    ):
        cluster.check_same({"devices": cluster.devices})
        strategy = cluster.strategy

        def share_of(context: tf.distribute.experimental.ValueContext) -> tf.Tensor:
            number = context.replica_id_in_sync_group
            with tf.device(cluster.device_names[number % cluster.devices.count]):
                return tf.identity(pattern + number)

        @tf.autograph.experimental.do_not_convert
        def add_up(share: tf.Tensor) -> tf.Tensor:
            return tf.distribute.get_replica_context().all_reduce("SUM", share)

        shares = strategy.experimental_distribute_values_from_function(share_of)
        run = tf.function(lambda values: strategy.run(add_up, (values,)), autograph=False)
        expected = pattern * cluster.replicas + sum(range(cluster.replicas))
        sums = strategy.experimental_local_results(run(shares))
        is_right = all(cluster.gather(all(np.array_equal(each, expected) for each in sums)))
        started = time.perf_counter()
        for _ in range(_TIMED_ALL_REDUCES):
            run(shares)
        seconds = (time.perf_counter() - started) / _TIMED_ALL_REDUCES
    return AllReduce(cluster.replicas, is_right, pattern.nbytes / 1e6, seconds)


def steps(request: str, towers: int) -> Steps:
    """Trains a small video model for a few steps of this many towers, as `train` would."""
    batch_size = towers * int(_COMPARED_KEYS["train.tower_size"])
    config = _config(UsersRun(_RECIPE, _COMPARED_KEYS | {"train.batch_size": str(batch_size)}))
    with tempfile.TemporaryDirectory() as folder:
        run = RunDir(folder)
        trainer.train(tasks.make_task(config), run, request)
        losses = [record["loss"] for record in Records(run.train).read().values()]
        first, last = (_weights_at(run, step) for step in (1, _COMPARED_STEPS))
    return Steps(np.array(losses), last - first)


def speeds(request: str, run: UsersRun | None, seconds: float) -> Speeds:
    """Times a run's loaders with no step, and then its step with no loaders, for `seconds` each."""
    if run is None:
        tower_size = _config(UsersRun(_RECIPE, {})).train.tower_size
        batch_size = tower_size * claim_devices(request).count
        run = UsersRun(_RECIPE, {"train.batch_size": str(batch_size)})
    config = _config(run)
    towers = config.train.batch_size // config.train.tower_size
    setup = TrainingSetup(tasks.make_task(config), Cluster(claim_devices(request, towers)))
    with failures.explained(_OUT_OF_MEMORY):
        with contextlib.closing(setup.loaders), contextlib.closing(setup.make_feed(0)) as feed:
            loading, loader_time, batch = _time_loading(feed, seconds)
        stepping = _time_stepping(setup, feed, batch, seconds)
    input_wait = max(1 - loading / stepping, 0)
    advice = input_bottleneck_message(input_wait, loader_time, config.data)
    return Speeds(loading, stepping, setup.loaders.describe(), advice)


def _config(run: UsersRun) -> ConfigDict:
    keys = run.overrides | {"eval.every": "0", "train.steps_per_call": "1"}
    return configs.resolve(configs.load_recipe(run.recipe), keys)


def _weights_at(run: RunDir, step: int) -> np.ndarray:
    weights = CheckpointStore(run).read(str(step)).section(MODEL)
    # Batch norm's statistics move so far that they would hide the rest.
    trained = [name for name in sorted(weights) if "moving_" not in name]
    return np.concatenate([weights[name].ravel() for name in trained])


def _time_loading(feed: Feed, seconds: float) -> tuple[float, LoaderTime, Batch]:
    """Returns the examples a second, where the loaders' time went, and a batch."""
    first = feed.take()  # The loaders have started by now.
    loader_time = LoaderTime()

    def take() -> int:
        nonlocal loader_time
        batch = feed.take()
        for source in batch.sources:
            loader_time += source.seconds
        return _examples_in(batch)

    return _per_second(take, seconds), loader_time, first


def _time_stepping(setup: TrainingSetup, feed: Feed, batch: Batch, seconds: float) -> float:
    state = State(setup.cluster.strategy, fresh_start(setup).values)
    step = setup.make_step(state, feed.spec)
    inputs = [StepInputs(lr=0, bn_momentum=0.9, has_news=False)]
    running = step.launch([batch.towers], inputs)

    def take_step() -> int:
        nonlocal running
        following = step.launch([batch.towers], inputs)
        running()
        running = following
        return _examples_in(batch)

    take_step()  # It may trace another graph than the first.
    examples_per_second = _per_second(take_step, seconds)
    running()
    return examples_per_second


def _examples_in(batch: Batch) -> int:
    return sum(len(source.indices) for source in batch.sources)


def _per_second(work: Callable[[], int], seconds: float) -> float:
    """Repeats the work for a while, and returns the sum of its results over the time."""
    started = time.perf_counter()
    done = 0
    while time.perf_counter() - started < seconds:
        done += work()
    return done / (time.perf_counter() - started)
