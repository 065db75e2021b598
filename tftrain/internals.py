"""Every use of an interface that Keras or TensorFlow does not promise to keep.

Each has a test in tests/graph/test_internals.py. Run those before raising a bound in setup.py.
"""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

K = TypeVar("K")

GRADIENT_SCOPE = "gradient_tape/"  # A tape's operations have names that start with this.
FIRST_FREE_COLLECTIVE_KEY = 2**30  # Far above the keys that tf.distribute hands out.

_GROUP_KEYS_PER_STRATEGY = 10_000
_group_key_bases = itertools.count(_GROUP_KEYS_PER_STRATEGY, _GROUP_KEYS_PER_STRATEGY)


def child_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Returns the layers that a layer holds directly. Keras lists them only for a model."""
    return layer._flatten_layers(include_self=False, recursive=False)


def default_layer_name(layer: keras.Layer) -> str:
    """Returns the stem of the names that Keras makes up: conv2d for Conv2D, lstm_cell for LSTMCell.

    Checkpoints store these names. If Keras changes its rule, this must still give the same ones.
    """
    class_name = re.sub(r"\W+", "", type(layer).__name__)
    word_boundary = r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])"
    return re.sub(word_boundary, "_", class_name).lower()


def given_layer_name(layer: keras.Layer) -> str | None:
    """Returns the name that a layer was given, or None if Keras made one up, such as dense_3.

    Bidirectional puts a direction before a made-up name. That is kept, without the number.
    """
    default = default_layer_name(layer)
    made_up = re.fullmatch(rf"(?P<direction>forward_|backward_)?{default}(_\d+)?", layer.name)
    if not made_up:
        return layer.name
    if made_up["direction"]:
        return made_up["direction"] + default
    return None


def seed_states(model: keras.Layer) -> list[keras.Variable]:
    """Returns each seed generator's state of two integers: the variables that are no weights."""
    weight_ids = {id(weight) for weight in model.weights}
    distinct = {id(variable): variable for variable in model.variables}
    return [variable for variable in distinct.values() if id(variable) not in weight_ids]


def assigned_values(
    scope: keras.StatelessScope,
    variables: Mapping[K, keras.Variable],
    initial: Mapping[K, tf.Tensor],
) -> dict[K, tf.Tensor]:
    """Returns the new values of those variables that were assigned to inside a scope.

    The scope keeps no list of them, but any other variable still has its very `initial` tensor.
    """
    current = {key: scope.get_current_value(variable) for key, variable in variables.items()}
    return {key: value for key, value in current.items() if value is not initial[key]}


@contextlib.contextmanager
def replaced_attribute(layers: Iterable[keras.Layer], name: str, value: Any) -> Iterator[None]:
    """Gives built layers another value of an attribute, even a tensor, until the block ends.

    This takes effect only because batch norm reads its settings anew in every call.
    """
    originals = [(layer, getattr(layer, name)) for layer in layers]
    for layer, _ in originals:
        setattr(layer, name, value)
    try:
        yield
    finally:
        for layer, original in originals:
            setattr(layer, name, original)


@contextlib.contextmanager
def replaced_call(layer: keras.Layer, call: Callable[..., Any]) -> Iterator[None]:
    """Makes one layer run `call` in place of its `call` method, until the block ends."""
    attributes = vars(layer)
    previous = attributes.get("call")
    attributes["call"] = call
    try:
        yield
    finally:
        if previous is None:
            del attributes["call"]
        else:
            attributes["call"] = previous


class _UnclearedSet(set[int]):
    def clear(self) -> None:
        pass


@contextlib.contextmanager
def losses_kept_apart(layers: Iterable[keras.Layer]) -> Iterator[None]:
    """Lets several stateless scopes take turns in one model, as replicas do at each all-reduce.

    A layer knows its added losses by their ids, and would forget one scope's when another starts.
    """
    originals = [(vars(layer), layer._loss_ids) for layer in layers]
    for attributes, _ in originals:
        attributes["_loss_ids"] = _UnclearedSet()
    try:
        yield
    finally:
        for attributes, original in originals:
            attributes["_loss_ids"] = original


def under_xla() -> bool:
    """Whether the function that is being traced will be compiled."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def calls_xla(function: Any) -> bool:
    """Whether a traced function calls another that must be compiled with XLA."""
    attributes = (op.node_def.attr for op in function.graph.get_operations())
    return any("_XlaMustCompile" in each and each["_XlaMustCompile"].b for each in attributes)


def named_inputs(function: Any) -> dict[str, tf.Tensor]:
    """Returns the placeholders of a traced function's first argument, which is a dict.

    They come first among its inputs, sorted by name.
    """
    positional, _ = function.structured_input_signature
    return dict(zip(sorted(positional[0]), function.inputs, strict=False))


def separate_mirrored_strategy(devices: list[str], reduction: Any) -> tf.distribute.Strategy:
    """Returns a MirroredStrategy whose collectives have keys of their own.

    Every stock one starts from the same keys, so a second in a process aborts all collectives.
    """

    class SeparateStrategy(tf.distribute.MirroredStrategy):
        _collective_key_base = next(_group_key_bases)

    return SeparateStrategy(devices, cross_device_ops=reduction)


def all_gather(
    row: np.ndarray, workers: int, instance_key: int, timeout_seconds: float = 0
) -> np.ndarray:
    """Returns every worker's row, stacked. It works between hosts, outside of any replica.

    Args:
        row: this worker's part. All must have the same shape.
        workers: how many take part.
        instance_key: what pairs this call with the others' calls. Each key serves once.
        timeout_seconds: when to raise DeadlineExceededError. 0 waits for ever.
    """
    with tf.device("CPU:0"):
        return tf.raw_ops.CollectiveGatherV2(
            input=row[None],
            group_size=workers,
            group_key=FIRST_FREE_COLLECTIVE_KEY,
            instance_key=instance_key,
            ordering_token=[],
            timeout_seconds=timeout_seconds,
        ).numpy()


def apply_kernel(kernel: Callable[..., Any], **arguments: Any) -> None:
    """Runs one of the `tf.raw_ops.ResourceApply*` kernels, which update variables in place."""
    for name, value in arguments.items():
        if isinstance(value, tf.Variable):
            arguments[name] = value.handle
    kernel(**arguments)
