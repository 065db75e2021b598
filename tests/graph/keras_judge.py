"""Trains a task here and under `model.fit`, and measures how far the results lie apart.

A task has `arrays`, its examples, and `inputs(batch)`, what its model takes of them. Its losses add
up to the sum of the model's outputs, averaged over the examples.
"""

import contextlib
import copy
import dataclasses

import keras
import numpy as np
import tensorflow as tf

from tests.steps import steps_of
from tftrain.config import with_values
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.distribute.devices import Devices
from tftrain.engine.inference.predictor import Predictor, merge_rows
from tftrain.engine.network import Network
from tftrain.loading.batches import TowerLoader
from tftrain.rundir.checkpoint import MODEL, section
from tftrain.weights.names import named_weights


def differences(ours, theirs):
    """Returns each array's largest difference: absolute, or relative to values beyond 1."""
    assert ours.keys() == theirs.keys()
    found = {}
    for name, expected in theirs.items():
        gaps = np.abs(np.float64(ours[name]) - expected) / np.maximum(np.abs(expected), 1)
        found[name] = float(np.nan_to_num(gaps, nan=np.inf).max(initial=0))
    return found


def beyond(tolerance, found):
    """Returns those of some `differences` that are too large."""
    return {name: gap for name, gap in found.items() if gap > tolerance}


def train(setup):
    """Takes the steps of the config. Returns the model's weights, and each loss in every step."""
    history = steps_of(setup)
    assert all(taken.outcome.applied for taken in history)
    names = history[0].outcome.scalars
    scalars = {name: [taken.outcome.scalars[name] for taken in history] for name in names}
    return section(history[-1].state, MODEL), scalars


def moved(setup, devices, towers):
    """Returns a set-up for other devices and another number of towers, without a second trace."""
    other = copy.copy(setup)
    size = setup.config.train.tower_size
    other.cluster = Cluster(Devices("CPU", devices))
    other.config = with_values(setup.config, {"train.batch_size": towers * size})
    loader = TowerLoader(setup.split, setup.config.seed, towers * size, size)
    other.towers = dataclasses.replace(setup.towers, loader=loader)
    return other


def fit(task, *, eagerly):
    """Returns the task's model after the same steps of one tower under `model.fit`."""
    config = task.config
    model = Network(task, config).model
    optimizer = keras.optimizers.SGD(config.optimizer.lr)
    model.compile(optimizer, _sum_of_outputs, run_eagerly=eagerly, jit_compile=False)
    size = config.train.tower_size
    batch = (task.inputs(_tensors(task, slice(size))), tf.zeros(size))
    batches = tf.data.Dataset.from_tensors(batch).repeat(config.train.steps)
    model.fit(batches, shuffle=False, verbose=0)
    return model


def weights_of(model):
    return {name: weight.numpy() for name, weight in named_weights(model).items()}


def predict(task, weights):
    """Returns the "outputs" for all examples, from a new model that has not seen the weights."""
    network = Network(task, task.config)
    cluster = Cluster(Devices("CPU", 1))
    predictor = Predictor(task, task.open_split("eval"), network, cluster, task.config)
    with contextlib.closing(predictor):
        return merge_rows(predictor.batches(weights))["outputs"]


def against_fit(setup, *, fit_eagerly=False):
    """Returns the differences between one tower and Keras: in weights, and in each prediction."""
    task = setup.task
    size = setup.config.train.tower_size
    model = fit(task, eagerly=fit_eagerly)
    expected = model(task.inputs(_tensors(task, slice(size))), training=False).numpy()
    weights, _ = train(moved(setup, devices=1, towers=1))
    outputs = predict(task, weights)[:size]
    theirs = weights_of(model) | dict(zip(task.output_names, expected.T, strict=True))
    return differences(weights | dict(zip(task.output_names, outputs.T, strict=True)), theirs)


def between(first, second):
    """Returns the differences between two set-ups: in weights, and in each loss of every step."""
    ours, theirs = ({**weights, **scalars} for weights, scalars in map(train, (first, second)))
    return differences(ours, theirs)


def across_devices(setup):
    """Returns the differences between two devices and one."""
    return between(moved(setup, devices=2, towers=2), moved(setup, devices=1, towers=2))


def _sum_of_outputs(_, outputs):
    return keras.ops.sum(outputs, -1)


def _tensors(task, rows):
    return {name: tf.constant(array[rows]) for name, array in task.arrays.items()}
