"""Finds out before a run whether XLA can compile a traced function."""

import re
from typing import Any

import keras
import tensorflow as tf

from tftrain import internals
from tftrain.engine.scope import describe
from tftrain.task import Arrays
from tftrain.weights.names import named_layers

_HOST = "CPU:0"  # It has XLA's kernels too, and gives every worker the same answer.


def obstacle(function: Any, batch: Arrays, model: keras.Model) -> str | None:
    """Returns a sentence on why XLA cannot compile a function, or None if it can.

    Only a trial tells for sure. It takes seconds, so it is made only if there is a suspect.

    Args:
        function: a concrete function, whose second argument is a batch.
        batch: such a batch.
        model: the model that the function calls.
    """
    texts = [name for name, array in batch.items() if tf.as_dtype(array.dtype) == tf.string]
    layers = [layer for layer in named_layers(model).values() if not layer.supports_jit]
    unknown = internals.without_xla_kernel(op_types(function.graph))
    if not (texts or layers or unknown or _has_open_shapes(function.graph)):
        return None
    complaint = _complaint_of_trial(function, batch)
    if complaint is None:
        return None
    if texts:
        return f"XLA cannot take text, such as the examples' entry {texts[0]!r}."
    words = set(re.findall(r"\w+", complaint))
    for layer in reversed(named_layers(model).values()):  # The innermost layer is the cause.
        # The complaint has the operation's path, in which TensorFlow numbers each call.
        if re.search(rf"\b{re.escape(layer.name)}(_\d+)?/", complaint):
            return f"{describe(layer)} cannot be compiled with XLA."
    operations = sorted(unknown & words)
    culprit = f"The task's operation {operations[0]}" if operations else "The task"
    return f"{culprit} cannot be compiled with XLA."


def op_types(graph: tf.Graph) -> set[str]:
    """Returns the types of a graph's operations, with those in its branches, loops and calls."""
    definition = graph.as_graph_def()
    nested = [node for function in definition.library.function for node in function.node_def]
    return {node.op for node in [*definition.node, *nested]}


def _has_open_shapes(graph: tf.Graph) -> bool:
    """Whether a size in the forward pass may depend on the data, which XLA allows only at times."""
    return any(
        tensor.dtype.is_floating and not tensor.shape.is_fully_defined()
        for op in graph.get_operations()
        if internals.GRADIENT_SCOPE not in op.name
        for tensor in op.outputs
    )


def _complaint_of_trial(function: Any, batch: Arrays) -> str | None:
    """Translates the function for XLA, without optimizing it. Returns the error, if any."""
    specs, _ = function.structured_input_signature
    with tf.device(_HOST):
        arguments = [*tf.nest.map_structure(lambda spec: tf.zeros(spec.shape, spec.dtype), specs)]
        arguments[1] = tf.nest.map_structure(tf.constant, batch)
        compiled = tf.function(lambda *inputs: function(*inputs), jit_compile=True, autograph=False)
        try:
            compiled.experimental_get_compiler_ir(*arguments)(stage="hlo")
        except (ValueError, tf.errors.OpError) as error:
            return str(error)
    return None
