"""The layers of point networks. Those that see coordinates compute in float32 at any precision."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from typing_extensions import override

from tftrain import internals
from tftrain.layers import placement
from tftrain.layers.point_search import ball_query, farthest_points
from tftrain.layers.shapes import Shape


class _Float32Layer(keras.Layer):
    """A layer that computes in float32, whatever the precision of the model."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})


@keras.saving.register_keras_serializable("tftrain")
class SampleCentres(_Float32Layer):
    """Chooses the centres of groups by farthest-point sampling: 3DSSD's fusion sampling.

    Args:
        by_features: How many centres to choose by the distance in xyz and features together
            (F-FPS). They come first in the output.
        by_distance: How many to choose by the distance in xyz alone (D-FPS).
        halves: Whether the first kind comes from the first half of the points and the second kind
            from the rest. Otherwise both come from all points.
    """

    def __init__(
        self, *, by_features: int, by_distance: int, halves: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.by_features = by_features
        self.by_distance = by_distance
        self.halves = halves

    def call(self, xyz: tf.Tensor, features: tf.Tensor | None = None) -> tf.Tensor:
        """Maps xyz [batch, n, 3] and features [batch, n, channels] to [batch, centres, 3]."""
        xyz = tf.stop_gradient(xyz)
        count = xyz.shape[1]
        distance_start = count // 2 if self.halves else 0
        features_stop = count // 2 if self.halves else count

        indices = farthest_points(xyz[:, distance_start:], self.by_distance) + distance_start
        if self.by_features:
            joined = tf.concat([xyz, tf.stop_gradient(features)], -1)
            feature_indices = farthest_points(joined[:, :features_stop], self.by_features)
            indices = tf.concat([feature_indices, indices], 1)
        return tf.gather(xyz, indices, batch_dims=1)

    @override
    def compute_output_shape(self, xyz_shape: Shape) -> Shape:
        return xyz_shape[0], self.by_features + self.by_distance, 3

    @override
    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "by_features": self.by_features,
            "by_distance": self.by_distance,
            "halves": self.halves,
        }


@keras.saving.register_keras_serializable("tftrain")
class GroupPoints(_Float32Layer):
    """Gathers, for each centre, `samples` of the points between the radii `inner` and `outer`."""

    def __init__(self, inner: float, outer: float, samples: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.inner = inner
        self.outer = outer
        self.samples = samples

    def call(self, inputs: Sequence[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """Groups the points.

        Args:
            inputs: The centres [batch, centres, 3], the points' xyz [batch, n, 3], and their
                features [batch, n, channels] if they have any.

        Returns:
            The groups [batch, centres, samples, channels + 3], with each point's features and then
            its xyz relative to the centre, and a mask [batch, centres, 1] that is 0 for an empty
            group and 1 for the others.
        """
        centres, xyz, *features = inputs
        indices, any_hit = ball_query(
            tf.stop_gradient(xyz), tf.stop_gradient(centres), self.inner, self.outer, self.samples
        )
        grouped_features = [_gather_points(values, indices) for values in features]
        relative_xyz = _gather_points(xyz, indices) - centres[:, :, None]
        groups = tf.concat([*grouped_features, relative_xyz], -1)
        return groups, tf.cast(any_hit[..., None], tf.float32)

    @override
    def compute_output_shape(self, input_shape: Sequence[Shape]) -> tuple[Shape, Shape]:
        centres_shape, *point_shapes = input_shape
        batch, centres, _ = centres_shape
        channels = sum(shape[-1] or 0 for shape in point_shapes)
        return (batch, centres, self.samples, channels), (batch, centres, 1)

    @override
    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "inner": self.inner,
            "outer": self.outer,
            "samples": self.samples,
        }


def _gather_points(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Gathers from [batch, n, channels] at indices [batch, centres, samples].

    The batch is flattened, because the gradient of a flat gather is a single segment sum.
    """
    _, count, channels = values.shape
    starts = tf.range(tf.shape(values)[0]) * count
    return tf.gather(tf.reshape(values, [-1, channels]), indices + starts[:, None, None])


@keras.saving.register_keras_serializable("tftrain")
class PointDense(keras.Layer):
    """A dense layer with no bias, as one matrix product whatever the number of axes."""

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units

    @override
    def build(self, input_shape: Shape) -> None:
        self.kernel = self.add_weight((input_shape[-1], self.units), "he_normal", name="kernel")

    @override
    def call(self, x: tf.Tensor) -> tf.Tensor:
        rows = tf.reshape(x, [-1, x.shape[-1]]) @ keras.ops.convert_to_tensor(self.kernel.value)
        return tf.reshape(rows, [-1, *x.shape[1:-1], self.units])

    @override
    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    @override
    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units}


@keras.saving.register_keras_serializable("tftrain")
class GroupMax(keras.Layer):
    """Takes the maximum over each group: from [..., samples, channels] to [..., channels]."""

    @override
    def call(self, x: tf.Tensor) -> tf.Tensor:
        if not placement.on_cpu() or internals.under_xla():
            return tf.reduce_max(x, -2)
        # The pool's gradient is one pass over memory, and that of reduce_max is five.
        samples, channels = x.shape[-2:]
        groups = tf.reshape(x, [-1, samples, 1, channels])
        pooled = tf.nn.max_pool2d(groups, (samples, 1), (samples, 1), "VALID")
        return tf.reshape(pooled, [-1, *x.shape[1:-2], channels])

    @override
    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-2], input_shape[-1])


@keras.saving.register_keras_serializable("tftrain")
class Align(_Float32Layer):
    """PointNet's learned transform, which multiplies each cloud by a matrix A of its own.

    It adds the loss `penalty` * |A A^T - I|^2, which keeps the matrix near a rotation.
    """

    def __init__(self, penalty: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.penalty = penalty

    def call(self, x: tf.Tensor, change: tf.Tensor) -> tf.Tensor:
        """Multiplies x [batch, n, k] by A = I + `change`, which comes flat as [batch, k * k]."""
        size = x.shape[-1]
        matrix = tf.eye(size) + tf.reshape(change, [-1, size, size])
        if self.penalty:
            squared_error = tf.square(tf.matmul(matrix, matrix, transpose_b=True) - tf.eye(size))
            self.add_loss(self.penalty * tf.reduce_mean(tf.reduce_sum(squared_error, (1, 2))))
        return x @ matrix

    @override
    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return x_shape

    @override
    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"penalty": self.penalty}
