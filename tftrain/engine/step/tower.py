"""One forward and backward pass, as a pure function."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf
from ml_collections import ConfigDict

from tftrain import internals
from tftrain.config.rules import select
from tftrain.console import log
from tftrain.engine import eager, refusals, xla
from tftrain.engine.network import Network, scalar_results, specs_of
from tftrain.engine.scope import Scope
from tftrain.engine.step.packing import Shapes, clip, norm_of, pack, size_of
from tftrain.engine.step.recompute import layers_named, recomputing
from tftrain.engine.step.rectified import recompute_rectified_norms
from tftrain.errors import InputError, abbreviate
from tftrain.layers.shapes import dimensions
from tftrain.loading.batches import BN_GROUPS, SEEDS
from tftrain.task import Arrays, Task, Tensors
from tftrain.weights.names import named_layers

BACKWARD = "backward_pass"  # Names the custom gradients' operations, as the tape does its own.
BACKWARD_SCOPES = (BACKWARD, internals.GRADIENT_SCOPE)
_UNSEEDED_OPS = ("Random", "TruncatedNormal", "ParameterizedTruncatedNormal", "Multinomial")
_NONDETERMINISTIC_IN_XLA = {"MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad"}


class TowerResult(NamedTuple):
    """What a tower computes, as three packed float32 vectors. A `TowerLayout` names their parts."""

    scalars: tf.Tensor  # First the sum of the selected losses, then each loss and metric.
    gradients: tf.Tensor
    statistics: tf.Tensor  # New values of the weights that layers assign to; of counters, the rise.

    def is_finite(self) -> tf.Tensor:
        """Whether an update may use it. Losses that are only logged, and metrics, do not count."""
        vectors = (self.scalars[:1], self.gradients, self.statistics)
        return tf.reduce_all([tf.reduce_all(tf.math.is_finite(vector)) for vector in vectors])


@dataclasses.dataclass(frozen=True)
class TowerLayout:
    """What is where in a `TowerResult`. Only running the task's code reveals it."""

    scalar_names: list[str]
    gradient_shapes: Shapes
    statistic_shapes: Shapes
    unreached: list[str]  # The trained weights that no selected loss depends on.

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The length of each of a result's vectors."""
        return len(self.scalar_names), size_of(self.gradient_shapes), size_of(self.statistic_shapes)


@dataclasses.dataclass(frozen=True)
class TracedTower:
    """A tower for batches of one shape: a graph, or in an eager step a Python function."""

    function: Any
    layout: TowerLayout
    graph: tf.Graph  # The operations, before TensorFlow optimizes them. An eager tower has none.
    variables: list[tf.Variable]  # Those that it uses. A pure function has none.

    def __call__(
        self, weights: Tensors, batch: Tensors, loss_scale: tf.Tensor, momentum: tf.Tensor
    ) -> TowerResult:
        """Runs the tower. `momentum` is batch norm's, and counts only if the config sets one."""
        return self.function(weights, batch, loss_scale, momentum)


