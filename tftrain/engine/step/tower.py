"""One forward and backward pass, as a pure function."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf
from ml_collections import ConfigDict

from tftrain import internals
from tftrain.config.rules import select
from tftrain.console import log
from tftrain.engine.network import Network
from tftrain.engine.step.packing import Shapes, clip, norm_of, pack, size_of
from tftrain.engine.step.recompute import layers_named, recomputing
from tftrain.errors import InputError, abbreviate
from tftrain.loading.batches import BN_GROUPS, SEEDS
from tftrain.task import Task, Tensors
from tftrain.weights.names import named_layers

BACKWARD = "backward_pass"  # Names the custom gradients' operations, as the tape does its own.
_UNSEEDED_OPS = ("Random", "TruncatedNormal", "Multinomial")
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
    """A tower as a graph, for batches of one shape."""

    function: Any
    layout: TowerLayout

    def __call__(
        self, weights: Tensors, batch: Tensors, loss_scale: tf.Tensor, momentum: tf.Tensor
    ) -> TowerResult:
        """Runs the graph. `momentum` is batch norm's, and counts only if the config sets one."""
        return self.function(weights, batch, loss_scale, momentum)

    @property
    def graph(self) -> tf.Graph:
        """The operations, before TensorFlow optimizes them."""
        return self.function.graph


class Tower:
    """Computes the losses, gradients and batch-norm statistics of one tower's examples.

    It touches no variable, so it is traced once for all replicas and XLA can compile it.
    """

    def __init__(self, task: Task, network: Network, config: ConfigDict) -> None:
        self.synchronized = network.synchronized
        self._task = task
        self._network = network
        self._train = config.train
        self._recomputed = layers_named(network.model, config.train.recompute)
        self._sets_momentum = config.bn.decay or config.bn.momentum is not None
        self._traces: dict[frozenset[tuple[str, tf.TensorSpec]], TracedTower] = {}

    def traced(self, batch: dict[str, tf.TensorSpec]) -> TracedTower:
        """Returns the graph for such batches. Tracing is slow, so each graph is made once."""
        key = frozenset(batch.items())
        if key not in self._traces:
            self._traces[key] = self._trace(batch)
        return self._traces[key]

    def check(self, batch: dict[str, tf.TensorSpec]) -> None:
        """Refuses, or warns of, what would make a run depend on its devices or learn nothing."""
        traced = self.traced(batch)
        if traced.function.variables:
            names = abbreviate(variable.name for variable in traced.function.variables)
            raise InputError(
                f"The task uses variables outside its model ({names}), "
                "which would be neither trained nor saved. Make them weights of the model, and "
                "give keras.random functions a SeedGenerator that a layer holds."
            )
        op_types = {op.type for op in traced.graph.get_operations()}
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

    @contextlib.contextmanager
    def tracing(self, momentum: tf.Tensor) -> Iterator[None]:
        """Surrounds `compute`, for all replicas at once.

        Batch norm uses this momentum, unless the config leaves each layer its own.
        """
        with (
            self._network.batch_norm(momentum=momentum if self._sets_momentum else None),
            internals.losses_kept_apart(named_layers(self._network.model).values()),
        ):
            yield

    def compute(
        self, weights: Tensors, batch: Tensors, loss_scale: tf.Tensor
    ) -> tuple[TowerResult, TowerLayout]:
        """Adds the forward and the backward pass to the graph that is being traced."""
        batch = dict(batch)
        seeds = batch.pop(SEEDS)
        # A shape and not a value, because XLA takes shapes as constants.
        groups = tf.shape(batch.pop(BN_GROUPS))[0] if BN_GROUPS in batch else None
        trained = {name: weights[name] for name in self._network.trained}
        with self._network.batch_norm(groups=groups):  # Recomputed layers need it for the gradient.
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(trained)
                scope = self._network.scope(weights, seeds)
                with scope, recomputing(self._recomputed, scope):
                    losses, metrics = self._losses(batch)
                selected = select(list(losses), self._train.losses, "train.losses")
                loss = tf.add_n([losses[name] for name in selected])
            with tf.name_scope(BACKWARD):
                gradients = tape.gradient(loss, trained, loss_scale)
        packed_gradients = self._pack_gradients(gradients, trained, loss_scale)
        scalars = {"loss": loss}
        scalars |= {f"loss/{name}": value for name, value in losses.items()}
        scalars |= {f"metric/{name}": value for name, value in metrics.items()}
        statistics = _statistics(self._network.assigned(scope, weights), weights)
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
            layouts.append(layout)
            return result

        scalar = tf.TensorSpec((), tf.float32)
        function = tower.get_concrete_function(self._network.weight_specs(), batch, scalar, scalar)
        return TracedTower(function, layouts[-1])

    def _losses(self, batch: Tensors) -> tuple[Tensors, Tensors]:
        """Returns the task's losses, with those that layers add, and its metrics."""
        model = self._network.model
        result = self._task.losses(model, batch)
        if not isinstance(result, tuple) or len(result) != 2 or not result[0]:
            raise InputError('Task.losses must return two dicts, such as {"class": loss}, {}.')
        losses, metrics = map(_as_scalars, result)
        added = [tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in model.losses]
        if added:
            losses["regularization"] = losses.get("regularization", 0.0) + tf.add_n(added)
        return losses, metrics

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
