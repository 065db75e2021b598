"""A task's Keras model, seen as a pure function of named weights."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.config.rules import select
from tftrain.errors import InputError
from tftrain.rundir.checkpoint import Checkpoint
from tftrain.task import Arrays, Task
from tftrain.weights.names import named_layers, named_weights
from tftrain.weights.warm_start import match

_POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}


class Network:
    """The model's own variables only hold the first weights.

    Training state lives elsewhere and is passed in as tensors. That is why stock layers need no
    change: their statistics and seeds become outputs and inputs that the engine controls.
    """

    def __init__(self, task: Task, config: ConfigDict) -> None:
        self.model = _build(task, config)
        self.weights = named_weights(self.model)
        weight_ids = {id(weight) for weight in self.weights.values()}
        variables = {id(variable): variable for variable in self.model.variables}
        self.seeds = [variable for key, variable in variables.items() if key not in weight_ids]
        layers = named_layers(self.model).items()
        self.batch_norms = {
            path: layer
            for path, layer in layers
            if isinstance(layer, keras.layers.BatchNormalization) and layer.built
        }
        self._freeze(config)
        self.trained = [name for name, weight in self.weights.items() if weight.trainable]
        if not self.trained:
            raise InputError("No variable is left to train. Check train.trainable and bn.frozen.")
        for layer in self.batch_norms.values():
            layer.synchronized = layer.synchronized or config.bn.sync
        self.synchronized = any(layer.synchronized for layer in self.live_batch_norms.values())

    @property
    def live_batch_norms(self) -> dict[str, keras.layers.BatchNormalization]:
        return {path: layer for path, layer in self.batch_norms.items() if layer.trainable}

    @property
    def constants(self) -> set[str]:
        """The weights that are settings and not learned, so that a weights file may lack them."""
        layers = named_layers(self.model).items()
        paths = tuple(path for path, layer in layers if getattr(layer, "holds_constants", False))
        return {name for name in self.weights if name.startswith(paths)}

    def initial_weights(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(weight.numpy()) for name, weight in self.weights.items()}

    def weights_of(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """The checkpoint's weights for inference, all of which must fit."""
        found = match(self.weights, checkpoint.inference_weights())
        if found.missing or found.other_shape or found.unused:
            raise InputError(
                f"The checkpoint of step {checkpoint.step} is of another model than the config's. "
                f"Check the model.* keys.\n{found.report()}"
            )
        return found.loaded

    def weight_specs(self) -> dict[str, tf.TensorSpec]:
        return {name: tf.TensorSpec(tuple(w.shape), w.dtype) for name, w in self.weights.items()}

    def scope(
        self, weights: Mapping[str, tf.Tensor], seeds: tf.Tensor | None = None
    ) -> keras.StatelessScope:
        """Inside it the model reads these weights and seeds, and its assignments are recorded."""
        mapping = [(weight, weights[name]) for name, weight in self.weights.items()]
        for number, state in enumerate(self.seeds):
            mapping.append((state, tf.zeros(2, tf.int32) if seeds is None else seeds[number]))
        return keras.StatelessScope(mapping, collect_losses=True)

    def assigned(
        self, scope: keras.StatelessScope, weights: Mapping[str, tf.Tensor]
    ) -> dict[str, tf.Tensor]:
        """The new values of the weights that layers assigned to, such as moving statistics."""
        current = {name: scope.get_current_value(weight) for name, weight in self.weights.items()}
        return {name: value for name, value in current.items() if value is not weights[name]}

    @contextlib.contextmanager
    def batch_norm(self, **settings: Any) -> Iterator[None]:
        """Traces batch norm with these attributes, even tensors. None keeps a layer's own."""
        own = [
            (layer, name, getattr(layer, name))
            for layer in self.batch_norms.values()
            for name, value in settings.items()
            if value is not None
        ]
        for layer, name, _ in own:
            setattr(layer, name, settings[name])
        try:
            yield
        finally:
            for layer, name, value in own:
                setattr(layer, name, value)

    def _freeze(self, config: ConfigDict) -> None:
        chosen = set(select(list(self.weights), config.train.trainable, "train.trainable"))
        for name, weight in self.weights.items():
            if name not in chosen and weight.trainable:
                weight.trainable = False
        for path, layer in self.batch_norms.items():
            # Keras runs a batch-norm layer in inference mode once the layer itself is frozen.
            if config.bn.frozen or not any(name.startswith(path) for name in chosen):
                layer.trainable = False


def _build(task: Task, config: ConfigDict) -> keras.Model:
    keras.utils.set_random_seed(config.seed)
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(_POLICIES[config.train.precision])
    try:
        with tf.device("CPU:0"):
            model = task.build_model()
    finally:
        keras.config.set_dtype_policy(before)
    if not isinstance(model, keras.Layer) or not model.built or not model.weights:
        raise InputError(
            f"{type(task).__name__}.build_model must return a Keras model whose weights exist. "
            "Start it with keras.Input, or call it once on an example."
        )
    return model


def specs_of(arrays: Arrays) -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec(x.shape, x.dtype) for name, x in arrays.items()}


def needed_inputs(function: Any) -> set[str]:
    """Which entries of its first argument, a dict, a traced function's result depends on."""
    waiting, reached = [tensor.op for tensor in function.outputs], set()
    while waiting:
        if (op := waiting.pop()) not in reached:
            reached.add(op)
            waiting += [tensor.op for tensor in op.inputs]
    names = sorted(function.structured_input_signature[0][0])  # The order of its inputs.
    return {name for name, x in zip(names, function.inputs, strict=False) if x.op in reached}
