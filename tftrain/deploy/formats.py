"""The export formats. Each writes the model, reads it back, and returns that copy's outputs."""

import contextlib
import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import safetensors.numpy
import tensorflow as tf

from tftrain import internals, runtime
from tftrain.deploy.serving import (
    ANY_SIZE_SIGNATURE,
    DEFAULT_SIGNATURE,
    Serving,
    as_arrays,
    as_tensors,
)
from tftrain.errors import InputError
from tftrain.rundir.forms import EXPORTED_KEYS
from tftrain.task import Arrays
from tftrain.weights.architectures import keys_of_run
from tftrain.weights.names import named_layers

_ONNX_OPSET = 18
_MAX_ONNX_BYTES = 2 * 10**9  # A protocol buffer holds 2 GiB, with the graph.


def write_saved_model(serving: Serving, path: Path) -> Arrays:
    """Writes a SavedModel for any batch size, which TensorFlow alone can load."""
    module = tf.Module()
    weights = serving.restored.weights
    module.weights = {name: tf.Variable(value, trainable=False) for name, value in weights.items()}
    signature = serving.signature(module.weights, batch_size=None)
    module.tables = _tables_of(serving, signature)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    signatures = {DEFAULT_SIGNATURE: signature}
    if serving.any_size:
        signatures[ANY_SIZE_SIGNATURE] = serving.any_size_signature(signature)
    tf.saved_model.save(module, str(path), signatures, options)
    loaded = tf.saved_model.load(str(path)).signatures
    if serving.any_size:  # It calls the first signature, so it is enough that it runs.
        loaded[ANY_SIZE_SIGNATURE](**as_tensors(serving.any_size.example))
    return as_arrays(loaded[DEFAULT_SIGNATURE](**as_tensors(serving.example)))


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
    from ai_edge_litert.interpreter import Interpreter

    function = serving.signature(serving.restored.weights, batch_size=1)
    with _converting(function, "LiteRT"):
        converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
        path.write_bytes(converter.convert())
        runner = Interpreter(str(path)).get_signature_runner()
        rows = range(len(next(iter(serving.example.values()))))
        outputs = [
            runner(**{name: array[[row]] for name, array in serving.example.items()})
            for row in rows
        ]
    return {name: np.concatenate([output[name] for output in outputs]) for name in outputs[0]}


def write_onnx(serving: Serving, path: Path) -> Arrays:
    """Writes an .onnx file for any batch size, with ONNX's standard operators only."""
    import onnxruntime
    import tf2onnx

    weights = serving.restored.weights
    if sum(np.asarray(value).nbytes for value in weights.values()) > _MAX_ONNX_BYTES:
        raise InputError("An ONNX file holds up to 2 GB of weights. Use --format=savedmodel.")
    signature = serving.signature(weights, batch_size=None)
    specs = serving.specs(batch_size=None)
    # The converter takes positional inputs only, and names them after their specs.
    function = tf.function(
        lambda *inputs: signature(**dict(zip(specs, inputs, strict=True))), autograph=False
    )
    with _converting(signature, "ONNX"):
        model, _ = tf2onnx.convert.from_function(
            function,
            list(specs.values()),
            opset=_ONNX_OPSET,
            custom_op_handlers={"Erfc": (_erfc_for_onnx, [])},
        )
        path.write_bytes(model.SerializeToString())
        session = onnxruntime.InferenceSession(
            path.read_bytes(), providers=["CPUExecutionProvider"]
        )
        names = list(serving.expected)
        return dict(zip(names, session.run(names, serving.example), strict=True))


def _erfc_for_onnx(graph: Any, node: Any, name: str, arguments: list[Any]) -> None:
    """Rewrites erfc(x), which GELU uses and ONNX lacks, as 1 - erf(x)."""
    one = graph.make_const(f"{name}/one", np.array(1, np.float32))
    erf = graph.make_node("Erf", node.input)
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


@contextlib.contextmanager
def _converting(function: Any, target: str) -> Iterator[None]:
    """Keeps a converter quiet, and makes one message of its failure."""

    def refusal(reason: str) -> InputError:
        return InputError(
            f"This model does not convert to {target}: {reason} Use --format=savedmodel."
        )

    if internals.calls_xla(function):
        raise refusal(f"a part of it must be compiled by XLA, which {target} cannot do.")
    try:
        with runtime.held_stderr(replay=False), warnings.catch_warnings(action="ignore"):
            yield
    except OSError:
        raise
    except Exception as error:  # The converters' own error classes are not public.
        raise refusal(_first_line(error)) from None


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300].rstrip(".") + "."


FORMATS = {
    "savedmodel": write_saved_model,
    "keras": write_keras,
    "safetensors": write_safetensors,
    "litert": write_litert,
    "onnx": write_onnx,
}
