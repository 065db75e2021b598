"""Both sides of the races of input from shards. Each gives shuffled, augmented 224x224 images."""

import contextlib
import math
import os
import shutil
import signal
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks import workloads
from benchmarks.workloads import Result
from tftrain import api, config, runtime, tasks
from tftrain.data import spill
from tftrain.loading.batches import SeededTowers, TowerLoader
from tftrain.loading.loaders import Loaders

_SIDE = 224
_MIN_AREA = 0.08
_MAX_STRETCH = 4 / 3
_BATCH = 32
_SHUFFLE_BUFFER = 1000


def with_tftrain(root: str, images: int, epochs: int) -> Result:
    """Times epochs. The first starts from an empty spill folder, and so unpacks and fetches all."""
    runtime.import_tensorflow()
    from tftrain.engine.distribute.cluster import Cluster
    from tftrain.engine.distribute.devices import claim_devices
    from tftrain.engine.training.feed import Feed

    keys = {"data.root": root, "data.crop": _SIDE, "data.min_area": _MIN_AREA, "data.flip": True}
    resolved = config.resolve({"task": "image"} | keys)
    split = tasks.make_task(resolved).open_split("train")
    assert len(split) >= images
    towers = SeededTowers(TowerLoader(split, 0, _BATCH, _BATCH), seed=0, random_layers=0)
    template = towers(0, 0).arrays
    cluster = Cluster(claim_devices("cpu"))
    loaders = Loaders(split, resolved.data, cluster.devices, for_training=True)
    shutil.rmtree(spill.folder(), ignore_errors=True)
    ends = [time.perf_counter()]
    feed = Feed(cluster, towers, template, first_step=0, loaders=loaders)
    with contextlib.closing(feed):
        for _ in range(epochs):
            for _ in range(images // _BATCH):
                feed.take()
            ends.append(time.perf_counter())
    return {"seconds": np.diff(ends).tolist()}


def with_tf_data(root: str, images: int, epochs: int, threads: int) -> Result:
    """Decodes only each crop's window, in no fixed order. With 0 threads, it tunes their number."""
    import tensorflow as tf

    features = {
        "image": tf.io.FixedLenFeature((), tf.string),
        "label": tf.io.FixedLenFeature((), tf.int64),
    }

    def load(record: Any) -> Any:
        example = tf.io.parse_single_example(record, features)
        height, width = tf.unstack(tf.cast(tf.io.extract_jpeg_shape(example["image"])[:2], float))
        area = height * width * tf.random.uniform((), _MIN_AREA, 1)
        aspect = tf.exp(tf.random.uniform((), -1, 1) * math.log(_MAX_STRETCH))
        whole = tf.stack([height, width])
        size = tf.sqrt(tf.stack([area / aspect, area * aspect]))
        size = tf.maximum(tf.floor(size * tf.minimum(1.0, tf.reduce_min(whole / size))), 1)
        window = tf.concat([tf.random.uniform((2,)) * (whole - size), size], axis=0)
        image = tf.io.decode_and_crop_jpeg(example["image"], tf.cast(window, tf.int32), channels=3)
        image = tf.cast(tf.image.resize(image, (_SIDE, _SIDE)), tf.uint8)
        return tf.image.random_flip_left_right(image), example["label"]

    parallel = {"num_parallel_calls": threads or tf.data.AUTOTUNE, "deterministic": False}
    files = tf.data.Dataset.list_files(f"{root}/train*").repeat()
    records = files.interleave(tf.data.TFRecordDataset, 8, **parallel).shuffle(_SHUFFLE_BUFFER)
    batches = iter(records.map(load, **parallel).batch(_BATCH).prefetch(2))

    def epoch() -> None:
        for _ in range(images // _BATCH):
            next(batches)

    return {"seconds": [workloads.seconds(epoch) for _ in range(epochs)]}


def first_step(root: str) -> Result:
    """Measures the time and the peak memory from this process's start to the end of step 1."""
    result: Result = {}

    def stop(record: dict[str, Any]) -> None:
        if not result:
            result["seconds"] = [time.time() - psutil.Process().create_time()]
            result["megabytes"] = workloads.peak_megabytes()
            os.kill(os.getpid(), signal.SIGINT)

    keys = {"data.root": Path(root), "log.every": 1}
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(KeyboardInterrupt):
        api.train("image/small", scratch, keys, devices="cpu", callbacks=[stop])
    return result


if __name__ == "__main__":
    workloads.serve(with_tftrain, with_tf_data, first_step)
