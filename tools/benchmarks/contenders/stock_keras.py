"""Stock Keras's side of the benchmark: the same networks from stock layers, under `fit`."""

import time
from pathlib import Path
from typing import Any

import keras
import numpy as np

from benchmarks import workloads
from benchmarks.contenders.untuned import untuned
from benchmarks.workloads import Result
from tftrain.tasks.image.idx import read_idx


def step(*, xla: bool) -> Result:
    """Times a step of R(2+1)D-18."""
    workload = workloads.STEPS["r2plus1d"]
    batch_size, *clip_shape = workload.batch_shape
    model = _r2plus1d(clip_shape, workload.classes)
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == workload.parameters
    _compile(model, xla=xla)
    step_ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: step_ends.append(time.perf_counter())
    )
    count = batch_size * (workloads.TIMED_STEPS + 1)
    clips = np.random.default_rng(0).integers(0, 256, (count, *clip_shape), np.uint8)
    model.fit(clips, np.arange(count), batch_size, verbose=0, callbacks=[clock])
    return {"seconds": np.diff(step_ends).tolist()}


def epoch(root: str, *, xla: bool) -> Result:
    """Times an epoch of the small CNN, from arrays in memory."""
    grey = read_idx(Path(root) / "train-images-idx3-ubyte.gz", 3)
    images = grey[..., None].repeat(3, axis=-1)
    labels = read_idx(Path(root) / "train-labels-idx1-ubyte.gz", 1)
    model = _small_cnn()
    _compile(model, xla=xla, steps_per_call=workloads.STEPS_PER_CALL)

    def fit_seconds(count: int) -> float:
        batches = untuned((images[:count], labels[:count]), workloads.SMALL_BATCH)
        return workloads.seconds(lambda: model.fit(batches, verbose=0, shuffle=False))

    # With the epoch's short last batch, so that nothing is traced while the clock runs.
    fit_seconds(workloads.WARM_STEPS * workloads.SMALL_BATCH + len(images) % workloads.SMALL_BATCH)
    return {"seconds": [fit_seconds(len(images))]}


def first_step(root: str, *, xla: bool) -> Result:
    """Takes one step of ResNet-18 on a folder of images, and says when it is done."""
    batch_size, *size, _ = workloads.STEPS["resnet"].batch_shape
    images = keras.utils.image_dataset_from_directory(
        Path(root) / "train", image_size=size, batch_size=batch_size
    )
    model = _resnet18(size, len(images.class_names))
    _compile(model, xla=xla)
    herald = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: print(f"step 1/1: {logs['loss']}", flush=True)
    )
    model.fit(images.take(1), verbose=0, callbacks=[herald])
    return {}


def _compile(model: keras.Model, *, xla: bool, steps_per_call: int = 1) -> None:
    optimizer = keras.optimizers.SGD(workloads.LEARNING_RATE, workloads.MOMENTUM)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, jit_compile=xla, steps_per_execution=steps_per_call)


def _r2plus1d(clip_shape: list[int], classes: int) -> keras.Model:
    clips = keras.Input(clip_shape)
    x = _factorised(clips / 255, workloads.STEM_MIDDLE_WIDTH, 64, side=7, space_stride=2)
    x = keras.ops.relu(x)
    for width in workloads.BLOCK_WIDTHS:
        stride = width // x.shape[-1]  # A block that doubles the width halves the size.
        middle = workloads.middle_width(x.shape[-1], width)
        branch = _factorised(x, middle, width, space_stride=stride, time_stride=stride)
        branch = _factorised(keras.ops.relu(branch), middle, width)
        shortcut = _conv_norm(x, width, (1, 1, 1), (2, 2, 2)) if stride > 1 else x
        x = keras.ops.relu(shortcut + branch)
    return keras.Model(clips, keras.layers.Dense(classes)(keras.ops.mean(x, (1, 2, 3))))


def _resnet18(size: list[int], classes: int) -> keras.Model:
    images = keras.Input((*size, 3))
    x = keras.ops.relu(_conv_norm(images / 255, 64, (7, 7), (2, 2)))
    x = keras.layers.MaxPooling2D(3, 2, "same")(x)
    for width in workloads.BLOCK_WIDTHS:
        strides = (width // x.shape[-1],) * 2
        branch = keras.ops.relu(_conv_norm(x, width, (3, 3), strides))
        branch = _conv_norm(branch, width, (3, 3), (1, 1))
        shortcut = _conv_norm(x, width, (1, 1), strides) if strides[0] > 1 else x
        x = keras.ops.relu(shortcut + branch)
    return keras.Model(images, keras.layers.Dense(classes)(keras.ops.mean(x, (1, 2))))


def _factorised(
    x: Any, middle: int, width: int, *, side: int = 3, space_stride: int = 1, time_stride: int = 1
) -> Any:
    x = _conv_norm(x, middle, (1, side, side), (1, space_stride, space_stride))
    return _conv_norm(keras.ops.relu(x), width, (3, 1, 1), (time_stride, 1, 1))


def _conv_norm(x: Any, width: int, kernel: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    convolution = keras.layers.Conv3D if len(kernel) == 3 else keras.layers.Conv2D
    x = convolution(width, kernel, strides, "same", use_bias=False)(x)
    return keras.layers.BatchNormalization()(x)


def _small_cnn() -> keras.Model:
    images = keras.Input((28, 28, 3))
    x = images / 255
    for scale, pools in [(1, True), (2, False), (2, True), (4, False), (4, True)]:
        x = keras.layers.Conv2D(scale * workloads.SMALL_WIDTH, 3, padding="same", use_bias=False)(x)
        x = keras.layers.BatchNormalization()(x)
        if pools:
            x = keras.layers.MaxPooling2D()(x)
        x = keras.ops.relu(x)
    return keras.Model(images, keras.layers.Dense(10)(keras.layers.Flatten()(x)))


if __name__ == "__main__":
    workloads.serve(step, epoch, first_step)
