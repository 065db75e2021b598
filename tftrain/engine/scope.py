"""Keras's stateless scope, made to behave as real variables do."""

import collections
import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

import keras
import tensorflow as tf

from tftrain import internals
from tftrain.errors import InputError

Values = Iterable[tuple[keras.Variable, tf.Tensor]]


class LayerError(InputError):
    """A layer cannot be run as a part of a pure function."""


def describe(layer: keras.Layer) -> str:
    """Names a layer at the start of a message, as `model.summary()` shows it."""
    return f"The layer {layer.name!r} ({type(layer).__name__})"


class Scope(keras.StatelessScope):
    """While it is open, layers read these values, and what they assign or add is recorded.

    Keras's own scope only swaps tensors. That gives other gradients than variables do after an
    assignment, and the same random numbers in every turn of a loop.

    Args:
        values: a value for each variable that may be read.
        seeds: which of those variables are the states of seed generators.
        unnamed_generator: what `keras.random` draws from when it is given no seed.

    Attributes:
        unnamed_generator: as given.
    """

    def __init__(
        self,
        values: Values,
        seeds: Sequence[keras.Variable],
        unnamed_generator: keras.random.SeedGenerator,
    ) -> None:
        super().__init__(list(values), collect_losses=True)
        self.unnamed_generator = unnamed_generator
        self._seeds = seeds
        self._seed_ids = {id(seed) for seed in seeds}
        self._depth = len(internals.open_graphs())
        # For each seed, the draws in branches and loops since it was last assigned outside them.
        self._inner_draws: collections.Counter[int] = collections.Counter()
        self._updated_ids: set[int] = set()
        # Who made each tensor that was assigned or added in a branch or loop, by the tensor's id.
        self._authors: dict[int, str] = {}

    def nested(self, values: Values) -> "Scope":
        """Returns a scope for a part of the same model, with these values."""
        return Scope(values, self._seeds, self.unnamed_generator)

    @contextlib.contextmanager
    def opened(self) -> Iterator["Scope"]:
        """Enters the scope, together with its generator for unseeded draws."""
        with self, internals.replaced_global_generator(self.unnamed_generator):
            yield self

    def get_current_value(self, variable: keras.Variable) -> tf.Tensor | None:
        """Returns what a layer reads, or None for a variable that the scope does not know."""
        value = super().get_current_value(variable)
        if value is None:
            return None
        if id(variable) in self._seed_ids:
            return self._next_seed(value, self._inner_draws[id(variable)])
        self._refuse_if_trapped(value, f"assigns to {variable.name!r}")
        return value

    def add_update(self, update: tuple[keras.Variable, tf.Tensor]) -> None:
        """Records an assignment."""
        variable, value = update
        if id(variable) not in self._seed_ids:
            value = self._as_read_back(variable, value)
            self._note_author(value)
        elif self._inner_graphs():
            self._inner_draws[id(variable)] += 1  # The new state cannot leave its graph.
            return
        else:
            del self._inner_draws[id(variable)]
        self._updated_ids.add(id(variable))
        super().add_update((variable, value))

    def add_loss(self, loss: tf.Tensor) -> None:
        """Records a loss that a layer adds."""
        self._note_author(loss)
        super().add_loss(loss)

    def check_losses(self) -> None:
        """Refuses a loss that was added where the tower cannot get at it."""
        for loss in self.losses:
            self._refuse_if_trapped(loss, "adds a loss")

    def is_in_inner_graph(self) -> bool:
        """Whether a branch, loop or function is being traced, whose tensors cannot leave it."""
        return bool(self._inner_graphs())

    def was_assigned(self, variable: keras.Variable) -> bool:
        """Whether the variable has been given a new value in this scope."""
        return id(variable) in self._updated_ids or id(variable) in self._inner_draws

    def reset(self, metrics: Iterable[keras.Metric]) -> None:
        """Resets these metrics in their own way, which does not count as an assignment."""
        for metric in metrics:
            metric.reset_state()
            self._updated_ids -= {id(variable) for variable in metric.variables}

    def updated(self, metrics: Mapping[str, keras.Metric]) -> dict[str, keras.Metric]:
        """Returns those of the metrics that have been updated since their reset."""
        return {
            name: metric
            for name, metric in metrics.items()
            if any(map(self.was_assigned, metric.variables))
        }

    def _as_read_back(self, variable: keras.Variable, value: tf.Tensor) -> tf.Tensor:
        """No gradient flows through an assignment, and a trained weight gets that of its reads."""
        value = tf.stop_gradient(value)
        before = self.get_current_value(variable)
        if before is None or not variable.trainable or not value.dtype.is_floating:
            return value
        return value + (before - tf.stop_gradient(before))

    def _next_seed(self, state: tf.Tensor, inner_draws: int) -> tf.Tensor:
        if inner_draws:
            state += [0, inner_draws]
        for turn in internals.loop_counters(self._inner_graphs()):
            # XLA draws only from 32-bit seeds.
            folded = tf.random.experimental.stateless_fold_in(tf.cast(state, tf.int32), turn)
            state = tf.cast(folded, state.dtype)
        return state

    def _inner_graphs(self) -> list[tf.Graph]:
        """Returns the branches, loops and functions that are being traced inside the scope."""
        return internals.open_graphs()[self._depth :]

    def _note_author(self, tensor: tf.Tensor) -> None:
        if self._inner_graphs():
            layer = internals.running_layer()
            self._authors[id(tensor)] = "The task" if layer is None else describe(layer)

    def _refuse_if_trapped(self, tensor: tf.Tensor, deed: str) -> None:
        """A tensor of an inner graph is an error only once something outside that needs it."""
        if id(tensor) not in self._authors or not tf.is_symbolic_tensor(tensor):
            return
        if tensor.graph not in internals.open_graphs():
            raise LayerError(
                f"{self._authors[id(tensor)]} {deed} inside a tf.cond, a tf.while_loop or a "
                "tf.function, from where the value cannot reach the step. Move it outside: choose "
                "its input or its result with tf.where, write the loop in Python, or give a "
                "recurrent layer unroll=True."
            )
