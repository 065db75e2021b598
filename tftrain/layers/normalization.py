"""Batch norm on the CPU's fused kernel, group norm, and the normalisation of pixels."""

import contextlib
import contextvars
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from typing_extensions import override

from tftrain import runtime
from tftrain.layers import placement
from tftrain.layers.shapes import Shape, dimensions

KINETICS_MEAN = (0.43216, 0.394666, 0.37645)
KINETICS_DEVIATION = (0.22803, 0.22145, 0.216989)

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)

BATCH_NORM_MOMENTUM = 0.9

_CHANNELS_PER_REGISTER = {tf.float32: 8, tf.bfloat16: 16}  # In oneDNN's fast batch norm.

_MAX_GROUPS = 32
_MIN_CHANNELS_PER_GROUP = 4

_example_mask: contextvars.ContextVar[tf.Tensor | None] = contextvars.ContextVar(
    "example_mask", default=None
)


@contextlib.contextmanager
def masked_batch_statistics(example_mask: tf.Tensor) -> Iterator[None]:
    """Makes `BatchNorm` take its statistics only from the examples whose mask, [batch], is true.

    Keras's own masks would have to be handed through every layer of every block.
    """
    token = _example_mask.set(example_mask)
    try:
        yield
    finally:
        _example_mask.reset(token)


class _Normalized(NamedTuple):
    """Batch norm's result, with the statistics that the moving averages take in."""

    outputs: tf.Tensor  # The inputs' elements in their order, but not in their shape.
    mean: tf.Tensor  # [channels]
    variance: tf.Tensor  # [channels]


_Normalize = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], _Normalized]  # From x, gamma and beta.


@keras.saving.register_keras_serializable("tftrain")
class BatchNorm(keras.layers.BatchNormalization):
    """Keras's batch norm, with the same variables and results, in fewer passes over memory.

    It takes the arguments of `keras.layers.BatchNormalization`.
    """

    # The engine sets this for multigrid. Training then splits the batch into so many equal runs of
    # examples, and normalises each by its own statistics. The moving ones take in their average.
    groups: int | tf.Tensor | None = None

    @override
    def call(
        self, inputs: tf.Tensor, *, training: bool | None = None, mask: Any = None
    ) -> tf.Tensor:
        example_mask = _example_mask.get()
        if training and example_mask is not None:
            inner_axes = inputs.shape.rank - 2  # Keras's mask has all axes but the channels.
            mask = tf.reshape(example_mask, [-1] + [1] * inner_axes)
        uses_batch_statistics = training and self.trainable
        if uses_batch_statistics and self.axis == -1 and not self.renorm:
            normalize = self._own_normalization(mask)
            if normalize:
                return self._training_call(inputs, normalize)
        return super().call(inputs, training=training, mask=mask)

    def _own_normalization(self, mask: tf.Tensor | None) -> _Normalize | None:
        """Returns how to normalise a training batch, or None where Keras's way will do."""
        if mask is not None:
            # Given a mask, Keras ignores `synchronized`.
            return functools.partial(self._normalize_replicas, mask) if self.synchronized else None
        if self.synchronized:
            return None
        is_one_group = self.groups is None or tf.get_static_value(self.groups) == 1
        if not is_one_group:
            return self._normalize_groups
        return self._normalize_fused if placement.on_cpu() else None

    def _training_call(self, inputs: tf.Tensor, normalize: _Normalize) -> tf.Tensor:
        channels = inputs.shape[-1]
        gamma = self.gamma.value if self.scale else tf.ones(channels)
        beta = self.beta.value if self.center else tf.zeros(channels)
        normalized = normalize(inputs, gamma, beta)
        self._update_moving(self.moving_mean, normalized.mean)
        self._update_moving(self.moving_variance, normalized.variance)
        outputs = tf.reshape(normalized.outputs, dimensions(inputs))
        return tf.cast(outputs, self.compute_dtype)

    def _update_moving(self, moving: keras.Variable, value: tf.Tensor) -> None:
        moving.assign(moving.value * self.momentum + value * (1.0 - self.momentum))

    def _normalize_fused(self, x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> _Normalized:
        """Computes gamma * (x - mean) / sqrt(variance + epsilon) + beta, for each channel."""
        # The kernel sums bfloat16 in float32 by itself, which spares a cast each way.
        if x.dtype != tf.bfloat16 or not runtime.has_bfloat16():
            x = tf.cast(x, tf.float32)
        *sizes, channels = dimensions(x)
        # The kernel wants four axes, and cares only which is the last.
        four_axes = [-1, *sizes[-2:], channels] if len(sizes) >= 3 else [-1, 1, 1, channels]
        fused = _fused_batch_norm(tf.reshape(x, four_axes), gamma, beta, self.epsilon)
        # Keras keeps the biased variance.
        count = tf.cast(math.prod(sizes), tf.float32)
        return fused._replace(variance=fused.variance * ((count - 1) / count))

    def _normalize_groups(self, x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> _Normalized:
        """Normalises x, seen as [groups, values, channels], along its middle axis."""
        groups = self.groups
        channels = x.shape[-1]
        x = tf.reshape(tf.cast(x, tf.float32), [groups, -1, channels])
        if placement.on_cpu():
            # To the fused kernel, each group is a further set of channels.
            side_by_side = tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, groups * channels])
            outputs, means, variances = self._normalize_fused(
                side_by_side, tf.tile(gamma, [groups]), tf.tile(beta, [groups])
            )
            outputs = tf.transpose(tf.reshape(outputs, [-1, groups, channels]), [1, 0, 2])
        else:
            means, variances = tf.nn.moments(x, axes=1, keepdims=True)
            outputs = tf.nn.batch_normalization(x, means, variances, beta, gamma, self.epsilon)
        mean = tf.reduce_mean(tf.reshape(means, [-1, channels]), axis=0)
        variance = tf.reduce_mean(tf.reshape(variances, [-1, channels]), axis=0)
        return _Normalized(outputs, mean, variance)

    def _normalize_replicas(
        self, mask: tf.Tensor, x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor
    ) -> _Normalized:
        """Normalises x by the statistics of what the masks of all replicas keep."""
        x = tf.cast(x, tf.float32)
        replicas = tf.distribute.get_replica_context()
        axes = list(range(x.shape.rank - 1))
        is_kept = tf.broadcast_to(tf.cast(mask, tf.bool)[..., None], tf.shape(x))

        def sum_kept(values: tf.Tensor | float) -> tf.Tensor:
            return tf.reduce_sum(tf.where(is_kept, values, 0.0), axes)

        own_sums = tf.stack([sum_kept(x), sum_kept(1.0)])
        total, count = tf.unstack(replicas.all_reduce("SUM", own_sums))
        count = tf.maximum(count, 1)
        mean = total / count
        variance = replicas.all_reduce("SUM", sum_kept(tf.square(x - mean))) / count
        outputs = tf.nn.batch_normalization(x, mean, variance, beta, gamma, self.epsilon)
        return _Normalized(outputs, mean, variance)


