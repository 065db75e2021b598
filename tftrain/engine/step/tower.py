"""One forward and backward pass, as a pure function."""

from typing import Any, NamedTuple

import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.config.rules import select
from tftrain.console import log
from tftrain.engine.network import Network
from tftrain.engine.step.packing import Shapes, pack, size_of
from tftrain.engine.step.recompute import layers_named, recomputing
from tftrain.errors import InputError, abbreviate
from tftrain.loading.batches import BN_GROUPS, SEEDS
from tftrain.task import Task, Tensors

BACKWARD = "backward_pass"  # Names the custom gradients' operations, as the tape does its own.
_UNSEEDED_OPS = ("Random", "TruncatedNormal", "Multinomial")
_UNSTEADY_IN_XLA = ("MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad")


class TowerResult(NamedTuple):
    """Three packed float32 vectors. The tower's attributes of the same names say what is where."""

    scalars: tf.Tensor  # First the sum of the selected losses, then each loss and metric.
    gradients: tf.Tensor
    statistics: tf.Tensor  # New values of the weights that layers assign to; of counters, the rise.

    def is_finite(self) -> tf.Tensor:
        """Losses that are only logged, and metrics, do not count."""
        vectors = (self.scalars[:1], self.gradients, self.statistics)
        return tf.reduce_all([tf.reduce_all(tf.math.is_finite(x)) for x in vectors])


class Tower:
    """Touches no variable, so it is traced once for all replicas and XLA can compile it."""

    def __init__(self, task: Task, network: Network, config: ConfigDict) -> None:
        self._task = task
        self._network = network
        self._train = config.train
        self.synchronized = network.synchronized
        self._recomputed = layers_named(network.model, config.train.recompute)
        self._sets_momentum = config.bn.decay or config.bn.momentum is not None
        self.gradients = {name: tuple(network.weights[name].shape) for name in network.trained}
        # Tracing fills in these three.
        self.scalars: list[str] = []
        self.statistics: Shapes = {}
        self._unreached: list[str] = []
        xla = bool(config.train.xla)
        self._function = tf.function(self._with_momentum, jit_compile=xla, autograph=False)

    def traced(self, batch: dict[str, tf.TensorSpec]) -> Any:
        """Returns the graph function of (weights, batch, loss scale, batch-norm momentum)."""
        scalar = tf.TensorSpec((), tf.float32)
        weights = self._network.weight_specs()
        return self._function.get_concrete_function(weights, batch, scalar, scalar)

    def check(self, batch: dict[str, tf.TensorSpec]) -> None:
        """Finds, before training, what would break the promise or waste the run."""
        traced = self.traced(batch)
        if traced.variables:
            names = abbreviate(variable.name for variable in traced.variables)
            raise InputError(
                f"The task uses variables outside its model ({names}), "
                "which would be neither trained nor saved. Make them weights of the model, and "
                "give keras.random functions a SeedGenerator that a layer holds."
            )
        kinds = {op.type for op in traced.graph.get_operations()}
        if self._train.xla and self._train.deterministic and kinds & set(_UNSTEADY_IN_XLA):
            raise InputError(
                "XLA has no deterministic gradient for the model's max pooling. "
                "Set train.xla=false or train.deterministic=false."
            )
        if unseeded := sorted(kind for kind in kinds if kind.startswith(_UNSEEDED_OPS)):
            log.warning(
                f"The task draws from tf.random ({abbreviate(unseeded)}), so its results depend "
                "on the "
                "devices and on restarts. Use keras.random with a layer's SeedGenerator."
            )
        if len(self._unreached) == len(self._network.trained):
            raise InputError(
                "No selected loss depends on a trained variable. "
                "Check train.losses and train.trainable."
            )
        if self._unreached:
            log.warning(f"No selected loss depends on {abbreviate(self._unreached)}.")

    def momentum(self, value: tf.Tensor) -> Any:
        return self._network.batch_norm(momentum=value if self._sets_momentum else None)

    def compute(self, weights: Tensors, batch: Tensors, loss_scale: tf.Tensor) -> TowerResult:
        batch = dict(batch)
        # A shape and not a value, because XLA takes shapes as constants.
        groups = tf.shape(batch.pop(BN_GROUPS))[0] if BN_GROUPS in batch else None
        trained = {name: weights[name] for name in self._network.trained}
        with self._network.batch_norm(groups=groups):  # Recomputed layers need it for the gradient.
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(trained)
                scope = self._network.scope(weights, batch.pop(SEEDS))
                with scope, recomputing(self._recomputed, scope):
                    losses, metrics = self._losses(batch)
                chosen = select(list(losses), self._train.losses, "train.losses")
                loss = tf.add_n([losses[name] for name in chosen])
            with tf.name_scope(BACKWARD):
                raw = tape.gradient(loss, trained, loss_scale)
        gradients = self._finish(raw, trained, loss_scale)
        scalars = {"loss": loss}
        scalars |= {f"loss/{name}": value for name, value in losses.items()}
        scalars |= {f"metric/{name}": value for name, value in metrics.items()}
        statistics = {
            name: x
            if x.dtype.is_floating
            else tf.cast(x, tf.int64) - tf.cast(weights[name], tf.int64)
            for name, x in self._network.assigned(scope, weights).items()
        }
        self.scalars = list(scalars)
        self.statistics = {name: tuple(weights[name].shape) for name in statistics}
        return TowerResult(pack(scalars), gradients, pack(statistics))

    def _with_momentum(
        self, weights: Tensors, batch: Tensors, loss_scale: tf.Tensor, momentum: tf.Tensor
    ) -> TowerResult:
        with self.momentum(momentum):
            return self.compute(weights, batch, loss_scale)

    def _losses(self, batch: Tensors) -> tuple[Tensors, Tensors]:
        model = self._network.model
        result = self._task.losses(model, batch)
        if not isinstance(result, tuple) or len(result) != 2 or not result[0]:
            raise InputError('Task.losses must return two dicts, such as {"class": loss}, {}.')
        losses, metrics = (_scalars(part) for part in result)
        if added := [tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in model.losses]:
            losses["regularization"] = losses.get("regularization", 0.0) + tf.add_n(added)
        return losses, metrics

    def _finish(self, raw: dict[str, Any], trained: Tensors, loss_scale: tf.Tensor) -> tf.Tensor:
        """Packs the gradients, unscales them, and clips them if each tower is to."""
        self._unreached = [name for name, gradient in raw.items() if gradient is None]
        dense = {
            name: tf.zeros_like(x) if raw[name] is None else tf.convert_to_tensor(raw[name])
            for name, x in trained.items()
        }
        gradients = tf.ensure_shape(pack(dense), [size_of(self.gradients)])
        if self._train.precision == "float16":
            gradients /= loss_scale
        if self._train.clip_per_tower:
            gradients = clip(gradients, norm_of(gradients), self._train.clip_norm)
        return gradients


def norm_of(vector: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(2 * tf.nn.l2_loss(vector))


def clip(vector: tf.Tensor, norm: tf.Tensor, limit: float) -> tf.Tensor:
    return vector * (limit / tf.maximum(norm, limit))


def _scalars(named: Tensors) -> Tensors:
    scalars = {name: tf.cast(value, tf.float32) for name, value in named.items()}
    for name, value in scalars.items():
        if value.shape.rank:
            raise InputError(
                f"Task.losses gave {name!r} the shape {value.shape}. Reduce it to a scalar mean."
            )
    return {name: tf.ensure_shape(value, ()) for name, value in scalars.items()}
