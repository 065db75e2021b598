"""The measurements of tools/benchmark.py that each need a process of their own.

Usage: python tools/contenders.py NAME. The last line of output is the result, as JSON.
"""

import json
import statistics
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

from tftrain import Split, config, runtime
from tftrain.metrics.retrieval import retrieval_metrics
from tftrain.rundir.run import RunDir

CLIPS, CLASSES, TIMED_STEPS = (4, 8, 112, 112, 3), 400, 3


class _RandomClips(Split):
    def __init__(self, shape: tuple[int, ...]) -> None:
        self._clips = np.random.default_rng(0).integers(0, 256, shape, np.uint8)

    def __len__(self) -> int:
        return len(self._clips)

    def load(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        return {"clip": self._clips[index], "label": index}


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _our_step(shape: tuple[int, ...]) -> tuple[Callable[[], object], Any]:
    """Returns one warm training step of R(2+1)D-18, input included, and its state."""
    runtime.import_tensorflow()
    from tftrain.engine import cluster, devices, feed, parts, start, state, step
    from tftrain.tasks.video import VideoTask

    class RandomTask(VideoTask):
        def open_split(self, name: str) -> Split:
            return _RandomClips(shape)

    keys = {"train.batch_size": shape[0], "train.tower_size": shape[0], "eval.every": 0}
    task = RandomTask(config.resolve({"task": "video", **keys}))
    task.classes = [str(number) for number in range(CLASSES)]
    workers = cluster.Cluster(devices.claim_devices("cpu"))
    built = parts.Parts(task, workers)
    variables = state.State(workers.strategy, start.fresh_start(built).values)
    batches = feed.Feed(workers, built.towers, built.template, 0, 0)
    train = step.Step(
        workers.strategy, variables, built.tower, built.optimizer, task.config, False, batches.spec
    )
    train(batches.take().towers, 0.001, 0.9)
    return lambda: train(batches.take().towers, 0.001, 0.9), variables


def tftrain_step() -> list[float]:
    step, _ = _our_step(CLIPS)
    return [_seconds(step) for _ in range(TIMED_STEPS)]


def keras_step() -> list[float]:
    """The same network from stock layers, under `fit`, with TensorFlow's defaults."""
    import keras

    def conv(x: Any, filters: int, kernel: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        x = keras.layers.Conv3D(filters, kernel, strides, "same", use_bias=False)(x)
        return keras.layers.BatchNormalization()(x)

    def factorised(x: Any, middle: int, filters: int, side: int, stride: int, step: int) -> Any:
        x = keras.ops.relu(conv(x, middle, (1, side, side), (1, stride, stride)))
        return conv(x, filters, (3, 1, 1), (step, 1, 1))

    inputs = keras.Input(CLIPS[1:])
    x = keras.ops.relu(factorised(inputs / 255, 45, 64, 7, 2, 1))
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        stride, middle = (
            filters // x.shape[-1],
            27 * x.shape[-1] * filters // (9 * x.shape[-1] + 3 * filters),
        )
        branch = keras.ops.relu(factorised(x, middle, filters, 3, stride, stride))
        shortcut = conv(x, filters, (1, 1, 1), (2, 2, 2)) if stride > 1 else x
        x = keras.ops.relu(shortcut + factorised(branch, middle, filters, 3, 1, 1))
    model = keras.Model(inputs, keras.layers.Dense(CLASSES)(keras.ops.mean(x, (1, 2, 3))))
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == 31_505_325
    model.compile(
        keras.optimizers.SGD(0.001, 0.9), keras.losses.SparseCategoricalCrossentropy(True)
    )
    ends: list[float] = []

    class Clock(keras.callbacks.Callback):
        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            ends.append(time.perf_counter())

    clips = np.random.default_rng(0).integers(
        0, 256, (CLIPS[0] * (TIMED_STEPS + 1), *CLIPS[1:]), np.uint8
    )
    model.fit(clips, np.arange(len(clips)), CLIPS[0], verbose=0, callbacks=[Clock()])
    return np.diff(ends).tolist()


def checkpoint_stall() -> dict[str, float]:
    """With tiny clips, so that a delay of the next step shows above the noise."""
    step, state = _our_step((2, 2, 16, 16, 3))
    from tftrain.rundir.checkpoint import Checkpoint
    from tftrain.rundir.saver import BackgroundSaver
    from tftrain.rundir.store import CheckpointStore

    rounds = []
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        saver, numbers = (
            BackgroundSaver(CheckpointStore(RunDir(scratch)), keep=1),
            iter(range(1, 99)),
        )

        def save() -> None:
            saver.save(Checkpoint(next(numbers), state.snapshot()))

        for _ in range(9):
            plain = _seconds(step)
            times = {"blocking_save": _seconds(save) + _seconds(saver.wait)}
            times |= {"background_call": _seconds(save), "next_step_delay": _seconds(step) - plain}
            saver.wait()
            rounds.append(times | {"step": plain})
    return {name: statistics.median(times[name] for times in rounds) for name in rounds[0]}


def retrieval_memory() -> dict[str, float]:
    """10,000 queries against 200,000 images, with embeddings of 128."""
    rng, count = np.random.default_rng(0), 210_000
    embeddings = rng.standard_normal((count, 128), np.float32)
    known = (embeddings, rng.integers(10_000, size=count), rng.integers(20, size=count))
    queries = np.arange(count) < 10_000
    tracemalloc.start()
    retrieval_metrics(*known, queries, ~queries)
    return {"gigabytes_beyond_embeddings": tracemalloc.get_traced_memory()[1] / 1e9}


if __name__ == "__main__":
    contenders = (tftrain_step, keras_step, checkpoint_stall, retrieval_memory)
    print(json.dumps({each.__name__: each for each in contenders}[sys.argv[1]]()))
