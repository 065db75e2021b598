"""tftrain's side of the benchmark: the measurements that each need a process of their own."""

import logging
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import workloads as work
from benchmarks.workloads import Result
from tftrain import Split, Task, api, config, runtime, tasks
from tftrain.console import log
from tftrain.data.videos import decode as video_file
from tftrain.data.videos.decode import write_video
from tftrain.loading.batches import TowerLoader
from tftrain.metrics.retrieval import retrieval_metrics
from tftrain.rundir.run import RunDir


class _RandomPixels(Split):
    def __init__(self, shape: tuple[int, ...]) -> None:
        self._pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)

    def __len__(self) -> int:
        return len(self._pixels)

    def load(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        return {"clip" if self._pixels.ndim == 5 else "image": self._pixels[index], "label": index}


def _task(values: config.Flat) -> Task:
    runtime.import_tensorflow()
    return tasks.make_task(config.resolve(values | {"eval.every": 0}))


def _random_task(model: str, shape: tuple[int, ...], keys: config.Flat) -> Task:
    values = {"task": "image" if model == "resnet" else "video", "model.name": model}
    task = _task(values | {"train.batch_size": shape[0], "train.tower_size": shape[0]} | keys)
    task.classes = [str(number) for number in range(work.STEPS[model][1])]
    task.open_split = lambda name: _RandomPixels(shape)  # type: ignore[method-assign]
    return task


def _stepper(task: Task, devices: str = "cpu") -> tuple[Callable[[], object], Any, Any]:
    """Returns a function that takes one training step, input included; its parts; its state."""
    from tftrain.engine.distribute import cluster
    from tftrain.engine.distribute.devices import claim_devices
    from tftrain.engine.step import state
    from tftrain.engine.training import feed, resume, setup

    built = setup.TrainingSetup(task, cluster.Cluster(claim_devices(devices)))
    variables = state.State(built.cluster.strategy, resume.fresh_start(built).values)
    batches = feed.Feed(built.cluster, built.towers, built.template, 0, 0)
    train = built.make_step(variables, batches.spec)
    return lambda: train.launch([batches.take().towers], [(0.001, 0.9, False)])(), built, variables


def step(model: str, devices: str, keys: config.Flat, count: int = work.TIMED_STEPS) -> Result:
    shape = work.STEPS[model][0]
    one, setup, _ = _stepper(_random_task(model, shape, keys), devices)
    import tensorflow as tf

    from tftrain.engine.training.plan import multiply_adds

    result: Result = {"seconds": work.warm_seconds(one, count)}
    # The backward pass has two products for each of the forward's.
    result["flops"] = 6 * multiply_adds(setup.traced_tower.graph)
    if "gpu" in devices:
        result["megabytes"] = tf.config.experimental.get_memory_info("GPU:0")["peak"] / 1e6
    return result


def recipe_step(recipe: str, devices: str, keys: config.Flat, count: int) -> Result:
    one = _stepper(_task(config.load_recipe(recipe) | keys), devices)[0]
    return {"seconds": work.warm_seconds(one, count)}


def matrix_product(devices: str) -> Result:
    runtime.import_tensorflow()
    import tensorflow as tf

    from tftrain.engine.distribute.devices import claim_devices

    side = 16384 if claim_devices(devices).kind == "GPU" else 3072
    x = tf.random.normal((side, side))
    best = min(work.warm_seconds(lambda: (x @ x)[0, 0].numpy(), 5))
    return {"flops_per_second": 2 * side**3 / best}


def epoch(root: str, devices: str) -> Result:
    """The whole trainer, timed by its log."""
    keys = {"model.name": "small_cnn", "model.width": work.SMALL_WIDTH, "optimizer.lr": 0.001}
    keys |= {"data.root": root, "data.crop": 28, "data.flip": False, "eval.every": 0}
    keys |= {"train.batch_size": work.SMALL_BATCH, "train.tower_size": work.SMALL_BATCH}
    keys |= {"train.steps": work.WARM_STEPS + work.EPOCH_STEPS, "log.every": work.WARM_STEPS}
    times = []

    def note(record: logging.LogRecord) -> bool:
        if record.getMessage().startswith("step "):
            times.append(time.perf_counter())
        return True

    log.addFilter(note)
    with tempfile.TemporaryDirectory() as scratch:
        keys["train.steps_per_call"] = 7
        api.train(config.default_config("image"), scratch, keys, devices=devices)
    return {"seconds": [times[-1] - times[0]]}


def _clip_loader(root: str, cache_gb: float) -> TowerLoader:
    keys = {"data.frames": work.FRAMES, "data.stride": work.STRIDE, "data.crop": work.CROP}
    keys_of_input = {"data.root": root, "data.resize": work.RESIZE, "data.cache_gb": cache_gb}
    split = _task({"task": "video"} | keys | keys_of_input).open_split("train")
    return TowerLoader(split, 0, work.CLIP_BATCH, work.CLIP_BATCH)


def clips(root: str, cache_gb: float) -> Result:
    loader = _clip_loader(root, cache_gb)
    from tftrain.engine.distribute import cluster
    from tftrain.engine.distribute.devices import claim_devices
    from tftrain.engine.training import feed

    towers = feed.SeededTowers(loader, 0, 0)
    batches = feed.Feed(cluster.Cluster(claim_devices("cpu")), towers, towers(0, 0).arrays, 0, 2)
    seconds = work.warm_seconds(lambda: [batches.take() for _ in range(work.CLIP_BATCHES)], 2)
    batches.close()
    return {"seconds": seconds}


def load_forever(root: str, cache_gb: float, recipe: str) -> Result:
    """For a sampling profiler to watch. It prints a line once it is warm."""
    if recipe:
        split = _task(config.load_recipe(recipe) | {"data.root": root}).open_split("train")
    loader = TowerLoader(split, 0, 8, 8) if recipe else _clip_loader(root, cache_gb)
    for number in range(10**9):
        loader(number, 0)
        if number == work.CLIP_BATCHES:
            print("warm", flush=True)
    return {}


def lidar_step(root: str) -> Result:
    """Sampling and grouping are timed alone, in turn with the step, on the step's own inputs."""
    keys = {"data.root": root, "train.batch_size": 4}
    one, setup, _ = _stepper(_task(config.load_recipe("lidar/3dssd_kitti_car") | keys))
    import tensorflow as tf

    from tftrain.layers.points import GroupPoints, SampleCentres
    from tftrain.weights.names import named_layers

    calls, model = [], setup.network.model
    layers: list[Any] = [
        x for x in named_layers(model).values() if isinstance(x, GroupPoints | SampleCentres)
    ]

    def recording(call: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: calls.append((call, args)) or call(*args)  # type: ignore[func-returns-value]

    for layer in layers:
        layer.call = recording(layer.call)
    model(setup.template["points"])
    for layer in layers:
        del layer.call
    functions = [(tf.function(call, autograph=False), args) for call, args in calls]

    def search() -> None:
        for function, args in functions:
            function(*args)

    one()
    search()
    rounds = [(work.seconds(one), work.seconds(search)) for _ in range(3)]
    return {"seconds": [x for x, _ in rounds], "sampling_and_grouping": [x for _, x in rounds]}


def checkpoint_stall() -> Result:
    """With tiny clips, so that a delay of the next step shows above the noise."""
    step, _, state = _stepper(_random_task("r2plus1d", (2, 2, 16, 16, 3), {}))
    from tftrain.rundir.checkpoint import Checkpoint
    from tftrain.rundir.store import BackgroundSaver, CheckpointStore

    step()
    rounds, numbers = [], iter(range(1, 99))
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        saver = BackgroundSaver(CheckpointStore(RunDir(scratch)), keep=1)

        def save() -> None:
            saver.save(Checkpoint(next(numbers), state.snapshot()))

        for _ in range(9):
            plain = work.seconds(step)
            times = {"blocking_save": work.seconds(save) + work.seconds(saver.wait)}
            times["background_call"] = work.seconds(save)
            times["next_step_delay"] = work.seconds(step) - plain
            saver.wait()
            rounds.append(times | {"step": plain})
    return {name: statistics.median(times[name] for times in rounds) for name in rounds[0]}


def retrieval_memory() -> Result:
    """10,000 queries against 200,000 images, with embeddings of 128."""
    rng, count = np.random.default_rng(0), 210_000
    embeddings = rng.standard_normal((count, 128), np.float32)
    known = (embeddings, rng.integers(10_000, size=count), rng.integers(20, size=count))
    queries = np.arange(count) < 10_000
    tracemalloc.start()
    retrieval_metrics(*known, queries, ~queries)
    return {"gigabytes_beyond_embeddings": tracemalloc.get_traced_memory()[1] / 1e9}


def listing(root: str) -> Result:
    """All of `check --noread` that grows with the data, and its memory beyond TensorFlow's."""
    task = _task(config.load_recipe("image/small") | {"data.root": root})
    import psutil

    from tftrain.audit.checker import check

    before = psutil.Process().memory_info().rss / 1e6
    seconds = work.seconds(lambda: check(task, "cpu", read=False, contact_sheet=None, diagram=None))
    return {"seconds": [seconds], "megabytes_before": before}


def seeking() -> Result:
    """Clips of 16 frames from the 1st and the 14th minute of a video of 15, in turn."""
    pattern = (
        np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    )
    times: dict[int, list[float]] = {1: [], 14: []}
    with tempfile.TemporaryDirectory() as scratch:
        write_video(
            path := Path(scratch) / "long.mp4", (np.roll(pattern, n, 1) for n in range(22_500))
        )

        def read(second: int) -> float:
            first = video_file.frame_at(path, second)
            return work.seconds(lambda: video_file.read_frames(path, range(first, first + 16)))

        for second in range(60):
            for minute, own in times.items():
                own.append(read(60 * minute + second - 60))
    return {f"minute_{minute}": statistics.median(own) for minute, own in times.items()}


if __name__ == "__main__":
    races = (step, recipe_step, matrix_product, epoch, clips)
    studies = (load_forever, lidar_step, checkpoint_stall, retrieval_memory, listing, seeking)
    work.serve(*races, *studies)
