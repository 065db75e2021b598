"""Cuts a model in two at its features, if training changes nothing below them."""

import functools
import math
from typing import Any

import keras
import tensorflow as tf

from tftrain.engine import xla
from tftrain.engine.network import Network
from tftrain.models.blocks import FEATURES
from tftrain.task import Task, Tensors


class FrozenBackbone:
    """A model as a frozen part from pixels to one vector of features, and a head from there on.

    Attributes:
        weight_names: those of the frozen part.
        width: the length of the vector.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
        self._features = network.model.get_layer(FEATURES).output
        self._front = keras.Model(network.model.input, self._features)
        below = {id(weight) for weight in self._front.weights}
        self.weight_names = [name for name, each in network.weights.items() if id(each) in below]
        self._sizes = [math.prod(part.shape[1:]) for part in keras.tree.flatten(self._features)]
        self.width = sum(self._sizes)

    @property
    def example_shape(self) -> tuple[int, ...]:
        """That of the model's input, without the batch."""
        return tuple(self._network.model.input.shape[1:])

    def features(self, weights: Tensors, pixels: tf.Tensor, *, training: bool) -> tf.Tensor:
        """Returns float32 [batch, width]."""
        with self._network.scope(weights):
            parts = keras.tree.flatten(self._front(pixels, training=training))
        flat = [tf.reshape(part, (-1, size)) for part, size in zip(parts, self._sizes, strict=True)]
        return tf.concat([tf.cast(part, tf.float32) for part in flat], axis=1)

    def head(self, features: tf.Tensor, *, training: bool) -> Any:
        """Returns what the model does for the pixels that these are the `features` of."""
        specs = keras.tree.flatten(self._features)
        parts = [
            tf.cast(tf.reshape(part, (-1, *spec.shape[1:])), spec.dtype)
            for part, spec in zip(tf.split(features, self._sizes, axis=1), specs, strict=True)
        ]
        return self._head(parts, training=training)

    def varies_in_training(self) -> bool:
        """Whether it draws random numbers, updates statistics or adds losses, though frozen."""
        network = self._network
        has_effects = []

        def run(weights: Tensors, pixels: tf.Tensor) -> Any:
            with network.scope(weights) as scope:
                features = self._front(pixels, training=True)
                has_effects.append(bool(network.assigned(scope) or self._front.losses))
            return features

        pixels = tf.TensorSpec((None, *self.example_shape))
        traced = tf.function(run, autograph=False).get_concrete_function(
            network.weight_specs(), pixels
        )
        return any(has_effects) or any("Random" in kind for kind in xla.op_types(traced.graph))

    @functools.cached_property
    def _head(self) -> keras.Model:
        return keras.Model(keras.tree.flatten(self._features), self._network.model.output)


def find_frozen_backbone(task: Task, network: Network) -> tuple[FrozenBackbone | None, str]:
    """Returns the backbone whose features can be cached, or else why a frozen one's cannot."""
    obstacle = task._feature_obstacle()
    layers = getattr(network.model, "layers", ())
    if obstacle is None or not any(layer.name == FEATURES for layer in layers):
        return None, ""
    backbone = FrozenBackbone(network)
    if not backbone.weight_names or not set(backbone.weight_names).isdisjoint(network.trained):
        return None, ""
    if not obstacle and backbone.varies_in_training():
        obstacle = "the backbone has dropout, stochastic depth or statistics that training updates"
    return (None, obstacle) if obstacle else (backbone, "")
