"""Looks a graph's operations up among TensorFlow's GPU kernels. That needs only a CUDA build.

Outside XLA, an operation with no kernel raises no error. It runs on the CPU, with a copy each way.
"""

import functools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import kernels

_GPU = "GPU"
_XLA = "XLA_GPU_JIT"
_NEED_NO_KERNEL = {"PartitionedCall", "StatefulPartitionedCall", "Placeholder"}
# Outside XLA these turn into other operations, once for each type that passes through them.
_LOOP_PARTS = ("Enter", "Merge", "Switch", "NextIteration", "Exit")
_BRANCH_PARTS = ("Switch", "Merge")
_LOWERED = {
    "While": _LOOP_PARTS,
    "StatelessWhile": _LOOP_PARTS,
    "If": _BRANCH_PARTS,
    "StatelessIf": _BRANCH_PARTS,
}

Types = dict[str, set[tf.DType]]  # By the name of the operation's attribute.


def missing_kernels(graph: tf.Graph, *, compiled: bool = False) -> set[str]:
    """Names what a GPU could not run of a graph and the functions that it calls."""
    _register_xla_kernels()
    missing = set()
    for op in graph.get_operations():
        for function in _functions_of(op):
            missing |= missing_kernels(function.graph, compiled=compiled or _must_compile(op))
        device = _XLA if compiled else _GPU
        for kind, types in _kernels_needed(op, device):
            if not _has_kernel(kind, types, device):
                names = sorted({dtype.name for dtypes in types.values() for dtype in dtypes})
                missing.add(f"{kind}({', '.join(names)}) on {device}")
    return missing


def _kernels_needed(op: tf.Operation, device: str) -> Iterator[tuple[str, Types]]:
    if op.type in _LOWERED and device == _GPU:
        for dtype in {tensor.dtype for tensor in op.inputs} - {tf.resource}:
            for kind in _LOWERED[op.type]:
                yield kind, {"T": {dtype}}
    elif op.type not in _NEED_NO_KERNEL:
        names = [each.name for each in op.op_def.attr if each.type in ("type", "list(type)")]
        yield op.type, {name: set(tf.nest.flatten(op.get_attr(name))) for name in names}


def _has_kernel(kind: str, types: Types, device: str) -> bool:
    # A kernel for the device DEFAULT serves any that has none of its own.
    devices = (_GPU, "DEFAULT") if device == _GPU else (device,)
    return any(
        kernel.device_type in devices and not kernel.label and _takes(kernel, types)
        for kernel in _kernels_of(kind)
    )


def _takes(kernel: Any, types: Types) -> bool:
    return all(
        dtype.as_datatype_enum in constraint.allowed_values.list.type
        for constraint in kernel.constraint
        for dtype in types.get(constraint.name, ())
    )


@functools.cache
def _kernels_of(kind: str) -> list[Any]:
    return list(kernels.get_registered_kernels_for_op(kind).kernel)


@functools.cache
def _register_xla_kernels() -> None:
    """XLA does so at its first use."""
    tf.function(tf.abs, jit_compile=True, autograph=False)(tf.ones(1))


def _functions_of(op: tf.Operation) -> Iterator[Any]:
    for attribute in op.node_def.attr.values():
        for function in (attribute.func, *attribute.list.func):
            if function.name:
                yield op.graph._get_function(function.name)


def _must_compile(op: tf.Operation) -> bool:
    attributes = op.node_def.attr
    return "_XlaMustCompile" in attributes and attributes["_XlaMustCompile"].b
