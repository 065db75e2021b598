"""Trades time for memory: a layer keeps only its input, and runs again for its gradient.

`recomputing` routes each call of the chosen layers through `_call_recomputed`. That restates the
call as a pure function, `_PureCall`, and gives it a custom gradient, `_with_second_pass`, which
runs the function once more in place of keeping its activations.
"""

import collections
import contextlib
import contextvars
import fnmatch
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tftrain import internals
from tftrain.engine.scope import Scope
from tftrain.errors import InputError, abbreviate
from tftrain.weights.names import named_layers, named_metrics

# The scope of the pass that this thread is tracing, if that pass recomputes.
_scope: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("recomputing", default=None)
# For each layer that is routed: how many blocks need that, and what undoes it.
_route_users: collections.Counter[keras.Layer] = collections.Counter()
_routes: dict[keras.Layer, contextlib.ExitStack] = collections.defaultdict(contextlib.ExitStack)


def layers_named(model: keras.Model, patterns: Sequence[str]) -> list[keras.Layer]:
    """Returns the outermost layers whose own name, without its path, matches a pattern."""
    layers = named_layers(model)
    names = {path: path.split("/")[-2] for path in layers if path}  # A path ends in a slash.
    matching = set()
    for pattern in patterns:
        matches = fnmatch.filter(names.values(), pattern)
        if not matches:
            raise InputError(
                f"train.recompute has {pattern!r}, which is no layer's name. "
                f"The names are: {abbreviate(dict.fromkeys(names.values()), 20)}."
            )
        matching.update(matches)
    outermost: list[str] = []
    for path, name in names.items():  # A layer comes before those inside it.
        if name in matching and not path.startswith(tuple(outermost)):
            outermost.append(path)
    return [layers[path] for path in outermost]


@contextlib.contextmanager
def recomputing(layers: Sequence[keras.Layer], scope: Scope) -> Iterator[None]:
    """Traces these layers to be recomputed. The block must lie inside `scope`."""
    with contextlib.ExitStack() as stack:
        for layer in layers:
            stack.enter_context(_routed(layer))
        stack.callback(_scope.reset, _scope.set(scope))
        yield


@contextlib.contextmanager
def _routed(layer: keras.Layer) -> Iterator[None]:
    """Sends the layer's calls to `_call_recomputed`, until the last such block has ended.

    With synchronised batch norm, each replica is traced in a thread of its own, and they take turns
    at every all-reduce. So their blocks overlap, on the same layers.
    """
    if not _route_users[layer]:
        recomputed = functools.partial(_call_recomputed, layer, layer.call)
        _routes[layer].enter_context(internals.replaced_call(layer, recomputed))
    _route_users[layer] += 1
    try:
        yield
    finally:
        _route_users[layer] -= 1
        if not _route_users[layer]:
            del _route_users[layer]
            _routes.pop(layer).close()


class _Results(NamedTuple):
    outputs: Any
    updates: dict[int, tf.Tensor]  # What the layer assigned, by index into the call's `variables`.
    losses: list[tf.Tensor]  # What it passed to `add_loss`.


class _Caller(keras.Layer):
    """Calls a function from within a layer, and gives it the value that Keras has for `training`.

    Keras hands that value down to inner layers, even through one whose `call` does not take it.
    """

    def __init__(self) -> None:
        super().__init__(name="recomputed")

    def call(self, *, function: Callable[[bool | None], Any], training: bool | None = None) -> Any:
        """Returns `function(training)`."""
        return function(training)


