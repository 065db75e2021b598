"""How much arithmetic a tower is, and the pace of calls and records that suits it."""

import math

import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.config import flatten
from tftrain.engine.step.tower import BACKWARD_SCOPES
from tftrain.engine.xla import op_types
from tftrain.loading.layout import total_bytes
from tftrain.task import Arrays

# A call holds all its batches, and a signal waits for its end. These keep both small: on two cores,
# such a call takes about a fifth of a second.
_MULTIPLY_ADDS_PER_CALL = 2 * 10**9
_BYTES_PER_CALL = 2**25
_MAX_STEPS_PER_CALL = 100
_MIN_STEPS_PER_RECORD = 20
_TOWERS_PER_EVAL_BATCH = 4  # Without a backward pass, so many fit where one did.
_MAX_EVAL_BATCH = 512


def pace_for(graph: tf.Graph, tower: Arrays, config: ConfigDict) -> dict[str, int]:
    """Returns values for those keys that are auto, with which Python is little of a run's time.

    Args:
        graph: the tower's operations. An eager tower has none.
        tower: the arrays of one tower.
        config: the run's config.
    """
    automatic = [name for name, value in flatten(config).items() if value is None]
    if not {"log.every", "train.steps_per_call", "eval.batch_size"}.intersection(automatic):
        return {}
    train = config.train
    steps = _steps_worth_a_call(graph, tower, train.batch_size // train.tower_size)
    usual = _MAX_STEPS_PER_CALL if steps == _MAX_STEPS_PER_CALL else _MIN_STEPS_PER_RECORD
    steps_per_record = config.log.every or min(usual, config.eval.every or usual)
    safe_batch = min(train.batch_size, _TOWERS_PER_EVAL_BATCH * train.tower_size)
    values = {
        "log.every": steps_per_record,
        "train.steps_per_call": min(steps, steps_per_record),
        "eval.batch_size": max(safe_batch, min(steps * safe_batch, _MAX_EVAL_BATCH)),
    }
    return {name: value for name, value in values.items() if name in automatic}


def _steps_worth_a_call(graph: tf.Graph, tower: Arrays, towers: int) -> int:
    types = op_types(graph)
    if not types or types & {"While", "StatelessWhile"}:  # A loop's work is not counted.
        return 1
    by_work = _MULTIPLY_ADDS_PER_CALL // max(towers * multiply_adds(graph), 1)
    by_memory = _BYTES_PER_CALL // (towers * total_bytes(tower))
    return max(min(by_work, by_memory, _MAX_STEPS_PER_CALL), 1)


def multiply_adds(graph: tf.Graph) -> int:
    """Counts the forward pass's convolutions and matrix products, outside any loop."""
    forward = [op for op in graph.get_operations() if not op.name.startswith(BACKWARD_SCOPES)]
    return sum(_multiply_adds_of(op) for op in forward)


def _multiply_adds_of(op: tf.Operation) -> int:
    """Each number of the output takes one multiply-add for each input number that it sums over."""
    if not op.outputs or len(op.inputs) != 2:
        return 0
    output = op.outputs[0].shape
    kernel = op.inputs[1].shape
    if not (output.is_fully_defined() and kernel.is_fully_defined()):
        return 0
    if op.type in ("Conv2D", "Conv3D"):  # The kernel is [*window, inputs, outputs].
        terms = math.prod(kernel[:-1])
    elif op.type == "DepthwiseConv2dNative":  # It is [height, width, inputs, multiplier].
        terms = math.prod(kernel[:2])
    elif op.type in ("MatMul", "BatchMatMulV2", "BatchMatMulV3"):  # It is [..., inputs, outputs].
        is_transposed = op.get_attr("transpose_b" if op.type == "MatMul" else "adj_y")
        terms = kernel[-1] if is_transposed else kernel[-2]
    else:
        return 0
    return output.num_elements() * terms
