"""Runs a pure function of (weights, batch) over numbered batches, on all devices of a cluster."""

import contextlib
import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, Protocol, TypeVar

import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.engine import eager, xla
from tftrain.engine.distribute import failures
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.network import Network, needed_inputs, needed_operations, specs_of
from tftrain.loading.layout import LoadedBatch
from tftrain.loading.loaders import Loaders
from tftrain.loading.sequences import Batches, Passes, first_readable
from tftrain.loading.tensors import host_tensors
from tftrain.task import Arrays, Tensors

T = TypeVar("T")
Results = dict[str, Any]  # Tensors or arrays by name, or nests of them.
_Round = list[tuple[int, LoadedBatch]]  # A numbered batch for each device.
_Shapes = frozenset[tuple[str, tuple[int, ...]]]

_OUT_OF_MEMORY = (
    "The device ran out of memory in evaluation. Lower eval.batch_size, "
    "or give the evaluator a device of its own."
)


class Memory(Protocol):
    """Keeps the results of batches from one pass to another."""

    def key_of(self, batch: LoadedBatch) -> object:
        """Returns all that a batch's results depend on."""

    def recall(self, key: object) -> Results | None:
        """Returns the results that were kept, if they still are."""

    def keep(self, key: object, results: Results) -> None:
        """Stores results."""


class BatchRunner:
    """Deals batches out to the workers and their devices, and runs a function on each.

    The batches themselves are fixed, so results do not depend on the number of devices. There is
    no collective inside: a worker or device that has no batch left simply stops.

    Args:
        function: from the weights and a batch to named results. It is traced once for each size
            of batch, or not at all under `train.eager`.
        batches: those of all workers.
        network: the model whose weights `function` takes.
        cluster: the workers and devices.
        config: the run's config.
        prepare: from a batch's number and what was loaded to the arrays that `function` gets. By
            default it gets those that were loaded.

    Attributes:
        numbers: those of this worker's batches.
        loaders: the threads or processes that load them.
        template: the arrays that are loaded for a batch.
    """

    def __init__(
        self,
        function: Callable[[Tensors, Tensors], Results],
        batches: Batches,
        network: Network,
        cluster: Cluster,
        config: ConfigDict,
        prepare: Callable[[int, LoadedBatch], Arrays] = lambda number, loaded: loaded.arrays,
    ) -> None:
        self.numbers = range(cluster.index, batches.count, cluster.size)
        self._devices = cluster.device_names
        self._prepare = prepare
        self.template = first_readable(batches)
        self.loaders = Loaders(batches.split, config.data, cluster.devices)
        self._passes = Passes(batches, self.numbers, self.template, self.loaders)
        self._function = function
        self._model = network.model
        self._wants_xla = bool(config.train.xla)
        self._is_eager = eager.is_wanted(config)
        self._weight_specs = network.weight_specs()
        self._traces: dict[_Shapes, Any] = {}
        whole_batch = LoadedBatch(self.template, list(range(batches.size)), unreadable={})
        self._whole_batch = prepare(0, whole_batch)
        self.check(self._whole_batch)
        self._run_round = self._one_batch_per_device
        if not self._is_eager:
            self._run_round = tf.function(self._one_batch_per_device, autograph=False)

    def __call__(
        self, weights: Mapping[str, Any], memory: Memory | None = None
    ) -> Iterator[tuple[LoadedBatch, Results]]:
        """Yields what was loaded and the function's result, for each of this worker's batches.

        It does not compute a result that `memory` has.
        """
        with failures.explained(_OUT_OF_MEMORY):
            weights_per_device = [_copy_to(device, weights) for device in self._devices]
        run = functools.partial(self._run, weights_per_device)
        numbered = zip(self.numbers, self._passes, strict=True)
        while sources := list(itertools.islice(numbered, len(self._devices))):
            results = _remembered(run, sources, memory) if memory else run(sources)
            yield from zip((source for _, source in sources), results, strict=True)

    def describe_computation(self) -> bytes:
        """Returns a hash that changes with the function's operations, whatever they are named."""
        function = self._traced(self._whole_batch)
        graph = function.graph
        needed = needed_operations(function)  # Without such as the seeds of layers that do not run.
        operations = (op for op in graph.get_operations() if op in needed)
        numbers = {op: number for number, op in enumerate(operations)}
        digest = hashlib.sha256(graph.as_graph_def().library.SerializeToString(deterministic=True))
        for op in numbers:
            inputs = [(numbers[tensor.op], tensor.value_index) for tensor in op.inputs]
            digest.update(repr((op.type, inputs)).encode())
            for name, value in sorted(op.node_def.attr.items()):
                if not name.startswith("_"):
                    digest.update(value.SerializeToString(deterministic=True))
        return digest.digest()

    def check(self, arrays: Arrays) -> None:
        """Traces the function for arrays of these shapes, so that its errors come now."""
        if not self._is_eager:
            self._traced(arrays)

    def needed_weights(self) -> set[str]:
        """Returns the names of the weights that the function's results depend on."""
        return needed_inputs(self._traced(self._whole_batch))

    def close(self) -> None:
        """Stops loading."""
        self._passes.close()

    def _run(self, weights_per_device: list[Tensors], sources: _Round) -> list[Results]:
        batches = []
        for number, source in sources:
            arrays = self._prepare(number, source)
            self.check(arrays)  # Here, so that no device's scope is part of the trace.
            batches.append(host_tensors(arrays))
        with failures.explained(_OUT_OF_MEMORY):
            results = self._run_round(weights_per_device[: len(batches)], batches)
        return [_map(_to_host, result) for result in results]

    def _one_batch_per_device(
        self, weights_per_device: list[Tensors], batches: list[Tensors]
    ) -> list[Results]:
        results = []
        # The last round may have fewer batches than there are devices.
        for device, weights, batch in zip(self._devices, weights_per_device, batches, strict=False):
            with tf.device(device):
                results.append(self._run_one(weights, batch))
        return results

    def _run_one(self, weights: Tensors, batch: Tensors) -> Results:
        if not self._is_eager:
            return self._traces[_shapes_of(batch)](weights, batch)
        with eager.line_by_line():
            results = self._function(weights, batch)
        return _map(tf.convert_to_tensor, results)  # As a graph would return them.

    def _traced(self, arrays: Arrays) -> Any:
        """Returns the function's graph for arrays of these shapes, which is made only once."""
        shapes = _shapes_of(arrays)
        if shapes not in self._traces:
            traced = self._trace(arrays, compiled=self._wants_xla)
            if self._wants_xla and (obstacle := xla.obstacle(traced, arrays, self._model)):
                log.info(f"{obstacle} So predictions do not use it.")
                self._wants_xla = False
                traced = self._trace(arrays, compiled=False)
            self._traces[shapes] = traced
        return self._traces[shapes]

    def _trace(self, arrays: Arrays, *, compiled: bool) -> Any:
        function = tf.function(self._function, jit_compile=compiled, autograph=False)
        return function.get_concrete_function(self._weight_specs, specs_of(arrays))


