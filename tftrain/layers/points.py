"""The layers of point networks. Those that see coordinates compute in float32 at any precision."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tftrain import internals
from tftrain.layers import placement
from tftrain.layers.point_search import ball_query, farthest_points

Shape = tuple[int | None, ...]


class _Float32Layer(keras.Layer):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})


@keras.saving.register_keras_serializable("tftrain")
class SampleCentres(_Float32Layer):
    """From xyz [batch, n, 3] and features to centres: some by features, then some by distance.

    With `halves`, the first kind comes from the first half of the points, and the second from the
    rest.
    """

    def __init__(self, by_features: int, by_distance: int, halves: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.settings = {"by_features": by_features, "by_distance": by_distance, "halves": halves}

    def call(self, xyz: tf.Tensor, features: tf.Tensor | None = None) -> tf.Tensor:
        by_features, by_distance, halves = self.settings.values()
        xyz, half = tf.stop_gradient(xyz), xyz.shape[1] // 2 if halves else None
        chosen = [farthest_points(xyz[:, half:], by_distance) + (half or 0)]
        if by_features:
            joined = tf.concat([xyz, tf.stop_gradient(features)], -1)
            chosen.insert(0, farthest_points(joined[:, :half], by_features))
        return tf.gather(xyz, tf.concat(chosen, 1), batch_dims=1)

    def compute_output_shape(self, xyz_shape: Shape) -> Shape:
        return xyz_shape[0], self.settings["by_features"] + self.settings["by_distance"], 3

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | dict(self.settings)


@keras.saving.register_keras_serializable("tftrain")
class GroupPoints(_Float32Layer):
    """Gathers each centre's neighbours as [batch, centres, samples, features and relative xyz].

    The second output, [batch, centres, 1], is 0 for an empty group and 1 for the others.
    """

    def __init__(self, inner: float, outer: float, samples: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.settings: dict[str, Any] = {"inner": inner, "outer": outer, "samples": samples}

    def call(self, inputs: Sequence[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes the centres, the points' xyz, and their features if they have any."""
        centres, xyz, *features = inputs
        indices, any_hit = ball_query(
            tf.stop_gradient(xyz), tf.stop_gradient(centres), *self.settings.values()
        )
        parts = [_rows(x, indices) for x in features] + [_rows(xyz, indices) - centres[:, :, None]]
        return tf.concat(parts, -1), tf.cast(any_hit[..., None], tf.float32)

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> tuple[Shape, Shape]:
        groups, channels = input_shape[0][:2], sum(x[-1] or 0 for x in input_shape[1:])
        return (*groups, self.settings["samples"], channels), (*groups, 1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | dict(self.settings)


def _rows(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """A batched gather as a flat one, whose gradient is a single segment sum."""
    starts = tf.range(tf.shape(values)[0]) * values.shape[1]
    return tf.gather(tf.reshape(values, [-1, values.shape[2]]), indices + starts[:, None, None])


@keras.saving.register_keras_serializable("tftrain")
class PointDense(keras.Layer):
    """A dense layer with no bias, as one matrix product whatever the number of axes."""

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units

    def build(self, input_shape: Shape) -> None:
        self.kernel = self.add_weight((input_shape[-1], self.units), "he_normal", name="kernel")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        rows = tf.reshape(x, [-1, x.shape[-1]]) @ keras.ops.convert_to_tensor(self.kernel.value)
        return tf.reshape(rows, [-1, *x.shape[1:-1], self.units])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units}


@keras.saving.register_keras_serializable("tftrain")
class GroupMax(keras.Layer):
    """The maximum over the last axis but one."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        if not placement.on_cpu() or internals.under_xla():
            return tf.reduce_max(x, -2)
        # The pool's gradient is one pass over memory, and that of reduce_max is five.
        samples, channels = x.shape[-2:]
        groups = tf.reshape(x, [-1, samples, 1, channels])
        pooled = tf.nn.max_pool2d(groups, (samples, 1), (samples, 1), "VALID")
        return tf.reshape(pooled, [-1, *x.shape[1:-2], channels])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-2], input_shape[-1])


@keras.saving.register_keras_serializable("tftrain")
class Align(_Float32Layer):
    """PointNet's transform: multiplies [batch, n, k] by the identity plus [batch, k * k].

    `penalty` weighs a loss that keeps the matrix near a rotation.
    """

    def __init__(self, penalty: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.penalty = penalty

    def call(self, x: tf.Tensor, change: tf.Tensor) -> tf.Tensor:
        size = x.shape[-1]
        matrix = tf.eye(size) + tf.reshape(change, [-1, size, size])
        if self.penalty:
            gap = tf.square(tf.matmul(matrix, matrix, transpose_b=True) - tf.eye(size))
            self.add_loss(self.penalty * tf.reduce_mean(tf.reduce_sum(gap, (1, 2))))
        return x @ matrix

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return x_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"penalty": self.penalty}