class _PureCall:
    """One call of a layer, as a function of its input and of the values of its variables.

    Weights must be arguments, or they would get no gradient from the second pass. Statistics and
    losses must be results, so that the second pass does not apply them again.

    Attributes:
        variables: all that the layer may read or assign.
    """

    def __init__(
        self,
        layer: keras.Layer,
        call: Callable[..., Any],
        scope: Scope,
        args: tuple,
        kwargs: dict[str, Any],
    ) -> None:
        self._layer = layer
        self._call = call
        self._outer_scope = scope
        self._args = args
        self._kwargs = kwargs
        # Batch norm's mask of padded rows is a context variable, and is gone by the second pass.
        self._context = contextvars.copy_context()
        self._context.run(_scope.set, None)  # Within either pass, the layer runs as it is.
        self._training = _Caller()(function=lambda training: training)
        self.variables = [*layer.variables, scope.unnamed_generator.state]
        for metric in named_metrics(layer).values():
            self.variables += metric.variables

    def first_pass(self, inputs: Any, values: list[tf.Tensor]) -> _Results:
        """Runs the layer's `call` method, from within the layer's `__call__`."""
        return self._run(self._call, inputs, values)

    def second_pass(self, inputs: Any, values: list[tf.Tensor]) -> _Results:
        """Runs the layer after the model's call has ended, with a `_Caller` as the model."""
        return _Caller()(
            function=lambda _: self._run(self._layer, inputs, values), training=self._training
        )

    def _run(self, function: Callable[..., Any], inputs: Any, values: list[tf.Tensor]) -> _Results:
        scope = self._outer_scope.nested(zip(self.variables, values, strict=True))
        with scope.opened():
            outputs = self._context.run(function, inputs, *self._args, **self._kwargs)
        scope.check_losses()
        updates = {
            index: tf.stop_gradient(scope.get_current_value(variable))
            for index, variable in enumerate(self.variables)
            if scope.was_assigned(variable)
        }
        return _Results(outputs, updates, list(scope.losses))


def _call_recomputed(
    layer: keras.Layer, call: Callable[..., Any], /, inputs: Any, *args: Any, **kwargs: Any
) -> Any:
    """Stands in for the layer's `call`, and has the same effects on this thread's scope."""
    scope = _scope.get()
    if scope is None:
        return call(inputs, *args, **kwargs)
    pure = _PureCall(layer, call, scope, args, kwargs)
    values = [scope.get_current_value(variable) for variable in pure.variables]
    results = _with_second_pass(pure, (inputs, values))
    for index, value in results.updates.items():
        scope.add_update((pure.variables[index], value))
    for loss in results.losses:
        layer.add_loss(loss)
    return results.outputs


def _with_second_pass(call: _PureCall, arguments: tuple[Any, list[tf.Tensor]]) -> _Results:
    """Returns the results of the first pass, whose gradient comes from the second."""
    output_masks = []  # The custom gradient returns new tensors, to which no mask is attached.

    @tf.custom_gradient
    def first_pass(*tensors: tf.Tensor) -> tuple[_Results, Callable[..., Any]]:
        nested = tf.nest.pack_sequence_as(arguments, tensors)
        masks = internals.masks_of(nested)  # Now, because some layers take their input's away.
        results = call.first_pass(*nested)
        output_masks.extend(internals.masks_of(results.outputs))
        return results, functools.partial(_gradients, call, nested, masks)

    results = first_pass(*tf.nest.flatten(arguments))
    internals.attach_masks(results.outputs, output_masks)
    return results


def _gradients(
    call: _PureCall,
    arguments: tuple[Any, list[tf.Tensor]],
    masks: list[tf.Tensor | None],
    *upstream: tf.Tensor | None,
) -> list[tf.Tensor | None]:
    """Returns the gradient of each of the flattened arguments, from that of each result."""
    arrived = next(gradient for gradient in upstream if gradient is not None)
    sources = _delayed_until(arrived, tf.nest.flatten(arguments))
    internals.attach_masks(sources, masks)
    with tf.GradientTape() as tape:
        tape.watch([source for source in sources if source.dtype.is_floating])
        results = call.second_pass(*tf.nest.pack_sequence_as(arguments, sources))
    targets = []
    target_gradients = []
    # Only the second pass ends with the losses of the layer's own activity regularizer.
    repeated = tf.nest.flatten(results)[: len(upstream)]
    for result, gradient in zip(repeated, upstream, strict=True):
        if gradient is not None and result.dtype.is_floating:
            targets.append(result)
            target_gradients.append(gradient)
    return tape.gradient(targets, sources, target_gradients)


def _delayed_until(signal: tf.Tensor, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    """Returns the same values, which seem to depend on `signal`.

    Given the very same inputs, the graph optimizer would merge the second pass with the first, and
    keep the activations after all. It cannot prove that a number either is NaN or equals itself.
    """
    number = tf.reshape(signal, [-1])[0]
    always_true = tf.math.is_nan(number) | tf.equal(number, number)
    return [tf.where(always_true, tensor, tf.zeros((), tensor.dtype)) for tensor in tensors]
