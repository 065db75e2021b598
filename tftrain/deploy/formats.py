"""The export formats. Each writes the model, reads it back, and returns that copy's outputs."""

import json
import warnings
from pathlib import Path
from typing import Any

import keras
import numpy as np
import safetensors.numpy
import tensorflow as tf

from tftrain import internals, runtime
from tftrain.deploy.serving import Serving, as_arrays, as_tensors
from tftrain.errors import InputError
from tftrain.task import Arrays
from tftrain.weights.architectures import EXPORTED_KEYS, keys_of_run
from tftrain.weights.names import named_layers


def write_saved_model(serving: Serving, path: Path) -> Arrays:
    """Writes a SavedModel for any batch size, which TensorFlow alone can load."""
    module = tf.Module()
    weights = serving.restored.weights
    module.weights = {name: tf.Variable(value, trainable=False) for name, value in weights.items()}
    signature = serving.signature(module.weights, batch_size=None)
    module.tables = _tables_of(serving, signature)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(path), signature, options)
    loaded = tf.saved_model.load(str(path))
    return as_arrays(loaded.signatures["serving_default"](**as_tensors(serving.example)))


def _tables_of(serving: Serving, function: Any) -> list[Any]:
    """Returns the lookup tables that a function uses, of those that the layers or the task hold."""
    used_ids = {id(tensor) for tensor in function.captured_inputs}
    holders = [*named_layers(serving.model).values(), serving.restored.task]
    return [
        value
        for holder in holders
        for value in vars(holder).values()
        if isinstance(value, tf.saved_model.experimental.TrackableResource)
        and id(value.resource_handle) in used_ids
    ]


def write_keras(serving: Serving, path: Path) -> Arrays:
    """Writes the Keras model alone, without what the task's `serve` adds to it."""
    try:
        serving.model.save(path)
        loaded = keras.saving.load_model(path, compile=False)
    except (TypeError, ValueError, NotImplementedError, AttributeError) as error:
        raise InputError(
            f"Keras cannot save and reload this model: {_first_line(error)} Give your layers "
            "get_config and keras.saving.register_keras_serializable, or use --format=savedmodel."
        ) from None
    return serving.outputs_of(loaded)


def write_safetensors(serving: Serving, path: Path) -> Arrays:
    """Writes the weights under their names, with the classes and the step as metadata."""
    restored = serving.restored
    metadata = {"classes": json.dumps(list(restored.task.classes)), "step": str(restored.step)}
    if network := keys_of_run(restored.task.config.to_dict()):
        metadata[EXPORTED_KEYS] = json.dumps(network)  # No array shows the number of heads.
    weights = {name: np.array(value, order="C") for name, value in restored.weights.items()}
    safetensors.numpy.save_file(weights, path, metadata)
    function = serving.signature(safetensors.numpy.load_file(path), batch_size=None)
    return as_arrays(function(**as_tensors(serving.example)))


def write_litert(serving: Serving, path: Path) -> Arrays:
    """Writes a .tflite file for one example at a time, with LiteRT's built-in operations only."""
    function = serving.signature(serving.restored.weights, batch_size=1)
    if internals.calls_xla(function):
        raise _not_for_litert("a part of it must be compiled by XLA, which LiteRT cannot do.")
    try:
        with runtime.held_stderr(replay=False), warnings.catch_warnings(action="ignore"):
            converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
            path.write_bytes(converter.convert())
            return _run_litert(path, serving.example)
    except OSError:
        raise
    except Exception as error:  # The converter's own error class is not public.
        raise _not_for_litert(_first_line(error)) from None


def _run_litert(path: Path, batch: Arrays) -> Arrays:
    runner = tf.lite.Interpreter(str(path)).get_signature_runner()
    outputs = []
    for row in range(len(next(iter(batch.values())))):
        outputs.append(runner(**{name: array[row : row + 1] for name, array in batch.items()}))
    return {name: np.concatenate([output[name] for output in outputs]) for name in outputs[0]}


def _not_for_litert(reason: str) -> InputError:
    return InputError(f"This model does not convert to LiteRT: {reason} Use --format=savedmodel.")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300].rstrip(".") + "."


FORMATS = {
    "savedmodel": write_saved_model,
    "keras": write_keras,
    "safetensors": write_safetensors,
    "litert": write_litert,
}
