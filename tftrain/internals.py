"""Every use of an interface that Keras or TensorFlow does not promise to keep.

Each has a test in tests/graph/test_internals.py. Run those before raising a bound in setup.py.
"""

import contextlib
import functools
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.common import global_state, masking
from keras.src.losses import loss as keras_loss
from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR
from tensorflow.python.autograph.core import ag_ctx, converter
from tensorflow.python.autograph.impl import api as autograph
from tensorflow.python.eager import context as eager_context
from tensorflow.python.framework import kernels
from tensorflow.python.ops.control_flow_v2_func_graphs import WhileBodyFuncGraph, WhileCondFuncGraph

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


def own_metrics(layer: keras.Layer) -> list[keras.Metric]:
    """Returns the metrics that a layer holds directly, without those that `compile` made."""
    return list(layer._metrics)


def is_rematerialized(layer: keras.Layer) -> bool:
    """Whether a `keras.RematScope` may recompute the layer's whole call."""
    remat = layer._remat_mode
    if remat is None or remat.mode in (None, "activations"):
        return False
    return remat.mode != "list_of_layers" or layer.name in remat.layer_names


def running_layer() -> keras.Layer | None:
    """Returns the innermost layer that this thread is calling."""
    name_scopes = global_state.get_global_attribute("name_scope_stack") or []
    callers = (name_scope.caller for name_scope in reversed(name_scopes))
    return next((caller for caller in callers if isinstance(caller, keras.Layer)), None)


def masks_of(tensors: Any) -> list[tf.Tensor | None]:
    """Returns the mask that Keras has attached to each of some nested tensors."""
    return [masking.get_keras_mask(tensor) for tensor in tf.nest.flatten(tensors)]


def attach_masks(tensors: Any, masks: list[tf.Tensor | None]) -> None:
    """Gives some nested tensors the masks that `masks_of` found on others."""
    for tensor, mask in zip(tf.nest.flatten(tensors), masks, strict=True):
        if mask is not None:
            masking.set_keras_mask(tensor, mask)


@contextlib.contextmanager
def replaced_global_generator(generator: keras.random.SeedGenerator) -> Iterator[None]:
    """Makes this thread's `keras.random` calls that have no seed draw from `generator`."""
    original = global_state.get_global_attribute(GLOBAL_SEED_GENERATOR)
    global_state.set_global_attribute(GLOBAL_SEED_GENERATOR, generator)
    try:
        yield
    finally:
        global_state.set_global_attribute(GLOBAL_SEED_GENERATOR, original)


@contextlib.contextmanager
def losses_undivided() -> Iterator[None]:
    """Stops Keras's loss classes from dividing by the number of replicas, inside a replica."""
    with (
        replaced_attribute([keras_loss], "scale_loss_for_distribution", lambda loss: loss),
        replaced_attribute([keras_loss], "unscale_loss_for_distribution", lambda loss: loss),
    ):
        yield


def open_graphs() -> list[tf.Graph]:
    """Returns the functions, branches and loop bodies that are being traced, outermost first."""
    graphs: list[tf.Graph] = []
    if tf.executing_eagerly():
        return graphs
    graph = tf.compat.v1.get_default_graph()
    while graph.building_function:
        graphs.insert(0, graph)
        graph = graph.outer_graph
    return graphs


def loop_counters(graphs: Iterable[tf.Graph]) -> list[tf.Tensor]:
    """Returns the number of the turn, for each of these graphs that belongs to a tf.while_loop.

    TensorFlow passes it as a hidden first argument.
    """
    loops = [each for each in graphs if isinstance(each, WhileBodyFuncGraph | WhileCondFuncGraph)]
    return [loop.get_operations()[0].outputs[0] for loop in loops]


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
def replaced_method(owner: object, name: str, function: Callable[..., Any]) -> Iterator[None]:
    """Makes one layer or metric run `function` in place of a method, until the block ends."""
    attributes = vars(owner)
    previous = attributes.get(name)
    attributes[name] = function
    try:
        yield
    finally:
        if previous is None:
            del attributes[name]
        else:
            attributes[name] = previous


def replaced_call(
    layer: keras.Layer, call: Callable[..., Any]
) -> contextlib.AbstractContextManager[None]:
    """Makes one layer run `call` in place of its `call` method, until the block ends."""
    return replaced_method(layer, "call", call)