class Tower:
    """Computes the losses, gradients and batch-norm statistics of one tower's examples.

    It touches no variable, so it is traced once for all replicas and XLA can compile it.

    Args:
        task: gives the losses.
        network: the task's model.
        config: the run's config.
        example: one tower's arrays, on which an eager tower is tried. The default is zeros.
        head: takes the place of the model, if the batches hold features and not pixels.

    Attributes:
        synchronized: whether batch norm takes its statistics across replicas.
        is_eager: whether it runs line by line, and is never traced.
    """

    def __init__(
        self,
        task: Task,
        network: Network,
        config: ConfigDict,
        example: Arrays | None = None,
        head: Callable[..., Any] | None = None,
    ) -> None:
        refusals.check_model(network.model)
        self.synchronized = network.synchronized
        self.is_eager = eager.is_wanted(config)
        self._example = example
        self._task = task
        self._head = head
        self._network = network
        self._train = config.train
        self._recomputed = layers_named(network.model, config.train.recompute)
        if self.is_eager:
            self._recomputed = []  # A breakpoint would be met a second time.
        self._sets_momentum = config.bn.decay or config.bn.momentum is not None
        self._traces: dict[frozenset[tuple[str, tf.TensorSpec]], TracedTower] = {}

    def traced(self, batch: dict[str, tf.TensorSpec]) -> TracedTower:
        """Returns the graph for such batches. Tracing is slow, so each graph is made once."""
        key = frozenset(batch.items())
        if key not in self._traces:
            with self._masks_checked():
                self._traces[key] = self._try(batch) if self.is_eager else self._trace(batch)
        return self._traces[key]

    def check(self, batch: dict[str, tf.TensorSpec]) -> None:
        """Refuses, or warns of, what would make a run depend on its devices or learn nothing."""
        traced = self.traced(batch)
        self._refuse_variables(traced.variables)
        op_types = xla.op_types(traced.graph)
        if self._train.xla and self._train.deterministic and op_types & _NONDETERMINISTIC_IN_XLA:
            raise InputError(
                "XLA has no deterministic gradient for the model's max pooling. "
                "Set train.xla=false or train.deterministic=false."
            )
        unseeded = sorted(op_type for op_type in op_types if op_type.startswith(_UNSEEDED_OPS))
        if unseeded:
            log.warning(
                f"The task draws from tf.random ({abbreviate(unseeded)}), so its results depend "
                "on the devices and on restarts. Use keras.random with a layer's SeedGenerator."
            )
        unreached = traced.layout.unreached
        if len(unreached) == len(self._network.trained):
            raise InputError(
                "No selected loss depends on a trained variable. "
                "Check train.losses and train.trainable."
            )
        if unreached:
            log.warning(f"No selected loss depends on {abbreviate(unreached)}.")

    def xla_obstacle(self, example: Arrays) -> str | None:
        """Returns why XLA cannot compile the tower for such arrays, if it is to and cannot."""
        if not self._train.xla or self.is_eager:
            return None
        return xla.obstacle(self.traced(specs_of(example)).function, example, self._network.model)

    @contextlib.contextmanager
    def tracing(self, momentum: tf.Tensor) -> Iterator[None]:
        """Surrounds `compute`, for all replicas at once.

        Batch norm uses this momentum, unless the config leaves each layer its own.
        """
        network = self._network
        with contextlib.ExitStack() as stack:
            if self._sets_momentum:
                stack.enter_context(network.batch_norm(momentum=momentum))
            if self.synchronized:  # Only these towers are computed inside the replicas.
                layers = named_layers(network.model).values()
                stack.enter_context(internals.losses_kept_apart(layers))
                stack.enter_context(internals.losses_undivided())
            if self.is_eager:
                stack.enter_context(eager.line_by_line())
            yield

    def compute(
        self, weights: Tensors, batch: Tensors, loss_scale: tf.Tensor
    ) -> tuple[TowerResult, TowerLayout]:
        """Adds the forward and the backward pass to the graph that is being traced."""
        batch = dict(batch)
        seeds = batch.pop(SEEDS)
        # A shape and not a value, because XLA takes shapes as constants.
        groups = dimensions(batch.pop(BN_GROUPS))[0] if BN_GROUPS in batch else None
        trained = {name: weights[name] for name in self._network.trained}
        # Both last until the gradient is done, for the second pass of recomputed layers.
        with self._network.batch_norm(groups=groups), self._network.scope(weights, seeds) as scope:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(trained)
                with recomputing(self._recomputed, scope):
                    losses, metrics = self._losses(batch, scope)
                selected = select(list(losses), self._train.losses, "train.losses")
                loss = tf.add_n([losses[name] for name in selected])
            with tf.name_scope(BACKWARD):
                gradients = tape.gradient(loss, trained, loss_scale)
        packed_gradients = self._pack_gradients(gradients, trained, loss_scale)
        scalars = {"loss": loss}
        scalars |= {f"loss/{name}": value for name, value in losses.items()}
        scalars |= {f"metric/{name}": value for name, value in metrics.items()}
        statistics = _statistics(self._network.assigned(scope), weights)
        layout = TowerLayout(
            scalar_names=list(scalars),
            gradient_shapes=_shapes_of(trained),
            statistic_shapes={name: tuple(weights[name].shape) for name in statistics},
            unreached=[name for name, gradient in gradients.items() if gradient is None],
        )
        return TowerResult(pack(scalars), packed_gradients, pack(statistics)), layout

    def _trace(self, batch: dict[str, tf.TensorSpec]) -> TracedTower:
        layouts = []  # A graph can return only tensors.

        @tf.function(jit_compile=bool(self._train.xla), autograph=False)
        def tower(
            weights: Tensors, batch: Tensors, loss_scale: tf.Tensor, momentum: tf.Tensor
        ) -> TowerResult:
            with self.tracing(momentum):
                result, layout = self.compute(weights, batch, loss_scale)
            recompute_rectified_norms(result.gradients.graph, BACKWARD_SCOPES)
            layouts.append(layout)
            return result

        scalar = tf.TensorSpec((), tf.float32)
        function = tower.get_concrete_function(self._network.weight_specs(), batch, scalar, scalar)
        return TracedTower(function, layouts[-1], function.graph, list(function.variables))

    def _try(self, batch: dict[str, tf.TensorSpec]) -> TracedTower:
        """Runs an eager tower once, on the initial weights, to learn its layout."""
        if self._traces:  # It takes batches of any shape.
            return next(iter(self._traces.values()))
        if self._example is None:
            example = {name: tf.zeros(spec.shape, spec.dtype) for name, spec in batch.items()}
        else:
            example = tf.nest.map_structure(tf.constant, self._example)
        weights = tf.nest.map_structure(tf.constant, self._network.initial_weights())
        one = tf.ones(())
        with self.tracing(momentum=one), tf.GradientTape() as onlooker:
            _, layout = self.compute(weights, example, loss_scale=one)
        variables = list(onlooker.watched_variables())
        return TracedTower(self._eager_function(layout), layout, tf.Graph(), variables)

    def _eager_function(self, layout: TowerLayout) -> Callable[..., TowerResult]:
        def tower(
            weights: Tensors, batch: Tensors, loss_scale: tf.Tensor, momentum: tf.Tensor
        ) -> TowerResult:
            del momentum  # The step has set it, around all of its towers.
            result, found = self.compute(weights, batch, loss_scale)
            _refuse_change(layout, found)
            return result

        return tower

    def _masks_checked(self) -> contextlib.AbstractContextManager[None]:
        is_alone = self._train.tower_size == self._train.batch_size  # With nothing to synchronize.
        return refusals.masks_refused([] if is_alone else self._network.live_batch_norms.values())

    def _refuse_variables(self, variables: list[tf.Variable]) -> None:
        """Refuses variables that the tower reads by itself, in place of the run's state."""
        names_by_id = {id(weight.value): name for name, weight in self._network.weights.items()}
        bypassed = [names_by_id[id(each)] for each in variables if id(each) in names_by_id]
        if bypassed:
            raise InputError(
                f"The model reads {abbreviate(bypassed)} behind Keras's back, and so would never "
                "see their trained values. Take @tf.function off the code that uses them, and "
                "keep no reference to a weight's `value`."
            )
        if variables:
            names = abbreviate(variable.name for variable in variables)
            raise InputError(
                f"The task uses variables outside its model ({names}), "
                "which would be neither trained nor saved. Make each weight with a layer's "
                "add_weight, and let a layer of the model hold each metric and SeedGenerator."
            )

    def _losses(self, batch: Tensors, scope: Scope) -> tuple[Tensors, Tensors]:
        """Returns the task's losses and metrics, with those of the model's layers."""
        model = self._network.model
        result = self._task.losses(self._head or model, batch)
        if not isinstance(result, tuple) or len(result) != 2 or not result[0]:
            raise InputError('Task.losses must return two dicts, such as {"class": loss}, {}.')
        losses, metrics = map(_as_scalars, result)
        scope.check_losses()
        added = [tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in model.losses]
        if added and not self._task._sums_layer_losses:
            losses["regularization"] = losses.get("regularization", 0.0) + tf.add_n(added)
        held = {name: each.result() for name, each in scope.updated(self._network.metrics).items()}
        return losses, scalar_results(held) | metrics

    def _pack_gradients(
        self, gradients: dict[str, Any], trained: Tensors, loss_scale: tf.Tensor
    ) -> tf.Tensor:
        """Packs the gradients, unscales them, and clips them if each tower is to."""
        dense = {}
        for name, weight in trained.items():
            if gradients[name] is None:
                dense[name] = tf.zeros_like(weight)
            else:
                dense[name] = tf.convert_to_tensor(gradients[name])  # An embedding's is sparse.
        packed = tf.ensure_shape(pack(dense), [size_of(_shapes_of(trained))])
        if self._train.precision == "float16":
            packed /= loss_scale
        if self._train.clip_per_tower:
            packed = clip(packed, norm_of(packed), self._train.clip_norm)
        return packed