def in_rounds(
    cluster: Cluster,
    own_batches: Generator[T, None, None],
    count: int,
    take: Callable[[T], None],
    should_stop: Callable[[], bool],
) -> bool:
    """Passes the `count` batches of all workers to `take`, in order.

    Batches are dealt to the workers in turn. So a round, in which each gives one, is a stretch of
    the split, and no worker holds more than that.

    Returns:
        Whether it came to the end, which it does not if `should_stop` holds on any worker.
    """
    with contextlib.closing(own_batches):
        for _ in range(math.ceil(count / cluster.size)):
            # In the last round, a worker may have no batch.
            own_batch = cluster.together(lambda: next(own_batches, None))
            gathered = cluster.gather((own_batch, should_stop()))
            if any(has_stopped for _, has_stopped in gathered):
                return False
            for batch, _ in gathered:
                if batch:
                    take(batch)
    return True


def _remembered(
    run: Callable[[_Round], list[Results]], sources: _Round, memory: Memory
) -> list[Results]:
    keys = [memory.key_of(source) for _, source in sources]
    recalled = [memory.recall(key) for key in keys]
    if all(recalled):
        return list(filter(None, recalled))
    results = run(sources)  # The devices work at once, so leaving one out would save nothing.
    for key, result in zip(keys, results, strict=True):
        memory.keep(key, result)
    return results


def _shapes_of(batch: Arrays | Tensors) -> _Shapes:
    return frozenset((name, tuple(value.shape)) for name, value in batch.items())


def _copy_to(device: str, weights: Mapping[str, Any]) -> Tensors:
    with tf.device(device):
        return {name: tf.identity(value) for name, value in weights.items()}


def _map(function: Callable[[Any], Any], results: Results) -> Results:
    """Applies a function to all that is in some results, but for None."""
    return tf.nest.map_structure(lambda each: None if each is None else function(each), results)


def _to_host(tensor: tf.Tensor) -> np.ndarray:
    """Returns a tensor's value, with 16-bit floats widened to float32."""
    if tensor.dtype in (tf.float16, tf.bfloat16):
        return tensor.numpy().astype(np.float32)
    return tensor.numpy()
