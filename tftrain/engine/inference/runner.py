"""Runs a pure function of (weights, batch) over numbered batches, on all devices of a cluster."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.network import Network, needed_inputs, specs_of
from tftrain.errors import InputError, RunError
from tftrain.loading.batches import LoadedBatch, load_padded
from tftrain.loading.pipeline import Pipeline
from tftrain.task import Arrays, Split, Task, Tensors


class BatchRunner:
    """Batches are fixed and only dealt out, so results do not depend on the number of devices.

    There is no collective inside: a worker or device that has no batch left simply stops.
    """

    def __init__(
        self,
        function: Callable[[Tensors, Tensors], Tensors],
        load: Callable[[int], LoadedBatch],
        count: int,
        network: Network,
        cluster: Cluster,
        config: ConfigDict,
    ) -> None:
        self.numbers = range(cluster.index, count, cluster.size)
        self._devices = cluster.devices.names
        template = _first_readable(load, count)

        def load_own(position: int) -> tuple[Arrays, LoadedBatch]:
            loaded = load(self.numbers[position])
            return loaded.arrays, dataclasses.replace(loaded, arrays={})

        self._pipeline = Pipeline(load_own, template, config.data.threads)
        self._dataset = self._pipeline.dataset(len(self.numbers))
        one = tf.function(function, jit_compile=bool(config.train.xla), autograph=False)
        self._one = one.get_concrete_function(network.weight_specs(), specs_of(template))
        self._round = tf.function(self._on_each_device, autograph=False)

    def __call__(self, weights: Mapping[str, Any]) -> Iterator[tuple[LoadedBatch, Arrays]]:
        """Yields what was loaded and the function's result, for each of this worker's batches."""
        placed = []
        for device in self._devices:
            with tf.device(device):
                placed.append({name: tf.identity(value) for name, value in weights.items()})
        batches, positions = iter(self._dataset), itertools.count()
        while taken := list(itertools.islice(batches, len(placed))):
            sources = [self._pipeline.note(next(positions)) for _ in taken]
            try:
                results = self._round(placed[: len(taken)], taken)
            except tf.errors.ResourceExhaustedError as error:
                raise RunError(
                    "The device ran out of memory in evaluation. Lower eval.batch_size, "
                    "or give the evaluator a device of its own."
                ) from error
            for source, result in zip(sources, results, strict=True):
                yield source, {name: _to_host(value) for name, value in result.items()}

    def needed_weights(self) -> set[str]:
        return needed_inputs(self._one)

    def close(self) -> None:
        self._pipeline.close()

    def _on_each_device(self, weights: list[Tensors], batches: list[Tensors]) -> list[Tensors]:
        results = []
        for device, own_weights, batch in zip(self._devices, weights, batches, strict=False):
            with tf.device(device):
                results.append(self._one(own_weights, batch))
        return results


def _to_host(tensor: tf.Tensor) -> np.ndarray:
    is_half = tensor.dtype in (tf.float16, tf.bfloat16)
    return tensor.numpy().astype(np.float32) if is_half else tensor.numpy()


def _first_readable(load: Callable[[int], LoadedBatch], count: int) -> Arrays:
    reason = "The split is empty."
    for number in range(count):
        loaded = load(number)
        if loaded.arrays:
            return loaded.arrays
        reason = next(iter(loaded.unreadable.values()))
    raise InputError(f"No example can be read. Check the files, and data.eval or --input. {reason}")


class Predictor:
    def __init__(
        self, task: Task, split: Split, network: Network, cluster: Cluster, config: ConfigDict
    ) -> None:
        self._task = task
        self._network = network
        self._size = size = config.eval.batch_size or config.train.tower_size
        self.sweep = BatchRunner(
            self._predict,
            lambda number: load_padded(split, config.seed, size, number),
            math.ceil(len(split) / size),
            network,
            cluster,
            config,
        )

    def __call__(
        self, weights: Mapping[str, Any], is_enough: Callable[[list[Arrays]], object]
    ) -> tuple[list[Arrays], dict[int, str]]:
        """Returns this worker's batches, and why any index was unreadable.

        `is_enough` sees the batches so far after each one, and may end the pass.
        """
        parts: list[Arrays] = []
        unreadable: dict[int, str] = {}
        for source, outputs in self.sweep(weights):
            unreadable |= source.unreadable
            if source.indices:
                real = {name: value[: len(source.indices)] for name, value in outputs.items()}
                parts.append(real | {"index": np.array(source.indices)})
            if is_enough(parts):
                break
        return parts, unreadable

    def close(self) -> None:
        self.sweep.close()

    def _predict(self, weights: Tensors, batch: Tensors) -> Tensors:
        with self._network.scope(weights):
            predictions = self._task.predict(self._network.model, dict(batch))
        for name, value in predictions.items():
            if not value.shape[:1].is_compatible_with([self._size]):
                raise InputError(
                    f"Task.predict gave {name!r} the shape {value.shape}. It needs one row for "
                    f"each of the batch's {self._size} examples."
                )
        return predictions


def in_order(parts: list[Arrays]) -> Arrays:
    if not parts:
        raise RunError("No example can be read any more. Is the data still there?")
    parts.sort(key=lambda part: part["index"][0])
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
