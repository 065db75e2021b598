"""The learned parts of the pair and proxy losses."""

from typing import Any

import keras
import tensorflow as tf
from typing_extensions import override

_PROXY_NORM = 4.0


@keras.saving.register_keras_serializable("tftrain")
class PairScores(keras.Layer):
    """Maps embeddings [n, width] to dense(|f - g|) + dense(f * g) for every pair, [n, n]."""

    @override
    def build(self, input_shape: tuple[int, int]) -> None:
        # From the start, near means alike. That is the order by which embeddings are scored.
        width = input_shape[-1]
        constant = keras.initializers.Constant
        self.difference = self.add_weight((width,), constant(-1 / width), name="difference")
        self.product = self.add_weight((width,), constant(1 / width), name="product")
        self.bias = self.add_weight((), "zeros", name="bias")

    @override
    def call(self, x: tf.Tensor) -> tf.Tensor:
        differences = tf.abs(x[:, None] - x[None])  # [n, n, width]
        difference_scores = tf.linalg.matvec(differences, self.difference.value)
        product_scores = tf.matmul(x * self.product.value, x, transpose_b=True)
        return difference_scores + product_scores + self.bias.value

    @override
    def compute_output_shape(self, input_shape: tuple[int, int]) -> tuple[int, int]:
        return input_shape[0], input_shape[0]


@keras.saving.register_keras_serializable("tftrain")
class ProxyDistances(keras.Layer):
    """Maps embeddings [n, width] to their squared distances from each identity's learned proxy.

    The result is [n, identities]. Embeddings and proxies are first scaled to the norm r = 4,
    where |e - p|^2 = 2 r^2 (1 - cos(e, p)).
    """

    def __init__(self, identities: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.identities = identities

    @override
    def build(self, input_shape: tuple[int, int]) -> None:
        self.proxies = self.add_weight(
            name="proxies",
            shape=(self.identities, input_shape[-1]),
            initializer=keras.initializers.RandomUniform(-0.5, 0.5),
        )

    @override
    def call(self, x: tf.Tensor) -> tf.Tensor:
        embeddings = tf.math.l2_normalize(x, axis=-1)
        proxies = tf.math.l2_normalize(self.proxies.value, axis=-1)
        cosines = tf.matmul(embeddings, proxies, transpose_b=True)
        return 2 * _PROXY_NORM**2 * (1 - cosines)

    @override
    def compute_output_shape(self, input_shape: tuple[int, int]) -> tuple[int, int]:
        return input_shape[0], self.identities

    @override
    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"identities": self.identities}
