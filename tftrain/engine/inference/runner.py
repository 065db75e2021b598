"""Runs a pure function of (weights, batch) over numbered batches, on all devices of a cluster."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.engine.distribute import failures
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.network import Network, needed_inputs, specs_of
from tftrain.loading.layout import LoadedBatch
from tftrain.loading.loaders import Loaders
from tftrain.loading.sequences import Batches, Passes, first_readable
from tftrain.loading.tensors import host_tensors
from tftrain.task import Arrays, Tensors

_OUT_OF_MEMORY = (
    "The device ran out of memory in evaluation. Lower eval.batch_size, "
    "or give the evaluator a device of its own."
)


class BatchRunner:
    """Deals batches out to the workers and their devices, and runs a function on each.

    The batches themselves are fixed, so results do not depend on the number of devices. There is
    no collective inside: a worker or device that has no batch left simply stops.

    Args:
        function: from the weights and a batch to named results. It is traced once.
        batches: those of all workers.
        network: the model whose weights `function` takes.
        cluster: the workers and devices.
        config: the run's config.

    Attributes:
        numbers: those of this worker's batches.
        loaders: the threads or processes that load them.
    """

    def __init__(
        self,
        function: Callable[[Tensors, Tensors], Tensors],
        batches: Batches,
        network: Network,
        cluster: Cluster,
        config: ConfigDict,
    ) -> None:
        self.numbers = range(cluster.index, batches.count, cluster.size)
        self._devices = cluster.devices.names
        template = first_readable(batches)
        self.loaders = Loaders(batches.split, config.data, cluster.devices)
        self._passes = Passes(batches, self.numbers, template, self.loaders)
        compiled = tf.function(function, jit_compile=bool(config.train.xla), autograph=False)
        self._run_batch = compiled.get_concrete_function(network.weight_specs(), specs_of(template))
        self._run_round = tf.function(self._one_batch_per_device, autograph=False)

    def __call__(self, weights: Mapping[str, Any]) -> Iterator[tuple[LoadedBatch, Arrays]]:
        """Yields what was loaded and the function's result, for each of this worker's batches."""
        with failures.explained(_OUT_OF_MEMORY):
            weights_per_device = [_copy_to(device, weights) for device in self._devices]
        loaded = iter(self._passes)
        while sources := list(itertools.islice(loaded, len(self._devices))):
            batches = [host_tensors(source.arrays) for source in sources]
            with failures.explained(_OUT_OF_MEMORY):
                results = self._run_round(weights_per_device[: len(batches)], batches)
            for source, result in zip(sources, results, strict=True):
                yield source, {name: _to_host(tensor) for name, tensor in result.items()}

    def needed_weights(self) -> set[str]:
        """Returns the names of the weights that the function's results depend on."""
        return needed_inputs(self._run_batch)

    def close(self) -> None:
        """Stops loading."""
        self._passes.close()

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
