"""Stock Keras's side of the benchmark: the same networks from stock layers, under `fit`."""

import time
from pathlib import Path
from typing import Any

import keras
import numpy as np

from benchmarks import workloads as work
from benchmarks.workloads import Result
from tftrain.tasks.image.idx import read_idx


def _compiled(inputs: Any, logits: Any, xla: bool, steps_per_call: int = 1) -> keras.Model:
    model = keras.Model(inputs, logits)
    optimizer = keras.optimizers.SGD(0.001, 0.9)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, jit_compile=xla, steps_per_execution=steps_per_call)
    return model


def step(xla: bool) -> Result:
    """R(2+1)D-18."""
    shape, classes, parameters = work.STEPS["r2plus1d"]

    def conv(x: Any, filters: int, kernel: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        x = keras.layers.Conv3D(filters, kernel, strides, "same", use_bias=False)(x)
        return keras.layers.BatchNormalization()(x)

    def factorised(x: Any, middle: int, filters: int, side: int, stride: int, step: int) -> Any:
        x = keras.ops.relu(conv(x, middle, (1, side, side), (1, stride, stride)))
        return conv(x, filters, (3, 1, 1), (step, 1, 1))

    inputs = keras.Input(shape[1:])
    x = keras.ops.relu(factorised(inputs / 255, 45, 64, 7, 2, 1))
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = filters // x.shape[-1]
        middle = 27 * x.shape[-1] * filters // (9 * x.shape[-1] + 3 * filters)
        branch = keras.ops.relu(factorised(x, middle, filters, 3, stride, stride))
        shortcut = conv(x, filters, (1, 1, 1), (2, 2, 2)) if stride > 1 else x
        x = keras.ops.relu(shortcut + factorised(branch, middle, filters, 3, 1, 1))
    model = _compiled(inputs, keras.layers.Dense(classes)(keras.ops.mean(x, (1, 2, 3))), xla)
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == parameters
    ends: list[float] = []

    class Clock(keras.callbacks.Callback):
        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            ends.append(time.perf_counter())

    count = shape[0] * (work.TIMED_STEPS + 1)
    clips = np.random.default_rng(0).integers(0, 256, (count, *shape[1:]), np.uint8)
    model.fit(clips, np.arange(count), shape[0], verbose=0, callbacks=[Clock()])
    return {"seconds": np.diff(ends).tolist()}


def epoch(root: str, xla: bool) -> Result:
    """The `small_cnn`, from arrays in memory."""
    images = read_idx(Path(root) / "train-images-idx3-ubyte.gz", 3)[..., None].repeat(3, -1)
    labels = read_idx(Path(root) / "train-labels-idx1-ubyte.gz", 1)
    inputs = keras.Input((28, 28, 3))
    x = inputs / 255
    for scale, pools in [(1, True), (2, False), (2, True), (4, False), (4, True)]:
        x = keras.layers.Conv2D(scale * work.SMALL_WIDTH, 3, padding="same", use_bias=False)(x)
        x = keras.layers.BatchNormalization()(x)
        x = keras.ops.relu(keras.layers.MaxPooling2D()(x) if pools else x)
    logits = keras.layers.Dense(10)(keras.layers.Flatten()(x))
    model = _compiled(inputs, logits, xla, steps_per_call=7)

    def fit(count: int) -> None:
        model.fit(images[:count], labels[:count], work.SMALL_BATCH, verbose=0)

    # With the epoch's short last batch, so that nothing is traced while the clock runs.
    fit(work.WARM_STEPS * work.SMALL_BATCH + len(images) % work.SMALL_BATCH)
    return {"seconds": [work.seconds(lambda: fit(len(images)))]}


if __name__ == "__main__":
    work.serve(step, epoch)
