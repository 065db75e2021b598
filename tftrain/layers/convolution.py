"""A 2D or 3D convolution that pads as PyTorch and Caffe2 do, and is fast on the CPU."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tftrain.layers import placement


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

    def call(self, x: tf.Tensor) -> tf.Tensor:
        kernel = keras.ops.convert_to_tensor(self.kernel.value)
        if len(self.kernel_size) == 2:
            return _conv2d(x, kernel, self.strides)
        convolve = _conv3d_as_2d if placement.on_cpu() else _conv3d
        return tf.ensure_shape(
            convolve(x, kernel, self.strides), self.compute_output_shape(x.shape)
        )

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, ...]:
        pairs = zip(input_shape[1:-1], self.strides, strict=True)
        sizes = [None if size is None else -(-size // stride) for size, stride in pairs]
        return (input_shape[0], *sizes, self.filters)

    def get_config(self) -> dict[str, Any]:
        own = {"filters": self.filters, "kernel_size": self.kernel_size, "strides": self.strides}
        return super().get_config() | own


def dimensions(x: tf.Tensor) -> list[Any]:
    """The tensor's sizes: plain numbers where they are known, so that reshapes stay static."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def _halves(kernel: tf.Tensor) -> list[list[int]]:
    return [[0, 0], *([size // 2] * 2 for size in kernel.shape[:-2]), [0, 0]]


def _same_fits(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int]) -> bool:
    """Whether TensorFlow's SAME, which has the best kernels, pads as we do."""
    return all(
        size == 1 or stride == 1 or (length is not None and length % stride == 1)
        for length, size, stride in zip(x.shape[1:-1], kernel.shape[:-2], strides, strict=True)
    )


def _conv2d(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int]) -> tf.Tensor:
    if _same_fits(x, kernel, strides):
        return tf.nn.conv2d(x, kernel, [1, *strides, 1], "SAME")
    if placement.on_cpu():  # oneDNN has no gradient kernels for explicit padding.
        return tf.nn.conv2d(tf.pad(x, _halves(kernel)), kernel, [1, *strides, 1], "VALID")
    return tf.nn.conv2d(x, kernel, [1, *strides, 1], _halves(kernel))


def _conv3d(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int]) -> tf.Tensor:
    if _same_fits(x, kernel, strides):
        return tf.nn.conv3d(x, kernel, [1, *strides, 1], "SAME")
    return tf.nn.conv3d(tf.pad(x, _halves(kernel)), kernel, [1, *strides, 1], "VALID")


def _conv3d_as_2d(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int]) -> tf.Tensor:
    """The CPU's 2D kernels are far better than its 3D ones, and reshapes are free."""
    batch, frames, height, width, channels = dimensions(x)
    taps, *window, _, filters = kernel.shape
    if window == [1, 1] and tuple(strides[1:]) == (1, 1):
        # Temporal: time is the image's height, and all pixels side by side are its width.
        rows = tf.reshape(x, [batch, frames, height * width, channels])
        y = _conv2d(rows, kernel[:, 0], (strides[0], 1))
        return tf.reshape(y, [batch, dimensions(y)[1], height, width, filters])
    # Spatial: frames join the batch. A full kernel's time taps join the channels.
    if taps > 1:
        padded = tf.pad(x, [[0, 0], [taps // 2] * 2, [0, 0], [0, 0], [0, 0]])
        x = tf.concat([padded[:, tap : tap + frames : strides[0]] for tap in range(taps)], -1)
        kernel = tf.transpose(kernel, [1, 2, 0, 3, 4])
    elif strides[0] > 1:
        x = x[:, :: strides[0]]
    images = tf.reshape(x, [-1, height, width, taps * channels])
    y = _conv2d(images, tf.reshape(kernel, [*window, taps * channels, filters]), strides[1:])
    return tf.reshape(y, [batch, dimensions(x)[1], *dimensions(y)[1:]])
