"""Each format writes a file, reads it back, and returns the outputs of what it read."""

import json
import warnings
from pathlib import Path

import keras
import numpy as np
import safetensors.numpy
import tensorflow as tf

from tftrain import internals, runtime
from tftrain.deploy.serving import Serving
from tftrain.errors import InputError
from tftrain.task import Arrays


def saved_model(serving: Serving, path: Path) -> Arrays:
    module = tf.Module()
    module.weights = {
        k: tf.Variable(x, trainable=False) for k, x in serving.trained.weights.items()
    }
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(path), serving.signature(module.weights, None), options)
    loaded = tf.saved_model.load(str(path))
    inputs = {name: tf.constant(x) for name, x in serving.example.items()}
    return {name: x.numpy() for name, x in loaded.signatures["serving_default"](**inputs).items()}


def keras_archive(serving: Serving, path: Path) -> Arrays:
    try:
        serving.model.save(path)
        loaded = keras.saving.load_model(path, compile=False)
    except (TypeError, ValueError, NotImplementedError, AttributeError) as error:
        raise InputError(
            f"Keras cannot save and reload this model: {_first_line(error)} Give your layers "
            "get_config and keras.saving.register_keras_serializable, or use --format=savedmodel."
        ) from None
    return serving.run(serving.traced_with(loaded))


def safe_tensors(serving: Serving, path: Path) -> Arrays:
    task = serving.trained.task
    about = {"classes": json.dumps(list(task.classes)), "step": str(serving.trained.step)}
    weights = {name: np.array(x, order="C") for name, x in serving.trained.weights.items()}
    safetensors.numpy.save_file(weights, path, about)
    function = serving.signature(safetensors.numpy.load_file(path), None)
    outputs = function(**{name: tf.constant(x) for name, x in serving.example.items()})
    return {name: x.numpy() for name, x in outputs.items()}


def lite(serving: Serving, path: Path) -> Arrays:
    """For one example at a time, with LiteRT's built-in operations only."""
    function = serving.signature(serving.trained.weights, 1)
    if internals.calls_xla(function):
        raise _not_for_lite("it samples and groups points, for which LiteRT has no operations.")
    try:
        with runtime.held_stderr(replay=False), warnings.catch_warnings(action="ignore"):
            converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
            path.write_bytes(converter.convert())
            runner = tf.lite.Interpreter(str(path)).get_signature_runner()
            count = len(next(iter(serving.example.values())))
            rows = [
                runner(**{name: x[row : row + 1] for name, x in serving.example.items()})
                for row in range(count)
            ]
    except OSError:
        raise
    except Exception as error:  # The converter's own error class is not public.
        raise _not_for_lite(_first_line(error)) from None
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def _not_for_lite(reason: str) -> InputError:
    return InputError(f"This model does not convert to LiteRT: {reason} Use --format=savedmodel.")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300].rstrip(".") + "."


FORMATS = {
    "savedmodel": saved_model,
    "keras": keras_archive,
    "safetensors": safe_tensors,
    "litert": lite,
}
