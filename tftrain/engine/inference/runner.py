"""Runs a pure function of (weights, batch) over numbered batches, on all devices of a cluster."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.network import Network, needed_inputs, specs_of
from tftrain.errors import InputError, RunError
from tftrain.loading.batches import LoadedBatch
from tftrain.loading.pipeline import Pipeline
from tftrain.task import Arrays, Tensors


class BatchRunner:
    """Deals batches out to the workers and their devices, and runs a function on each.

    The batches themselves are fixed, so results do not depend on the number of devices. There is
    no collective inside: a worker or device that has no batch left simply stops.

    Args:
        function: from the weights and a batch to named results. It is traced once.
        load: loads the batch of a number.
        count: the number of batches, over all workers.
        network: the model whose weights `function` takes.
        cluster: the workers and devices.
        config: the run's config.

    Attributes:
        numbers: those of this worker's batches.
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
        self._pipeline = Pipeline(
            lambda position: load(self.numbers[position]), template, config.data.threads
        )
        self._dataset = self._pipeline.dataset(len(self.numbers))
        compiled = tf.function(function, jit_compile=bool(config.train.xla), autograph=False)
        self._run_batch = compiled.get_concrete_function(network.weight_specs(), specs_of(template))
        self._run_round = tf.function(self._one_batch_per_device, autograph=False)

    def __call__(self, weights: Mapping[str, Any]) -> Iterator[tuple[LoadedBatch, Arrays]]:
        """Yields what was loaded and the function's result, for each of this worker's batches."""
        weights_per_device = [_copy_to(device, weights) for device in self._devices]
        dataset = iter(self._dataset)
        for first in range(0, len(self.numbers), len(self._devices)):
            batches = list(itertools.islice(dataset, len(self._devices)))
            positions = range(first, first + len(batches))
            sources = [self._pipeline.take_source(position) for position in positions]
            try:
                results = self._run_round(weights_per_device[: len(batches)], batches)
            except tf.errors.ResourceExhaustedError as error:
                raise RunError(
                    "The device ran out of memory in evaluation. Lower eval.batch_size, "
                    "or give the evaluator a device of its own."
                ) from error
            for source, result in zip(sources, results, strict=True):
                yield source, {name: _to_host(tensor) for name, tensor in result.items()}

    def needed_weights(self) -> set[str]:
        """Returns the names of the weights that the function's results depend on."""
        return needed_inputs(self._run_batch)

    def close(self) -> None:
        """Stops loading."""
        self._pipeline.close()

    def _one_batch_per_device(
        self, weights_per_device: list[Tensors], batches: list[Tensors]
    ) -> list[Tensors]:
        results = []
        # The last round may have fewer batches than there are devices.
        for device, weights, batch in zip(self._devices, weights_per_device, batches, strict=False):
            with tf.device(device):
                results.append(self._run_batch(weights, batch))
        return results


def _copy_to(device: str, weights: Mapping[str, Any]) -> Tensors:
    with tf.device(device):
        return {name: tf.identity(value) for name, value in weights.items()}


def _to_host(tensor: tf.Tensor) -> np.ndarray:
    """Returns a tensor's value, with 16-bit floats widened to float32."""
    if tensor.dtype in (tf.float16, tf.bfloat16):
        return tensor.numpy().astype(np.float32)
    return tensor.numpy()


def _first_readable(load: Callable[[int], LoadedBatch], count: int) -> Arrays:
    reason = "The split is empty."
    for number in range(count):
        loaded = load(number)
        if loaded.arrays:
            return loaded.arrays
        reason = next(iter(loaded.unreadable.values()))
    raise InputError(f"No example can be read. Check the files, and data.eval or --input. {reason}")
