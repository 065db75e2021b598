"""A 2D or 3D convolution that pads as PyTorch and Caffe2 do, and is fast on the CPU."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tftrain.layers import placement
from tftrain.layers.cpu_conv2d import conv2d
from tftrain.layers.cpu_conv3d import conv3d
from tftrain.layers.shapes import halves, same_fits


@keras.saving.register_keras_serializable("tftrain")
class Conv(keras.Layer):
    """Convolves [batch, (time,) height, width, channels] with an odd kernel and no bias.

    Each side is padded by half the kernel. Keras's "same" differs from that at stride 2, which
    would shift the features of imported weights. The kernel's layout is Keras's.
    """

    def __init__(
        self, filters: int, kernel_size: Sequence[int], strides: Sequence[int], **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.kernel_size = tuple(kernel_size)
        self.strides = tuple(strides)

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight(
            name="kernel",
            shape=(*self.kernel_size, input_shape[-1], self.filters),
            initializer=keras.initializers.VarianceScaling(2.0, "fan_out", "untruncated_normal"),
        )

    def call(self, x: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        kernel = keras.ops.convert_to_tensor(self.kernel.value)
        if placement.on_cpu():
            convolve = conv2d if len(self.kernel_size) == 2 else conv3d
            y = convolve(x, kernel, self.strides, bool(training))
        else:
            y = _native(x, kernel, self.strides)
        return tf.ensure_shape(y, self.compute_output_shape(x.shape))

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, ...]:
        pairs = zip(input_shape[1:-1], self.strides, strict=True)
        sizes = [None if size is None else -(-size // stride) for size, stride in pairs]
        return (input_shape[0], *sizes, self.filters)

    def get_config(self) -> dict[str, Any]:
        own = {"filters": self.filters, "kernel_size": self.kernel_size, "strides": self.strides}
        return super().get_config() | own


def _native(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int]) -> tf.Tensor:
    convolve = tf.nn.conv2d if len(strides) == 2 else tf.nn.conv3d
    if same_fits(x, kernel, strides):
        return convolve(x, kernel, [1, *strides, 1], "SAME")
    if len(strides) == 2:
        return convolve(x, kernel, [1, *strides, 1], halves(kernel))
    return convolve(tf.pad(x, halves(kernel)), kernel, [1, *strides, 1], "VALID")
