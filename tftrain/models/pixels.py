"""The choices of `model.pixels`, and how to tell which of them a user's network expects."""

import re
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from tftrain import internals
from tftrain.layers.normalization import IMAGENET_DEVIATION, IMAGENET_MEAN, NormalizePixels
from tftrain.models.blocks import Tensor

AUTO = "auto"
RAW = "raw"
FROM_SCRATCH = "tf"

_CAFFE_MEAN = (103.939, 116.779, 123.68)  # Of blue, green and red, in 0..255.
_MEAN_AND_DEVIATION = {
    "unit": ((0.0,) * 3, (1.0,) * 3),
    "tf": ((0.5,) * 3, (0.5,) * 3),
    "torch": (IMAGENET_MEAN, IMAGENET_DEVIATION),
    "caffe": (tuple(mean / 255 for mean in _CAFFE_MEAN), (1 / 255,) * 3),
}
# By the names of the models of keras.applications that leave scaling to a `preprocess_input`.
_PIXELS_OF_APPLICATIONS = {
    r"resnet(50|101|152)|vgg1[69]": "caffe",
    r"densenet\d+": "torch",
    r"resnet\d+v2|mobilenet(v2)?_\d\.\d+_\w+|inception_(resnet_)?v\d|xception|nasnet_\w+": "tf",
}
# An offset or a divisor this large makes sense only for pixels of 0..255.
_LARGE = 50
_LEARNED_OPS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2")
# These move values about, and keep their range.
_MOVING_OPS = (
    "BroadcastTo",
    "Cast",
    "ConcatV2",
    "ExpandDims",
    "Identity",
    "Pack",
    "Pad",
    "Reshape",
    "ResizeBilinear",
    "ReverseV2",
    "Squeeze",
    "StridedSlice",
    "Transpose",
    "Unpack",
)


def scale_pixels(pixels: Tensor, choice: str) -> Tensor:
    """Maps RGB in 0..255 to one of the ranges."""
    if choice == RAW:
        return pixels
    if choice == "caffe":
        pixels = keras.ops.flip(pixels, axis=-1)
    return NormalizePixels(*_MEAN_AND_DEVIATION[choice], name="pixels")(pixels)


def scales_itself(pixels: tf.Tensor) -> bool:
    """Whether a traced network starts with arithmetic that is meant for pixels of 0..255.

    That is so for a Rescaling layer, a `preprocess_input` and a plain division alike.
    """
    return any(_is_for_raw_pixels(op) for op in _first_uses(pixels))


def published_range(network: keras.Layer, pixels: tf.Tensor) -> str | None:
    """Returns the range of the model of keras.applications that gets a traced network's input."""
    if any(op.type != "Conv2D" for op in _first_uses(pixels)):
        return None  # The user's own layers come first, and may scale.
    choices = set(_published_ranges(network))
    return choices.pop() if len(choices) == 1 else None


def is_untrained(network: keras.Layer) -> bool:
    """Whether a network has biases or batch statistics, and each of them is still one number."""
    vectors = [weight.numpy() for weight in network.weights if len(weight.shape) == 1]
    vectors = [vector for vector in vectors if len(vector) > 1]
    return bool(vectors) and all((vector == vector[0]).all() for vector in vectors)


def takes_pixels_as_they_are(pixels: tf.Tensor) -> bool:
    """Whether a traced network starts with a learned product, and so with no scaling of its own."""
    return all(op.type in _LEARNED_OPS for op in _first_uses(pixels))


def _published_ranges(layer: keras.Layer) -> Iterator[str]:
    for pattern, choice in _PIXELS_OF_APPLICATIONS.items():
        if isinstance(layer, keras.Model) and re.fullmatch(pattern, layer.name):
            yield choice
    for child in internals.child_layers(layer):
        yield from _published_ranges(child)


def _first_uses(pixels: tf.Tensor) -> Iterator[tf.Operation]:
    """Yields the operations that are the first to compute with a tensor's values."""
    for op in pixels.consumers():
        if op.type in _MOVING_OPS:
            yield from _first_uses(op.outputs[0])
        elif op.type != "Shape":
            yield op


def _is_for_raw_pixels(op: tf.Operation) -> bool:
    for operand in op.inputs:
        size = _size_of_constant(operand)
        if size and op.type == "Mul":
            return size < 1 / _LARGE
        if size and op.type in ("AddV2", "BiasAdd", "RealDiv", "Sub"):
            return size > _LARGE
    return False


def _size_of_constant(tensor: tf.Tensor) -> float | None:
    """Returns a constant's largest absolute value, or None for any other tensor."""
    if tensor.op.type in _MOVING_OPS:
        return _size_of_constant(tensor.op.inputs[0])
    value = tf.get_static_value(tensor)
    is_number = value is not None and (tensor.dtype.is_floating or tensor.dtype.is_integer)
    return float(np.abs(np.asarray(value, float)).max(initial=0)) if is_number else None
