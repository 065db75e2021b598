"""Batch norm on the CPU's fused kernel, group norm, and the normalisation of pixels."""

import contextlib
import contextvars
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tftrain.layers import placement
from tftrain.layers.shapes import dimensions

KINETICS_MEAN = (0.43216, 0.394666, 0.37645)
KINETICS_DEVIATION = (0.22803, 0.22145, 0.216989)

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)

_counted: contextvars.ContextVar[tf.Tensor | None] = contextvars.ContextVar("rows", default=None)


@contextlib.contextmanager
def counting_only(rows: tf.Tensor) -> Iterator[None]:
    """Inside it, `BatchNorm` takes its statistics from the examples that `rows` marks.

    Keras's own masks would have to be handed through every layer of every block.
    """
    token = _counted.set(rows)
    try:
        yield
    finally:
        _counted.reset(token)


@keras.saving.register_keras_serializable("tftrain")
class BatchNorm(keras.layers.BatchNormalization):
    """Keras's layer, with the same variables and results, in fewer passes over memory.

    With `groups`, each of that many equal runs of examples has statistics of its own in training.
    """

    groups: int | tf.Tensor | None = None

    def call(self, inputs: tf.Tensor, training: bool | None = None, mask: Any = None) -> tf.Tensor:
        if training and (rows := _counted.get()) is not None:
            mask = tf.reshape(rows, [-1] + [1] * (inputs.shape.rank - 2))
        is_plain = self.axis == -1 and mask is None and not (self.synchronized or self.renorm)
        has_own_path = placement.on_cpu() or self.groups is not None
        if not (training and self.trainable and is_plain and has_own_path):
            return super().call(inputs, training=training, mask=mask)
        channels = inputs.shape[-1]
        gamma = self.gamma.value if self.scale else tf.ones(channels)
        beta = self.beta.value if self.center else tf.zeros(channels)
        normalize = self._fused if self.groups is None else self._grouped
        outputs, mean, variance = normalize(tf.cast(inputs, tf.float32), gamma, beta)
        for moving, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving.value * self.momentum + value * (1.0 - self.momentum))
        return tf.cast(tf.reshape(outputs, dimensions(inputs)), self.compute_dtype)

    def _fused(self, x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> tuple[tf.Tensor, ...]:
        sizes = dimensions(x)
        # The kernel wants four axes, and cares only which is the last.
        shape = [-1, *sizes[-3:]] if len(sizes) >= 4 else [-1, 1, 1, sizes[-1]]
        outputs, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
            x=tf.reshape(x, shape),
            scale=gamma,
            offset=beta,
            mean=tf.zeros(0),
            variance=tf.zeros(0),
            epsilon=self.epsilon,
        )
        # The kernel reports the unbiased variance, and Keras keeps the biased one.
        count = tf.cast(math.prod(sizes[:-1]), tf.float32)
        return outputs, mean, variance * ((count - 1) / count)

    def _grouped(self, x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> tuple[tf.Tensor, ...]:
        groups, channels = self.groups, x.shape[-1]
        x = tf.reshape(x, [groups, -1, channels])
        if placement.on_cpu():  # To the fused kernel, each group is a set of further channels.
            wide = tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, groups * channels])
            wide, mean, variance = self._fused(
                wide, tf.tile(gamma, [groups]), tf.tile(beta, [groups])
            )
            outputs = tf.transpose(tf.reshape(wide, [-1, groups, channels]), [1, 0, 2])
        else:
            mean, variance = tf.nn.moments(x, 1, keepdims=True)
            outputs = tf.nn.batch_normalization(x, mean, variance, beta, gamma, self.epsilon)
        return outputs, *(
            tf.reduce_mean(tf.reshape(m, [-1, channels]), 0) for m in (mean, variance)
        )


def make_norm(kind: str, channels: int, epsilon: float, name: str) -> keras.Layer:
    """`kind` is "batch" or "group". Group norm takes up to 32 groups, of 4 channels or more."""
    if kind == "batch":
        return BatchNorm(momentum=0.9, epsilon=epsilon, name=name)
    groups = max(n for n in range(1, 33) if n == 1 or (channels % n == 0 and channels >= 4 * n))
    return keras.layers.GroupNormalization(groups, epsilon=epsilon, name=name)


@keras.saving.register_keras_serializable("tftrain")
class NormalizePixels(keras.Layer):
    """Maps RGB from 0..255 to (x / 255 - mean) / deviation.

    The two are weights, so they come with a warm start and go with every checkpoint.
    """

    holds_constants = True  # The engine does not report them as frozen, or as missing.

    def __init__(self, mean: Sequence[float], deviation: Sequence[float], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._first = {"mean": list(mean), "deviation": list(deviation)}

    def build(self, input_shape: Any) -> None:
        self.mean, self.deviation = (
            self.add_weight(
                name=name,
                shape=(len(values),),
                initializer=keras.initializers.Constant(values),
                trainable=False,
                autocast=False,
            )
            for name, values in self._first.items()
        )

    def call(self, pixels: tf.Tensor) -> tf.Tensor:
        x = (tf.cast(pixels, tf.float32) / 255 - self.mean.value) / self.deviation.value
        return tf.cast(x, self.compute_dtype)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {name: list(x) for name, x in self._first.items()}
