"""The learned parts of the pair and proxy losses."""

from typing import Any

import keras
import tensorflow as tf

_PROXY_NORM = 4.0


@keras.saving.register_keras_serializable("tftrain")
class PairScores(keras.Layer):
    """Maps embeddings [n, width] to dense(|f - g|) + dense(f * g) for every pair, [n, n]."""

    def build(self, input_shape: tuple[int, int]) -> None:
        # From the start, near means alike. That is the order by which embeddings are scored.
        width = input_shape[-1]
        first = keras.initializers.Constant
        self.difference = self.add_weight((width,), first(-1 / width), name="difference")
        self.product = self.add_weight((width,), first(1 / width), name="product")
        self.bias = self.add_weight((), "zeros", name="bias")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        apart = tf.linalg.matvec(tf.abs(x[:, None] - x[None]), self.difference.value)
        return apart + tf.matmul(x * self.product.value, x, transpose_b=True) + self.bias.value

    def compute_output_shape(self, input_shape: tuple[int, int]) -> tuple[int, int]:
        return input_shape[0], input_shape[0]


@keras.saving.register_keras_serializable("tftrain")
class ProxyDistances(keras.Layer):
    """Squared distances [n, identities] from embeddings to one proxy each, all scaled to norm 4."""

    def __init__(self, identities: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.identities = identities

    def build(self, input_shape: tuple[int, int]) -> None:
        first = keras.initializers.RandomUniform(-0.5, 0.5)
        self.proxies = self.add_weight((self.identities, input_shape[-1]), first, name="proxies")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        units = (tf.math.l2_normalize(each, -1) for each in (x, self.proxies.value))
        return 2 * _PROXY_NORM**2 * (1 - tf.matmul(*units, transpose_b=True))

    def compute_output_shape(self, input_shape: tuple[int, int]) -> tuple[int, int]:
        return input_shape[0], self.identities

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"identities": self.identities}
