"""Makes the layers that keep copies of their weights read those of the open scope."""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from tftrain import internals
from tftrain.weights.names import named_layers


class Adapters:
    """The changes that some of a model's layers need for as long as a scope is open.

    `Normalization` reads only copies of its statistics, so they are derived anew. A method under
    `@tf.function` keeps the weights that it was first traced with, so it is traced in line.
    """

    def __init__(self, model: keras.Model) -> None:
        layers = named_layers(model).values()
        self._normalizations = [
            layer
            for layer in layers
            if isinstance(layer, keras.layers.Normalization) and layer.weights
        ]
        self._traced_methods = [
            (layer, name, method)
            for layer in layers
            for name, method in _traced_methods(layer).items()
            if layer.variables
        ]
        self._open_scopes = 0
        self._undo = contextlib.ExitStack()

    def derive_copies(self) -> None:
        """Gives each `Normalization` copies of the statistics that its variables hold now."""
        for layer in self._normalizations:
            layer.finalize_state()

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Makes the changes until the block ends. It must lie inside the scope.

        The scopes of synchronized replicas overlap. They hold equal weights, so the first makes
        the changes for all, and the last undoes them.
        """
        self._open_scopes += 1
        try:
            if self._open_scopes == 1:
                self._apply()
            yield
        finally:
            self._open_scopes -= 1
            if not self._open_scopes:
                self._undo.close()

    def _apply(self) -> None:
        for name in ("mean", "variance"):
            self._undo.enter_context(internals.replaced_attribute(self._normalizations, name, None))
        self.derive_copies()
        if tf.executing_eagerly():  # Nothing is traced, and AutoGraph would hide breakpoints.
            return
        for layer, name, method in self._traced_methods:
            in_line = functools.partial(internals.call_with_autograph, method)
            self._undo.enter_context(internals.replaced_method(layer, name, in_line))


def _traced_methods(layer: keras.Layer) -> dict[str, Callable[..., Any]]:
    """Returns what each `tf.function` of a layer, or of its class, was made from."""
    of_class: dict[str, Any] = {}
    for base in reversed(type(layer).__mro__):
        of_class |= vars(base)
    methods: dict[str, Callable[..., Any]] = {}
    for name, value in (of_class | vars(layer)).items():
        if tf.types.experimental.PolymorphicFunction in type(value).__mro__:
            function = value.python_function
            methods[name] = function if name in vars(layer) else types.MethodType(function, layer)
    return methods