def _fused_batch_norm(
    x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float
) -> _Normalized:
    """Runs the kernel, with blank channels where they speed it up. The variance is unbiased."""
    channels = x.shape[-1]
    blanks = _blank_channels(x)
    if blanks:
        # These copy whole pixels. `tf.pad` and a slice take four times as long on the last axis.
        x = tf.concat([x, tf.zeros([*dimensions(x)[:-1], blanks], x.dtype)], axis=-1)
        gamma, beta = (tf.pad(each, [[0, blanks]]) for each in (gamma, beta))
    fused = tf.raw_ops.FusedBatchNormV3(
        x=x, scale=gamma, offset=beta, mean=tf.zeros(0), variance=tf.zeros(0), epsilon=epsilon
    )
    results = (fused.y, fused.batch_mean, fused.batch_variance)
    if not blanks:
        return _Normalized(*results)
    return _Normalized(*(tf.split(each, [channels, blanks], axis=-1)[0] for each in results))


def _blank_channels(x: tf.Tensor) -> int:
    """Returns the channels that would fill oneDNN's last register.

    Without them it falls back on plain loops, which take six times as long but for one channel.
    """
    channels = x.shape[-1]
    if not runtime.uses_onednn() or channels in (None, 1):
        return 0
    return -channels % _CHANNELS_PER_REGISTER[x.dtype]


def make_norm(kind: str, channels: int, epsilon: float, name: str) -> keras.Layer:
    """Returns a batch-norm layer if `kind` is "batch", and a group-norm layer if it is "group"."""
    if kind == "batch":
        return BatchNorm(momentum=BATCH_NORM_MOMENTUM, epsilon=epsilon, name=name)
    return keras.layers.GroupNormalization(_group_count(channels), epsilon=epsilon, name=name)


def _group_count(channels: int) -> int:
    """Returns the largest number of equal groups that the two limits allow."""
    limit = min(_MAX_GROUPS, channels // _MIN_CHANNELS_PER_GROUP)
    divisors = [groups for groups in range(1, limit + 1) if channels % groups == 0]
    return max(divisors, default=1)


@keras.saving.register_keras_serializable("tftrain")
class NormalizePixels(keras.Layer):
    """Maps RGB from 0..255 to (x / 255 - mean) / deviation.

    The two are weights, so they come with a warm start and go with every checkpoint.
    """

    holds_constants = True  # The engine does not report them as frozen, or as missing.

    def __init__(self, mean: Sequence[float], deviation: Sequence[float], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._initial_mean = list(mean)
        self._initial_deviation = list(deviation)

    @override
    def build(self, input_shape: Shape) -> None:
        self.mean = self._add_constant("mean", self._initial_mean)
        self.deviation = self._add_constant("deviation", self._initial_deviation)

    @override
    def call(self, pixels: tf.Tensor) -> tf.Tensor:
        x = tf.cast(pixels, tf.float32) / 255
        mean, deviation = self.mean.value, self.deviation.value
        if placement.on_cpu():  # Its kernels are slow to broadcast three numbers, but not a row.
            mean, deviation = (
                tf.tile([each], [dimensions(x)[-2], 1]) for each in (mean, deviation)
            )
        return tf.cast((x - mean) / deviation, self.compute_dtype)

    @override
    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    @override
    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "mean": list(self._initial_mean),
            "deviation": list(self._initial_deviation),
        }

    def _add_constant(self, name: str, values: list[float]) -> keras.Variable:
        return self.add_weight(
            name=name,
            shape=(len(values),),
            initializer=keras.initializers.Constant(values),
            trainable=False,
            autocast=False,
        )
