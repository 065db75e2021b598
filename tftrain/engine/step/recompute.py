"""Trades time for memory: a layer keeps only its input, and runs again for its gradient."""

import contextlib
import contextvars
import fnmatch
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tftrain.errors import InputError, abbreviate
from tftrain.weights.names import named_layers


def layers_named(model: keras.Model, patterns: Sequence[str]) -> list[keras.Layer]:
    """The outermost layers whose own name matches a pattern."""
    layers = {path: x for path, x in named_layers(model).items() if path}
    names = {path: path.split("/")[-2] for path in layers}
    for pattern in patterns:
        if not fnmatch.filter(names.values(), pattern):
            raise InputError(
                f"train.recompute has {pattern!r}, which is no layer's name. "
                f"The names are: {abbreviate(dict.fromkeys(names.values()), 20)}."
            )
    paths = [path for path in layers if any(fnmatch.fnmatch(names[path], x) for x in patterns)]
    return [layers[x] for x in paths if not any(x != y and x.startswith(y) for y in paths)]


@contextlib.contextmanager
def recomputing(layers: Sequence[keras.Layer], scope: keras.StatelessScope) -> Iterator[None]:
    """Inside it, and inside `scope`, these layers are traced to be recomputed."""
    for layer in layers:
        layer.call = _recomputed(layer, layer.call, scope)
    try:
        yield
    finally:
        for layer in layers:
            del layer.call


def _recomputed(
    layer: keras.Layer, call: Callable[..., Any], outer: keras.StatelessScope
) -> Callable[..., Any]:
    """Weights must be arguments and statistics results, or the second pass would lose them."""
    variables = layer.variables
    states = [variable for variable in variables if not variable.trainable]

    def wrapped(inputs: Any, *args: Any, **kwargs: Any) -> Any:
        context = contextvars.copy_context()
        assigned: list[keras.Variable] = []

        def pure(inputs: Any, values: list[tf.Tensor]) -> tuple[Any, ...]:
            mapping = list(zip(variables, values, strict=True))
            with keras.StatelessScope(mapping, collect_losses=True) as scope:
                before = [scope.get_current_value(state) for state in states]
                # The second pass comes after the model's call has ended. It goes through the layer
                # itself, which is what hands `training` on to the layers inside.
                function = call if "call" in vars(layer) else layer
                outputs = context.run(function, inputs, *args, **kwargs)
            pairs = zip(states, before, strict=True)
            assigned[:] = [state for state, x in pairs if scope.get_current_value(state) is not x]
            updates = [tf.stop_gradient(scope.get_current_value(state)) for state in assigned]
            return outputs, updates, list(scope.losses)

        values = [outer.get_current_value(variable) for variable in variables]
        outputs, updates, losses = _with_second_pass(pure, inputs, values)
        for update in zip(assigned, updates, strict=True):
            outer.add_update(update)
        for loss in losses:
            layer.add_loss(loss)
        return outputs

    return wrapped


def _with_second_pass(function: Callable[..., Any], *arguments: Any) -> Any:
    @tf.custom_gradient
    def first_pass(*flat: tf.Tensor) -> tuple[Any, Callable[..., Any]]:
        def gradient(*upstream: tf.Tensor | None) -> list[tf.Tensor | None]:
            # The second pass must wait for the gradient, or the graph optimizer would merge it
            # with the first. A value that is always true, but cannot be proved so, sees to that.
            probe = next(x for x in upstream if x is not None)
            corner = tf.reshape(probe, [-1])[0]
            is_due = tf.math.is_nan(corner) | (corner == corner)
            inputs = [tf.where(is_due, x, tf.zeros((), x.dtype)) for x in flat]
            with tf.GradientTape() as tape:
                tape.watch([x for x in inputs if x.dtype.is_floating])
                results = tf.nest.flatten(function(*tf.nest.pack_sequence_as(arguments, inputs)))
            pairs = [(x, g) for x, g in zip(results, upstream, strict=True) if g is not None]
            targets, weights = zip(*((x, g) for x, g in pairs if x.dtype.is_floating), strict=True)
            return tape.gradient(list(targets), inputs, list(weights))

        return function(*tf.nest.pack_sequence_as(arguments, flat)), gradient

    return first_pass(*tf.nest.flatten(arguments))
