"""Spares a tower's largest activations: ReLU of a batch norm is made anew for the gradient.

Batch norm's gradient needs its input in any case, and from that the rectified result takes one
pass. These results are otherwise nearly half of what a ResNet keeps for its backward pass.
"""

import math

import tensorflow as tf

from tftrain import internals

_MIN_ELEMENTS = 2**20  # A smaller tensor is not worth the time.
_REARRANGING = {"Reshape": tf.reshape, "Pad": tf.pad}  # Each has the values as its first input.
_COPYING = {*_REARRANGING, "GatherV2", "Identity", "StridedSlice"}
_TOLERANT = {"Conv2DBackpropFilter", "MatMul", "MaxPoolGrad", "ReluGrad", "Shape", "ShapeN"}


def recompute_rectified_norms(graph: tf.Graph, backward_scopes: tuple[str, ...]) -> None:
    """Rewires the backward pass of a graph that is being traced. Only the CPU's norms are fused.

    Args:
        graph: holds a forward and a backward pass.
        backward_scopes: what the names of the latter's operations start with.
    """
    operations = graph.get_operations()
    backward = [op for op in operations if op.name.startswith(backward_scopes)]
    forward = set(operations).difference(backward)
    recomputed: dict[tf.Operation, tf.Tensor] = {}

    def recompute(op: tf.Operation) -> tf.Tensor:
        if op not in recomputed:
            if op.type == "Relu":
                recomputed[op] = _rectify_again(op)
            else:
                values, arrangement = op.inputs
                recomputed[op] = _REARRANGING[op.type](recompute(values.op), arrangement)
        return recomputed[op]

    gate = None  # Without it, the second pass would run beside the first, and be kept after all.
    for op in backward:  # In the order in which the tape made them, from the loss down.
        for number, tensor in enumerate(op.inputs):
            is_kept = tensor.op in forward and _is_large_rectified_norm(_origin(tensor.op))
            if gate and is_kept and _tolerates_rounding(op):
                with tf.name_scope(backward_scopes[0] + "/"), tf.control_dependencies([gate]):
                    again = recompute(tensor.op)
                internals.replace_input(op, number, again)
        if op.type == "FusedBatchNormGradV3":
            gate = op


def _tolerates_rounding(op: tf.Operation) -> bool:
    """The second pass rounds differently, so a gradient that looks for a maximum would miss it."""
    if op.type in _COPYING:
        return all(map(_tolerates_rounding, op.outputs[0].consumers()))
    return op.type in _TOLERANT


def _origin(op: tf.Operation) -> tf.Operation:
    """Returns the operation that computed the values which `op` gives."""
    return _origin(op.inputs[0].op) if op.type in _REARRANGING else op


def _is_large_rectified_norm(op: tf.Operation) -> bool:
    if op.type != "Relu" or (op.outputs[0].shape.num_elements() or 0) < _MIN_ELEMENTS:
        return False
    norm = _norm_of(op)
    if norm.type != "FusedBatchNormV3" or norm.get_attr("data_format") != b"NHWC":
        return False
    return norm.inputs[3].shape.num_elements() == 0  # It has no moving mean, so it is training.


def _norm_of(relu: tf.Operation) -> tf.Operation:
    """Returns the operation that a ReLU reads, behind the reshape that `BatchNorm` ends in.

    Before that reshape, the layer splits off any blank channels that it has added.
    """
    source = relu.inputs[0]
    if source.op.type == "Reshape":
        source = source.op.inputs[0]
    if _is_first_channels(source):
        source = source.op.inputs[0]
    return source.op


def _is_first_channels(tensor: tf.Tensor) -> bool:
    if tensor.op.type != "SplitV" or tensor.value_index:
        return False
    return tf.get_static_value(tensor.op.inputs[2]) == -1


def _rectify_again(relu: tf.Operation) -> tf.Tensor:
    """Normalises by the statistics that the forward pass has found, which spares two passes."""
    norm = _norm_of(relu)
    x, gamma, beta, *_ = norm.inputs
    _, mean, unbiased_variance, *_ = norm.outputs
    count = math.prod(x.shape[:-1])
    normalized = tf.raw_ops.FusedBatchNormV3(
        x=x,
        scale=gamma,
        offset=beta,
        mean=mean,
        variance=unbiased_variance * ((count - 1) / count),
        epsilon=norm.get_attr("epsilon"),
        is_training=False,
    )
    rectified = tf.nn.relu(normalized.y)  # Before the split, so that it is fused with the norm.
    shape = relu.outputs[0].shape
    channels = shape.num_elements() // count
    if channels < x.shape[-1]:
        rectified, _ = tf.split(rectified, [channels, -1], axis=-1)
    return tf.reshape(rectified, shape)