def call_with_autograph(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function as `tf.function` would trace it, but in the graph that is open."""
    # One of the optional features would end the open graph's automatic control dependencies.
    options = converter.ConversionOptions(
        recursive=True, user_requested=True, optional_features=None
    )
    with ag_ctx.ControlStatusCtx(ag_ctx.Status.ENABLED):
        return autograph.converted_call(function, args, kwargs, options=options)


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


@contextlib.contextmanager
def redirected(
    optimizers: Sequence[keras.Optimizer], pairs: Sequence[tuple[keras.Variable, tf.Variable]]
) -> Iterator[None]:
    """Makes Keras variables read and write others, until the block ends.

    The optimizers, which find a weight's slots by its TensorFlow variable, go on finding them.
    """
    keys = {
        id(each): optimizers[0]._var_key(variable)
        for variable, stand_in in pairs
        for each in (variable, stand_in)
    }
    with contextlib.ExitStack() as stack:
        for optimizer in optimizers:
            stack.enter_context(_replaced(optimizer, "_var_key", lambda each: keys[id(each)]))
        for variable, stand_in in pairs:
            stack.enter_context(_replaced(variable, "_value", stand_in))
        yield


def given_rate(optimizer: keras.Optimizer) -> Any:
    """Returns an optimizer's schedule, or the variable or function that holds its one rate."""
    return optimizer._learning_rate


def replaced_rate(
    optimizer: keras.Optimizer, rate: tf.Tensor
) -> contextlib.AbstractContextManager[None]:
    """Has an optimizer use a tensor as its learning rate, for a block."""
    return _replaced(optimizer, "_learning_rate", rate)


def optimized_weights(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """Returns the weights that an optimizer was built for, in the order of its slots."""
    return list(optimizer._trainable_variables)


def moving_averages(optimizer: keras.Optimizer) -> list[tuple[keras.Variable, keras.Variable]]:
    """Returns each weight of a built optimizer with its average, if it has `use_ema`."""
    averages = optimizer._model_variables_moving_average if optimizer.use_ema else []
    return list(zip(optimized_weights(optimizer), averages, strict=False))


def adam_moments(optimizer: keras.optimizers.Adam, weight: tf.Variable) -> list[tf.Variable]:
    """Returns the first and the second moment that Adam or AdamW keeps for a weight."""
    number = optimizer._get_variable_index(weight)
    return [optimizer._momentums[number].value, optimizer._velocities[number].value]


def replaced_optimizer(
    model: keras.Model, optimizer: keras.Optimizer | None
) -> contextlib.AbstractContextManager[None]:
    """Gives a compiled model another optimizer, or none, for a block."""
    return _replaced(model, "optimizer", optimizer)


def loss_tracker(model: keras.Model) -> keras.Metric:
    """Returns the metric in which `fit` keeps a compiled model's mean loss."""
    return model._loss_tracker


def compiled_metrics(model: keras.Layer) -> list[keras.Metric]:
    """Returns the loss of each output, and one metric for all that `compile` was given.

    They exist only once `compute_loss` and `compute_metrics` have been called.
    """
    loss = getattr(model, "_compile_loss", None)
    metrics = getattr(model, "_compile_metrics", None)
    return (list(loss.metrics) if loss else []) + ([metrics] if metrics and metrics.built else [])


def given_metrics(model: keras.Model) -> list[keras.Metric]:
    """Returns the metrics that `compile` was given as objects, whether or not they are built."""
    compiled = model._compile_metrics
    given = (compiled._user_metrics, compiled._user_weighted_metrics) if compiled else ()
    return [each for each in keras.tree.flatten(given) if isinstance(each, keras.Metric)]


def compiled_losses(model: keras.Model) -> list[tuple[keras.Loss, float | None]]:
    """Returns each output's loss with its weight, once `compute_loss` has been called."""
    terms = model._compile_loss._flat_losses if model._compile_loss else None
    return [(term.loss, term.loss_weights) for term in terms or ()]


def summed_losses_scaled(
    model: keras.Model, factor: int
) -> contextlib.AbstractContextManager[None]:
    """Multiplies the weight of each compiled loss whose reduction is "sum", for a block."""
    if not compiled_losses(model):
        return contextlib.nullcontext()
    terms = []
    for term in model._compile_loss._flat_losses:
        weight = 1 if term.loss_weights is None else term.loss_weights
        is_summed = term.loss.reduction == "sum"
        terms.append(term._replace(loss_weights=factor * weight) if is_summed else term)
    return _replaced(model._compile_loss, "_flat_losses", terms)


def has_started() -> bool:
    """Whether TensorFlow has set up its devices, as it does for its first variable or tensor."""
    return eager_context.context()._context_handle is not None


def split_started_cpu(count: int) -> None:
    """Makes logical CPUs after TensorFlow has started. It works once, and only from one CPU."""
    eager_context.context().set_logical_cpu_devices(count)


@contextlib.contextmanager
def joining_after_start() -> Iterator[None]:
    """Lets the block make a MultiWorkerMirroredStrategy, though TensorFlow has started.

    That gives the devices new names, and so every variable and table from before is lost.
    """
    context = eager_context.context()

    def as_if_not_started(configure: Callable[..., None]) -> Callable[..., None]:
        def call(*args: Any, **kwargs: Any) -> None:
            with _replaced(context, "_context_handle", None):
                configure(*args, **kwargs)

        return call

    with contextlib.ExitStack() as stack:
        for name in ("configure_collective_ops", "configure_coordination_service"):
            stack.enter_context(_replaced(context, name, as_if_not_started(getattr(context, name))))
        # It warns of that loss, which the caller makes good.
        stack.enter_context(_replaced(logging.getLogger("absl"), "disabled", value=True))
        yield


def holds_own_value(variable: tf.Variable) -> bool:
    """Whether it is a plain variable, and no view, stand-in from a trace or failed attempt."""
    handle = vars(variable).get("_handle")
    is_plain = type(variable).__name__ == "ResourceVariable"
    return is_plain and handle is not None and not tf.is_symbolic_tensor(handle)


def renew_variable(variable: tf.Variable, value: np.ndarray) -> None:
    """Gives a variable new memory. It stays the object by which an optimizer knows it."""
    variable._handle = tf.Variable(value, dtype=variable.dtype).handle


def renew_table(table: tf.lookup.StaticHashTable, keys: np.ndarray, values: np.ndarray) -> None:
    """Gives a lookup table new memory, with these entries."""
    entries = tf.lookup.KeyValueTensorInitializer(keys, values, table.key_dtype, table.value_dtype)
    renewed = tf.lookup.StaticHashTable(entries, table.default_value.numpy())
    table._resource_handle = renewed.resource_handle


def ends_in_batching(dataset: tf.data.Dataset) -> bool:
    """Whether `batch` was applied to a dataset, and no later step has taken that apart again."""
    keeping = ("Prefetch", "Map", "Cache", "Shuffle", "Repeat", "Take", "Options")
    kind = type(dataset).__name__
    if kind.endswith("BatchDataset"):
        return True
    keeps_elements = kind.removeprefix("_").removeprefix("Parallel").startswith(keeping)
    return keeps_elements and ends_in_batching(dataset._input_dataset)


def renew_dataset(dataset: tf.data.Dataset) -> None:
    """Builds a dataset again from its graph, which makes anew the state that it has lost."""
    dataset._variant_tensor_attr = tf.raw_ops.OptimizeDatasetV2(
        input_dataset=dataset._variant_tensor,
        optimizations_enabled=["noop_elimination"],  # With none, it would return its input.
        optimizations_disabled=[],
        optimizations_default=[],
        **dataset._flat_structure,
    )


@contextlib.contextmanager
def _replaced(owner: object, name: str, value: Any) -> Iterator[None]:
    """Goes round `setattr`, in which Keras and TensorFlow would track the value."""
    attributes = vars(owner)
    original = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(original)


def under_xla() -> bool:
    """Whether the function that is being traced will be compiled."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def without_xla_kernel(op_types: Iterable[str]) -> set[str]:
    """Returns those of some types of operation for which XLA has no kernel."""
    _register_xla_kernels()
    unknown = set()
    for op_type in op_types:
        registered = kernels.get_registered_kernels_for_op(op_type).kernel
        if not any(kernel.device_type == "XLA_CPU_JIT" for kernel in registered):
            unknown.add(op_type)
    return unknown - {"Placeholder"}  # An argument, which becomes another operation.


@functools.cache
def _register_xla_kernels() -> None:
    """XLA registers its kernels when it is first used."""
    with tf.device("CPU:0"):
        function = tf.function(lambda x: x + 1, jit_compile=True, autograph=False)
        function.experimental_get_compiler_ir(tf.zeros(()))(stage="hlo")


def calls_xla(function: Any) -> bool:
    """Whether a traced function calls another that must be compiled with XLA."""
    attributes = (op.node_def.attr for op in function.graph.get_operations())
    return any("_XlaMustCompile" in each and each["_XlaMustCompile"].b for each in attributes)


def replace_input(op: tf.Operation, number: int, tensor: tf.Tensor) -> None:
    """Makes an operation of a graph that is being traced read another tensor."""
    op._update_input(number, tensor)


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
