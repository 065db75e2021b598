"""Evaluates the metrics that layers hold, over a whole split.

A batch is predicted on any device and in any order, so it cannot go on from the state that the one
before has left. Instead it reports each `update_state` call, and the host repeats them in order.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tftrain import internals
from tftrain.console import log
from tftrain.engine.network import scalar_results
from tftrain.engine.scope import Scope


class Call(NamedTuple):
    """One call of a metric's `update_state`."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    masks: list[Any]  # Keras attaches them to the arguments, and they would be lost on the way.


Calls = dict[str, list[Call]]  # By the metric's name.
States = dict[str, list[tf.Tensor]]  # Each metric's variables, by its name.


@contextlib.contextmanager
def recorded(metrics: Mapping[str, keras.Metric], scope: Scope) -> Iterator[Calls]:
    """Yields what is filled with the metrics' updates, which take place as well."""
    calls: Calls = {}
    out_of_reach = set()

    def record(name: str, update: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if scope.is_in_inner_graph():
            out_of_reach.add(name)
        calls.setdefault(name, []).append(Call(args, kwargs, internals.masks_of((args, kwargs))))
        return update(*args, **kwargs)

    with contextlib.ExitStack() as stack:
        for name, metric in metrics.items():
            recording = functools.partial(record, name, metric.update_state)
            stack.enter_context(internals.replaced_method(metric, "update_state", recording))
        yield calls
    for name in sorted(out_of_reach):
        log.warning(f"Evaluations leave out the metric {name!r}, which a branch or loop updates.")
        del calls[name]


class LayerMetrics:
    """Folds the calls of a model's metrics into states. The metrics' own state is left alone.

    Args:
        metrics: by name.
        is_eager: whether to do without a graph. Eager updates take longer than a small model.
    """

    def __init__(self, metrics: Mapping[str, keras.Metric], *, is_eager: bool) -> None:
        self._metrics = metrics
        self._repeat = self._repeated if is_eager else tf.function(self._repeated, autograph=False)

    def updated(self, states: States, calls: Calls) -> States:
        """Returns the states after the calls of one more batch, whose tensors are arrays now."""
        if not calls:
            return states
        fresh = {name: self._initial(name) for name in calls if name not in states}
        return self._repeat(states | fresh, tf.nest.map_structure(_as_tensor, calls))

    def results(self, states: States) -> dict[str, float]:
        """Returns the results of the metrics that have been updated."""
        names = [name for name in self._metrics if name in states]
        values: list[tuple[keras.Variable, tf.Tensor]] = []
        for name in names:
            values += zip(self._metrics[name].variables, states[name], strict=True)
        # Not `stateless_result`, since a result that is a variable must be read inside the scope.
        with keras.StatelessScope(values):
            results = scalar_results({name: self._metrics[name].result() for name in names})
        return {name: float(value) for name, value in results.items()}

    def _initial(self, name: str) -> list[tf.Tensor]:
        return list(map(tf.convert_to_tensor, self._metrics[name].stateless_reset_state()))

    def _repeated(self, states: States, calls: Calls) -> States:
        states = dict(states)
        for name, own_calls in calls.items():
            update = self._metrics[name].stateless_update_state
            for args, kwargs, masks in own_calls:
                internals.attach_masks((args, kwargs), masks)
                states[name] = update(states[name], *args, **kwargs)
        return states


def _as_tensor(array: Any) -> tf.Tensor | None:
    return None if array is None else tf.constant(array)
