"""Every use of an interface that Keras or TensorFlow does not promise to keep.

Each has a test in tests/graph/test_internals.py. Run those before raising a bound in setup.py.
"""

from typing import Any

import keras
import tensorflow as tf


def child_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Returns the layers that a layer holds directly. Keras lists them only for a model."""
    return layer._flatten_layers(include_self=False, recursive=False)


def under_xla() -> bool:
    """Whether the function that is being traced will be compiled."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def calls_xla(function: Any) -> bool:
    """Whether a traced function calls another that must be compiled with XLA."""
    return any("_XlaMustCompile" in op.node_def.attr for op in function.graph.get_operations())
