"""One replica's step, in two halves: its towers, and then one all-reduce and the update."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.engine.step.optimizer import Variables
from tftrain.engine.step.state import LOSS_SCALE
from tftrain.engine.step.tower import Tower, TowerResult, TracedTower
from tftrain.engine.step.update import Update
from tftrain.rundir.checkpoint import MODEL, section
from tftrain.task import Tensors

# Each turn of a loop, and its end, wait for the GPU. Beside more towers than this, that is little.
_MAX_UNROLLED_TOWERS = 64
# For a model that needs several steps in a call, a turn of the loop can cost as much as a tower.
_MAX_UNROLLED_SMALL_TOWERS = 4

_Sums = tuple[TowerResult, tf.Tensor]  # Over some towers, with each one's failure.


class HalfStep(NamedTuple):
    """What a replica's towers leave for the second half of the step."""

    sums: TowerResult
    failures: tf.Tensor  # float32 [towers], which is 1 where a tower was not finite.
    lr: tf.Tensor
    news: tf.Tensor  # 1 if this worker has something to tell the others, or else 0.


class Replica:
    """The work of one device in a training step, which `strategy.run` traces for each device.

    Attributes:
        report_names: the meaning of a report's first values. Each tower's failure follows them.
    """

    def __init__(
        self,
        tower: Tower,
        traced: TracedTower,
        update: Update,
        config: ConfigDict,
        *,
        compiled_for_gpus: bool,
    ) -> None:
        self._tower = tower
        self._traced = traced
        self._layout = traced.layout
        self._update = update
        self._train = config.train
        self._max_unrolled = 0
        if compiled_for_gpus:
            self._max_unrolled = _MAX_UNROLLED_TOWERS
        elif config.train.steps_per_call > 1 and not config.train.deterministic:
            self._max_unrolled = _MAX_UNROLLED_SMALL_TOWERS
        # Sums of a few float32 values are all but exact in float64, so their order is no matter.
        self._sum_type = tf.float64 if config.train.deterministic else tf.float32
        self.report_names = [*self._layout.scalar_names, *update.status_names, "news"]

    def run_towers(
        self, variables: Variables, towers: Tensors, inputs: tf.Tensor, after: Sequence[tf.Tensor]
    ) -> HalfStep:
        """The first half of a step, which changes no variable.

        Args:
            variables: this replica's copy of the state.
            towers: its examples, as arrays [towers, tower size, ...].
            inputs: the learning rate, batch norm's momentum and this worker's news.
            after: what must have been computed before the first tower starts.
        """
        lr, momentum, news = tf.unstack(inputs)
        weights = {name: each.read_value() for name, each in section(variables, MODEL).items()}
        loss_scale = tf.convert_to_tensor(variables.get(LOSS_SCALE, 1.0))

        def run_tower(number: Any, after: Sequence[tf.Tensor] = ()) -> _Sums:
            batch = {name: tensor[number] for name, tensor in towers.items()}
            if self._tower.synchronized:  # Its all-reduces must be traced in each replica.
                result, _ = self._tower.compute(weights, batch, loss_scale)
            else:
                with tf.control_dependencies(after):  # One argument waits, as the others get ready.
                    late_momentum = tf.identity(momentum)
                result = self._traced(weights, batch, loss_scale, late_momentum)
            widened = TowerResult(*(tf.cast(vector, self._sum_type) for vector in result))
            return widened, tf.cast(~result.is_finite(), tf.float32)[None]

        count = next(iter(towers.values())).shape[0]
        # Graph rewrites differ inside and outside a loop, and with them the rounding. So a
        # deterministic run loops even over a single tower, unless XLA hides that from rewrites.
        is_single = self._tower.synchronized or (count == 1 and not self._train.deterministic)
        if is_single or count <= self._max_unrolled:
            sums, failures = _sum_unrolled(run_tower, count, after)
        else:
            sums, failures = self._sum_in_loop(run_tower, count)
        return HalfStep(sums, failures, lr, news)

    def finish(self, variables: Variables, half: HalfStep) -> tf.Tensor:
        """The second half. Returns the report: one float32 vector, so that it takes one copy."""
        mean, news = self._mean_of_replicas(half.sums, half.news)
        status = self._update(variables, mean, half.lr)
        return tf.concat([mean.scalars, status, news, half.failures], 0)

    def empty_half(self, towers: int) -> HalfStep:
        """Returns zeros in the shapes of a half step with this many towers."""
        return HalfStep(self._zero_sums(), tf.zeros(towers), lr=tf.zeros(()), news=tf.zeros(()))

    def _zero_sums(self) -> TowerResult:
        return TowerResult(*(tf.zeros(size, self._sum_type) for size in self._layout.sizes))

    def _sum_in_loop(self, run_tower: Callable[..., _Sums], count: int) -> _Sums:
        def add_one(number: tf.Tensor, sums: TowerResult, failures: tf.Tensor) -> tuple[Any, ...]:
            result, failure = run_tower(number)
            sums = tf.nest.map_structure(tf.add, sums, result)
            # Shifted in, since `number` is on the host, and a copy of it would wait for the GPU.
            return number + 1, sums, tf.concat([failures[1:], failure], 0)

        _, sums, failures = tf.while_loop(
            lambda number, *_: number < count,
            add_one,
            (0, self._zero_sums(), tf.zeros(count)),
            parallel_iterations=1,  # One tower's activations at a time.
        )
        return sums, failures

    def _mean_of_replicas(
        self, sums: TowerResult, news: tf.Tensor
    ) -> tuple[TowerResult, tf.Tensor]:
        """The step's one all-reduce. Returns the mean over all towers, and anybody's news [1]."""
        vectors = list(sums)
        news = news[None]
        if tf.distribute.get_strategy().num_replicas_in_sync > 1:
            pieces = [*vectors, tf.cast(news, self._sum_type)]
            total = tf.distribute.get_replica_context().all_reduce("SUM", tf.concat(pieces, 0))
            *vectors, news = tf.split(total, [piece.shape[0] for piece in pieces])
        towers = self._train.batch_size // self._train.tower_size
        if towers > 1:
            vectors = [vector / towers for vector in vectors]
        mean = TowerResult(*(tf.cast(vector, tf.float32) for vector in vectors))
        return mean, tf.cast(news, tf.float32)


def _sum_unrolled(run_tower: Callable[..., _Sums], count: int, after: Sequence[tf.Tensor]) -> _Sums:
    sums, failure = run_tower(0, after)
    failures = [failure]
    for number in range(1, count):
        result, failure = run_tower(number, after=[*sums, failure])  # One in memory at a time.
        sums = tf.nest.map_structure(tf.add, sums, result)
        failures.append(failure)
    return sums, tf.concat(failures, 0)