def _shapes_of(tensors: Tensors) -> Shapes:
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}


def _refuse_change(first: TowerLayout, later: TowerLayout) -> None:
    """Refuses an eager tower whose Python branches give other results than they first did."""
    before = [*first.scalar_names, *first.statistic_shapes]
    now = [*later.scalar_names, *later.statistic_shapes]
    if before != now:
        changed = sorted(set(before) ^ set(now)) or ["their order"]
        raise InputError(
            "Every tower must give the same losses and metrics and assign to the same weights, "
            f"but two differ in {abbreviate(changed)}. Compute them on every branch."
        )


def _statistics(assigned: Tensors, weights: Tensors) -> Tensors:
    """Replaces each counter by its rise, since float32 cannot hold a large count exactly."""
    statistics = {}
    for name, value in assigned.items():
        if value.dtype.is_floating:
            statistics[name] = value
        else:
            statistics[name] = tf.cast(value, tf.int64) - tf.cast(weights[name], tf.int64)
    return statistics


def _as_scalars(named: Tensors) -> Tensors:
    scalars = {name: tf.cast(value, tf.float32) for name, value in named.items()}
    for name, value in scalars.items():
        if value.shape.rank:
            raise InputError(
                f"Task.losses gave {name!r} the shape {value.shape}. Reduce it to a scalar mean."
            )
    return {name: tf.ensure_shape(value, ()) for name, value in scalars.items()}
