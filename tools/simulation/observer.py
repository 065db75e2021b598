"""Watches a run on simulated GPUs, and says where it does not keep its work on them."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from simulation import gpus
from tftrain.engine.inference import runner
from tftrain.engine.inference.evaluator import Evaluator
from tftrain.engine.step.launcher import Step

# A step's report takes a few bytes for each loss and tower, and a loop's condition takes one.
_MAX_BYTES_BACK = 512
# These compute nothing, whatever they pass on.
_PLUMBING = {
    *("NoOp", "Const", "Identity", "Shape", "AssignVariableOp", "_Arg", "_Retval"),
    *("_Send", "_Recv", "_HostSend", "_HostRecv"),
    *("Enter", "Merge", "Switch", "NextIteration", "Exit"),
}
_CONTROL_TYPES = {tf.int32, tf.bool}

Counts = collections.Counter[str]


@dataclasses.dataclass
class Observed:
    """What one process asked of its GPUs.

    Attributes:
        steps: the number of training steps.
        in_steps: the simulation's counts from launching the steps to reading their outcomes.
        in_evaluations: its counts in evaluations.
        prediction_bytes: the size of what evaluations computed, which has to come back.
        on_cpu: the operations on other data than int32 that were placed beside a GPU's.
        replicas: the number of GPUs of all hosts.
        is_synchronized: whether batch norm adds all-reduces of its own.
        is_compiled: whether XLA compiles the towers and the update.
    """

    steps: int = 0
    in_steps: Counts = dataclasses.field(default_factory=Counts)
    in_evaluations: Counts = dataclasses.field(default_factory=Counts)
    prediction_bytes: int = 0
    on_cpu: set[str] = dataclasses.field(default_factory=set)
    replicas: int = 0
    is_synchronized: bool = False
    is_compiled: bool = False

    def summary(self, local_gpus: int) -> dict[str, Any]:
        """Returns the "faults", and the counts "per_step" of one GPU, as plain values."""
        gpu_steps = self.steps * local_gpus
        shown = ("kernels", "products", "all_reduces", "bytes_to_host")
        per_step = {name: round(self.in_steps[name] / gpu_steps, 2) for name in shown}
        return {"faults": self._faults(local_gpus), "per_step": per_step}

    def _faults(self, local_gpus: int) -> list[str]:
        faults = [f"{operation} ran on the CPU" for operation in sorted(self.on_cpu)]
        gpu_steps = self.steps * local_gpus
        if not self.in_steps["kernels"] or not self.in_evaluations["kernels"]:
            faults.append("it did not both train and evaluate on the GPUs")
        calls = self.in_steps["all_reduces"]
        for_gradients = gpu_steps if self.replicas > 1 else 0
        if calls < for_gradients or (calls > for_gradients) != self.is_synchronized:
            faults.append(f"{calls} NCCL calls in {self.steps} steps on {local_gpus} GPUs")
        if self.is_compiled and self.in_steps["flags_read"]:
            faults.append(f"the host waited for {self.in_steps['flags_read']} conditions")
        for direction in ("bytes_to_host", "bytes_between_devices"):
            if self.in_steps[direction] > _MAX_BYTES_BACK * gpu_steps:
                faults.append(f"{self.in_steps[direction]:,} {direction} in {self.steps} steps")
        if self.in_evaluations["bytes_to_host"] > 2 * self.prediction_bytes:
            faults.append(f"{self.in_evaluations['bytes_to_host']:,} bytes_to_host in evaluations")
        return faults


@contextlib.contextmanager
def observing() -> Iterator[Observed]:
    """Yields the account of all runs in the block, which is complete once the block has ended."""
    observed = Observed()
    launch = Step.launch
    evaluate = Evaluator.unless_stopped
    to_host = runner._to_host

    def observed_launch(step: Step, towers: list[Any], inputs: list[Any]) -> Callable[[], Any]:
        context.enable_graph_collection()  # It starts TensorFlow, so a cluster must be up by now.
        observed.steps += len(inputs)
        observed.replicas = step._graphs._strategy.num_replicas_in_sync
        observed.is_synchronized = step._graphs._tower.synchronized
        observed.is_compiled = step._is_compiled_for_gpus
        wait = _as_step(launch, observed)(step, towers, inputs)
        return _as_step(wait, observed)

    def observed_evaluation(*arguments: Any) -> Any:
        with _counting(observed.in_evaluations):
            return evaluate(*arguments)

    def observed_prediction(tensor: tf.Tensor) -> np.ndarray:
        array = to_host(tensor)
        if array.dtype != np.uint8:  # Pixels are no prediction.
            observed.prediction_bytes += array.nbytes
        return array

    with (
        mock.patch.object(Step, "launch", observed_launch),
        mock.patch.object(Evaluator, "unless_stopped", observed_evaluation),
        mock.patch.object(runner, "_to_host", observed_prediction),
        _collecting_placements(observed.on_cpu),
    ):
        yield observed


def _as_step(function: Callable[..., Any], observed: Observed) -> Callable[..., Any]:
    def counted(*arguments: Any) -> Any:
        # An update that XLA has not compiled runs only if the device says that all is finite.
        gpus.settings().flags_are_true = not observed.is_compiled
        try:
            with _counting(observed.in_steps):
                return function(*arguments)
        finally:
            gpus.settings().flags_are_true = False

    return counted


@contextlib.contextmanager
def _counting(totals: Counts) -> Iterator[None]:
    before = Counts(gpus.counts())
    yield
    totals.update(Counts(gpus.counts()) - before)


@contextlib.contextmanager
def _collecting_placements(on_cpu: set[str]) -> Iterator[None]:
    try:
        yield
        functions = context.export_run_metadata().function_graphs
    finally:
        context.disable_graph_collection()
    for function in functions:
        nodes = [node for graph in function.partition_graphs for node in graph.node]
        if any("GPU" in node.device for node in nodes):
            on_cpu.update(node.op for node in nodes if _computes_on_cpu(node))


def _computes_on_cpu(node: Any) -> bool:
    if "CPU" not in node.device or node.op in _PLUMBING:
        return False
    types = {tf.as_dtype(attribute.type) for attribute in node.attr.values() if attribute.type}
    return not types <= _CONTROL_TYPES
