"""The JSON file beside an export, with all that a program needs to serve it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import tftrain
from tftrain.deploy.serving import ANY_SIZE_SIGNATURE, DEFAULT_SIGNATURE, Serving
from tftrain.task import Arrays

_WITHOUT_SIGNATURE = {
    "keras": "The file holds the Keras model alone. The inputs and outputs are those of the other "
    "formats, which also hold what the task does before and after it.",
    "safetensors": "The file holds the weights alone. The inputs and outputs are those of the "
    "other formats.",
}


def describe(serving: Serving, format_name: str) -> dict[str, Any]:
    """Returns the file's content. In a shape, None is any size."""
    restored = serving.restored
    batch_size = 1 if format_name == "litert" else None
    description: dict[str, Any] = {
        "tftrain": tftrain.__version__,
        "format": format_name,
        "task": restored.task.config.task,
        "step": restored.step,
    }
    if format_name in _WITHOUT_SIGNATURE:
        description["note"] = _WITHOUT_SIGNATURE[format_name]
    if format_name == "savedmodel":
        description["signature"] = DEFAULT_SIGNATURE
    description |= {
        "inputs": _tensors(serving.example, batch_size),
        "outputs": _tensors(serving.expected, batch_size),
        "preprocessing": serving.preprocessing.steps if serving.preprocessing else None,
    }
    if format_name == "savedmodel" and serving.any_size:
        description["any_size"] = {
            "signature": ANY_SIZE_SIGNATURE,
            "inputs": _tensors(serving.any_size.example, batch_size, serving.any_size.shapes),
        }
    return description | {"classes": list(restored.task.classes)}


def _tensors(
    example: Arrays, batch_size: int | None, shapes: Mapping[str, Sequence[Any]] | None = None
) -> dict[str, Any]:
    return {
        name: {
            "dtype": _type_of(array),
            "shape": [batch_size, *(shapes[name] if shapes else array.shape[1:])],
        }
        for name, array in example.items()
    }


def _type_of(array: np.ndarray) -> str:
    return "string" if array.dtype.kind in "OSU" else array.dtype.name
