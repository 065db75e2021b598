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
from tftrain.engine import eager
from tftrain.engine.adapters import Adapters
from tftrain.engine.scope import LayerError, Scope
from tftrain.errors import InputError
from tftrain.rundir.checkpoint import Checkpoint
from tftrain.task import Arrays, Task, Tensors
from tftrain.weights.names import named_layers, named_metrics, named_weights
from tftrain.weights.warm_start import match_weights

_POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}
_UNNAMED_SEED_OFFSET = (2**30, 0)  # Beyond the seeds that layers get, and still within int32.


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
        metrics: the metrics that its layers hold, by name.
        batch_norms: the batch-norm layers, by path.
        synchronized: whether any of them takes its statistics across replicas.
    """

    def __init__(self, task: Task, config: ConfigDict, device: str = "CPU:0") -> None:
        with tf.device(device):
            self.model = _build(task, config)
            self._unnamed_generator = keras.random.SeedGenerator(0)
        self.weights = named_weights(self.model)
        self.seeds = internals.seed_states(self.model)
        self.metrics = named_metrics(self.model)
        self._adapters = Adapters(self.model)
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

    def drop_initial_weights(self) -> None:
        """Frees the model's own copy of the trained weights. It can then only run in a `scope`."""
        for name in self.trained:
            weight = self.weights[name]
            # A Keras variable refuses a value of another shape.
            tf.raw_ops.AssignVariableOp(
                resource=weight.value.handle, value=tf.zeros(0, weight.dtype)
            )

    def weights_of(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Returns the checkpoint's weights for inference, all of which must fit the model."""
        matched = match_weights(self.weights, checkpoint.inference_weights())
        if matched.missing or matched.other_shape or matched.unused:
            raise InputError(
                f"The checkpoint of step {checkpoint.step} is of another model than the config's. "
                f"Check the model.* keys.\n{matched.summary()}"
            )
        return matched.loaded

    def load(self, weights: Mapping[str, Any]) -> None:
        """Puts these values into the model's own variables, as `load_weights` would."""
        for name, weight in self.weights.items():
            weight.assign(weights[name])
        self._adapters.derive_copies()

    def weight_specs(self) -> dict[str, tf.TensorSpec]:
        """Returns the signature for tracing a function of the weights."""
        return {
            name: tf.TensorSpec(tuple(weight.shape), weight.dtype)
            for name, weight in self.weights.items()
        }

    @contextlib.contextmanager
    def scope(
        self, weights: Mapping[str, tf.Tensor], seeds: tf.Tensor | None = None
    ) -> Iterator[Scope]:
        """Opens a scope in which the model reads these values, and its assignments are recorded.

        The metrics that layers hold start afresh in it.

        Args:
            weights: a value for each of the model's weights.
            seeds: int32 [seed generators, 2], with at least one row. The default is zeros.
        """
        scope = self._new_scope(weights, seeds)
        with _without_call_details(), eager.explained(), scope.opened(), self._adapters.applied():
            scope.reset(self.metrics.values())
            yield scope

    def assigned(self, scope: Scope) -> dict[str, tf.Tensor]:
        """Returns the weights that layers assigned in a scope, such as moving statistics."""
        return {
            name: scope.get_current_value(weight)
            for name, weight in self.weights.items()
            if scope.was_assigned(weight)
        }

    @contextlib.contextmanager
    def batch_norm(self, **settings: Any) -> Iterator[None]:
        """Traces batch norm with these attributes, even tensors. None keeps a layer's own."""
        layers = self.batch_norms.values()
        with contextlib.ExitStack() as stack:
            for name, value in settings.items():
                if value is not None:
                    stack.enter_context(internals.replaced_attribute(layers, name, value))
            yield

    def _new_scope(self, weights: Mapping[str, tf.Tensor], seeds: tf.Tensor | None) -> Scope:
        if seeds is None:
            seeds = tf.zeros((len(self.seeds) + 1, 2), tf.int32)
        unnamed = self._unnamed_generator
        values = [(weight, weights[name]) for name, weight in self.weights.items()]
        values += [(state, seeds[number]) for number, state in enumerate(self.seeds)]
        values.append((unnamed.state, tf.add(seeds[0], _UNNAMED_SEED_OFFSET)))
        for metric in self.metrics.values():
            values += [(each, tf.zeros(each.shape, each.dtype)) for each in metric.variables]
        return Scope(values, [*self.seeds, unnamed.state], unnamed)

    def _freeze(self, config: ConfigDict) -> None:
        selected = set(select(list(self.weights), config.train.trainable, "train.trainable"))
        for name, weight in self.weights.items():
            if name not in selected and weight.trainable:
                weight.trainable = False
        for path, layer in self.batch_norms.items():
            # Keras runs a batch-norm layer in inference mode once the layer itself is frozen.
            if config.bn.frozen or not any(name.startswith(path) for name in selected):
                layer.trainable = False


@contextlib.contextmanager
def _without_call_details() -> Iterator[None]:
    """Raises a refusal as it was written, and not Keras's copy with the layer's arguments."""
    try:
        yield
    except LayerError as error:
        original = error.__context__
        raise (original if isinstance(original, LayerError) else error) from None


def _build(task: Task, config: ConfigDict) -> keras.Model:
    if task._builds_model:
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


def scalar_results(results: Mapping[str, Any]) -> Tensors:
    """Returns metrics' results as scalars. A dict gives its entries, and an array its mean."""
    flat: dict[str, Any] = {}
    for name, result in results.items():
        flat |= result if isinstance(result, dict) else {name: result}
    return {name: tf.reduce_mean(tf.cast(value, tf.float32)) for name, value in flat.items()}


def specs_of(arrays: Arrays) -> dict[str, tf.TensorSpec]:
    """Returns the signature for tracing a function of arrays like these."""
    return {name: tf.TensorSpec(array.shape, array.dtype) for name, array in arrays.items()}


def needed_operations(function: Any) -> set[tf.Operation]:
    """Returns the operations that a traced function's result depends on."""
    reached = set()
    pending = [tensor.op for tensor in function.outputs]
    while pending:
        op = pending.pop()
        if op not in reached:
            reached.add(op)
            pending += [tensor.op for tensor in op.inputs]
    return reached


def needed_inputs(function: Any) -> set[str]:
    """Returns which entries of its first argument, a dict, a traced function's result needs."""
    reached = needed_operations(function)
    placeholders = internals.named_inputs(function)
    return {name for name, placeholder in placeholders.items() if placeholder.op in reached}
