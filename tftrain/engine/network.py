"""A task's Keras model, seen as a pure function of named weights."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain import internals
from tftrain.config.rules import select
from tftrain.errors import InputError
from tftrain.rundir.checkpoint import Checkpoint
from tftrain.task import Arrays, Task
from tftrain.weights.names import named_layers, named_weights
from tftrain.weights.warm_start import match_weights

_POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}


class Network:
    """Builds a task's model, freezes what the config says, and runs it on weights from outside.

    The model's own variables only hold the initial weights. Training state lives elsewhere and is
    passed in as tensors. That is why stock layers need no change: their statistics and seeds become
    outputs and inputs that the engine controls.

    Args:
        task: builds the model.
        config: the run's config.
        device: where the model's own variables are made, or "" for TensorFlow's default.

    Attributes:
        model: what the task built.
        weights: the model's weights, under the names that checkpoints use.
        trained: the names of those that get a gradient.
        seeds: the state of each of the model's seed generators.
        batch_norms: the batch-norm layers, by path.
        synchronized: whether any of them takes its statistics across replicas.
    """

    def __init__(self, task: Task, config: ConfigDict, device: str = "CPU:0") -> None:
        with tf.device(device):
            self.model = _build(task, config)
        self.weights = named_weights(self.model)
        self.seeds = internals.seed_states(self.model)
        self.batch_norms = {
            path: layer
            for path, layer in named_layers(self.model).items()
            if isinstance(layer, keras.layers.BatchNormalization) and layer.built
        }
        self._freeze(config)
        self.trained = [name for name, weight in self.weights.items() if weight.trainable]
        if not self.trained:
            raise InputError("No variable is left to train. Check train.trainable and bn.frozen.")
        if config.bn.sync:
            for layer in self.batch_norms.values():
                layer.synchronized = True
        self.synchronized = any(layer.synchronized for layer in self.live_batch_norms.values())

    @property
    def live_batch_norms(self) -> dict[str, keras.layers.BatchNormalization]:
        """The batch-norm layers that are not frozen, by path."""
        return {path: layer for path, layer in self.batch_norms.items() if layer.trainable}

    @property
    def constants(self) -> set[str]:
        """The weights that are settings and not learned, so that a weights file may lack them."""
        paths = tuple(
            path
            for path, layer in named_layers(self.model).items()
            if getattr(layer, "holds_constants", False)
        )
        return {name for name in self.weights if name.startswith(paths)}

    def initial_weights(self) -> dict[str, np.ndarray]:
        """Returns the values that the model's initializers gave."""
        return {name: np.asarray(weight.numpy()) for name, weight in self.weights.items()}

    def weights_of(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Returns the checkpoint's weights for inference, all of which must fit the model."""
        matched = match_weights(self.weights, checkpoint.inference_weights())
        if matched.missing or matched.other_shape or matched.unused:
            raise InputError(
                f"The checkpoint of step {checkpoint.step} is of another model than the config's. "
                f"Check the model.* keys.\n{matched.summary()}"
            )
        return matched.loaded

    def weight_specs(self) -> dict[str, tf.TensorSpec]:
        """Returns the signature for tracing a function of the weights."""
        return {
            name: tf.TensorSpec(tuple(weight.shape), weight.dtype)
            for name, weight in self.weights.items()
        }

    def scope(
        self, weights: Mapping[str, tf.Tensor], seeds: tf.Tensor | None = None
    ) -> keras.StatelessScope:
        """Returns a scope in which the model reads these values, and its assignments are recorded.

        `seeds` is int32 [seed generators, 2]. Inference needs none.
        """
        mapping = [(weight, weights[name]) for name, weight in self.weights.items()]
        for number, state in enumerate(self.seeds):
            seed = tf.zeros(2, tf.int32) if seeds is None else seeds[number]
            mapping.append((state, seed))
        return keras.StatelessScope(mapping, collect_losses=True)

    def assigned(
        self, scope: keras.StatelessScope, weights: Mapping[str, tf.Tensor]
    ) -> dict[str, tf.Tensor]:
        """Returns what layers assigned in a scope of these `weights`, such as moving statistics."""
        return internals.assigned_values(scope, self.weights, weights)

    @contextlib.contextmanager
    def batch_norm(self, **settings: Any) -> Iterator[None]:
        """Traces batch norm with these attributes, even tensors. None keeps a layer's own."""
        layers = self.batch_norms.values()
        with contextlib.ExitStack() as stack:
            for name, value in settings.items():
                if value is not None:
                    stack.enter_context(internals.replaced_attribute(layers, name, value))
            yield

    def _freeze(self, config: ConfigDict) -> None:
        selected = set(select(list(self.weights), config.train.trainable, "train.trainable"))
        for name, weight in self.weights.items():
            if name not in selected and weight.trainable:
                weight.trainable = False
        for path, layer in self.batch_norms.items():
            # Keras runs a batch-norm layer in inference mode once the layer itself is frozen.
            if config.bn.frozen or not any(name.startswith(path) for name in selected):
                layer.trainable = False


def _build(task: Task, config: ConfigDict) -> keras.Model:
    keras.utils.set_random_seed(config.seed)
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(_POLICIES[config.train.precision])
    try:
        model = task.build_model()
    finally:
        keras.config.set_dtype_policy(previous_policy)
    if not isinstance(model, keras.Layer) or not model.built or not model.weights:
        raise InputError(
            f"{type(task).__name__}.build_model must return a Keras model whose weights exist. "
            "Start it with keras.Input, or call it once on an example."
        )
    return model


def specs_of(arrays: Arrays) -> dict[str, tf.TensorSpec]:
    """Returns the signature for tracing a function of arrays like these."""
    return {name: tf.TensorSpec(array.shape, array.dtype) for name, array in arrays.items()}


def needed_inputs(function: Any) -> set[str]:
    """Returns which entries of its first argument, a dict, a traced function's result needs."""
    reached = set()
    pending = [tensor.op for tensor in function.outputs]
    while pending:
        op = pending.pop()
        if op not in reached:
            reached.add(op)
            pending += [tensor.op for tensor in op.inputs]
    placeholders = internals.named_inputs(function)
    return {name for name, placeholder in placeholders.items() if placeholder.op in reached}
