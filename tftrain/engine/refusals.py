"""The layers and models that cannot be trained right, each with its reason and its fix."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import tensorflow as tf

from tftrain import internals
from tftrain.engine.scope import LayerError, describe
from tftrain.errors import InputError
from tftrain.layers.normalization import BatchNorm
from tftrain.weights.names import named_layers


def check_model(model: keras.Model) -> None:
    """Refuses a model that has such a layer, or whose variables belong to a strategy."""
    for layer in reversed(named_layers(model).values()):  # The innermost layer is the cause.
        objection = _objection_to(layer)
        if objection:
            raise LayerError(f"{describe(layer)} {objection}")
    if any(isinstance(each.value, tf.distribute.DistributedValues) for each in model.weights):
        raise InputError(
            "The model was built under a tf.distribute strategy, but a run makes its own. "
            "Build it outside `strategy.scope()`, and choose the devices with --devices."
        )


def _objection_to(layer: keras.Layer) -> str | None:
    if isinstance(layer, keras.layers.RNN) and layer.stateful:
        return (
            "is stateful, so each batch must continue the one before, which shuffled towers do "
            "not. Set stateful=False, and load longer sequences or pass initial_state."
        )
    if isinstance(layer, keras.layers.TFSMLayer) and layer.weights:
        return (
            "reads its SavedModel's own variables, which a run can neither train nor restore. "
            "Load the model from a .keras file, or apply it to the data beforehand."
        )
    if isinstance(layer, keras.layers.TorchModuleWrapper):
        return (
            "runs in PyTorch, through which TensorFlow has no gradient. "
            "Write the module with Keras layers."
        )
    if isinstance(layer, keras.layers.JaxLayer):
        return (
            "runs JAX code, whose state and random keys a run does not control. "
            "Write the function with keras.ops."
        )
    if layer.quantization_mode == "float8":
        return (
            "trains in float8, whose scales travel as gradients and must not be averaged or "
            "optimized. Leave it unquantized, and set train.precision=bfloat16."
        )
    if layer.trainable_weights and internals.is_rematerialized(layer):
        return (
            "was made in a keras.RematScope, where its weights would get no gradient. "
            "Build it outside that scope, and name it in train.recompute."
        )
    return None


@contextlib.contextmanager
def masks_refused(batch_norms: Iterable[keras.layers.BatchNormalization]) -> Iterator[None]:
    """Refuses a mask at a synchronized stock batch norm, which would then not synchronize."""
    with contextlib.ExitStack() as stack:
        for layer in batch_norms:
            if layer.synchronized and not isinstance(layer, BatchNorm):
                checked = functools.partial(_call_without_mask, layer, layer.call)
                stack.enter_context(internals.replaced_call(layer, checked))
        yield


def _call_without_mask(
    layer: keras.Layer, call: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    if kwargs.get("training") and kwargs.get("mask") is not None:
        raise LayerError(
            f"{describe(layer)} is synchronized and gets a mask, with which Keras does not "
            "synchronize. Turn off bn.sync and synchronized=True, or use LayerNormalization."
        )
    return call(*args, **kwargs)
