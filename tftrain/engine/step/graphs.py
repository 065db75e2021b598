"""The training step of all of a process's replicas, as TensorFlow graphs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tftrain.engine.step.replica import HalfStep, Replica
from tftrain.engine.step.state import State
from tftrain.engine.step.tower import Tower
from tftrain.task import Tensors

HOST = "CPU:0"

_INPUTS_SPEC = tf.TensorSpec([3], tf.float32)  # One vector, so that it takes one copy.
_MOMENTUM = 1  # Its place in that vector.

Reports = list[tf.Tensor]  # Each local replica's, in host memory.


class StepGraphs:
    """The ways to call a step. Each is traced when it is first called.

    Lists have an item for each local replica, and so has `towers_spec`, which describes arrays
    [its towers, tower size, ...]. Sizes that it leaves open may vary, with no new trace.

    A function's results pass through the caller's device, so call these on the CPU. They also wait
    for all of the function's work on the GPUs. So the three that stagger steps return nothing, and
    leave what they have computed in variables.

    With an eager tower they are Python functions, and only the all-reduce and the update are a
    graph. So the task's errors and breakpoints are met in the caller's own thread.

    Attributes:
        whole: takes one step.
        several: takes a step for each row of its inputs. The steps' towers come joined along
            their first axis, and each report gains a first axis for the step.
        start: runs a step's towers.
        finish: runs the rest of the step that has been started, for `finished_reports`.
        finish_and_start: does so, and goes on to the towers of the next step.
    """

    def __init__(
        self,
        replica: Replica,
        tower: Tower,
        state: State,
        towers_spec: list[dict[str, tf.TensorSpec]],
    ) -> None:
        self._replica = replica
        self._tower = tower
        self._strategy = state.strategy
        self._copies = state.copies
        self._towers_spec = towers_spec
        self._towers_per_replica = next(iter(towers_spec[0].values())).shape[0]
        signature = [towers_spec, _INPUTS_SPEC]
        several_signature = [
            tf.nest.map_structure(_with_open_first_axis, towers_spec),
            tf.TensorSpec([None, *_INPUTS_SPEC.shape], _INPUTS_SPEC.dtype),
        ]
        self.whole = self._callable(self._whole, signature)
        self.several = self._callable(self._several, several_signature)
        self.start = self._callable(self._start, signature)
        self.finish = self._callable(self._finish, [])
        self.finish_and_start = self._callable(self._finish_and_start, signature)

    def _callable(self, method: Callable[..., Any], signature: list[Any]) -> Any:
        return method if self._tower.is_eager else tf.function(method, signature, autograph=False)

    @functools.cached_property
    def _finish_as_graph(self) -> Any:
        """The second half of an eager step. Being concrete, it stays a graph in any mode."""
        half = self._replica.empty_half(self._towers_per_replica)
        halves = [tf.nest.map_structure(tf.TensorSpec.from_tensor, half)] * len(self._copies)
        return tf.function(self._finish_halves, autograph=False).get_concrete_function(halves)

    @functools.cached_property
    def _started(self) -> list[HalfStep]:
        """Each replica's variables for the step that has been started."""
        towers = self._towers_per_replica
        halves = []
        for device in self._strategy.extended.worker_devices:
            with tf.init_scope(), tf.device(device):
                halves.append(tf.nest.map_structure(tf.Variable, self._replica.empty_half(towers)))
        return halves

    @functools.cached_property
    def _finished(self) -> list[tf.Variable]:
        """Each replica's variable for the report of the step that has been finished."""
        with tf.init_scope(), tf.device(HOST):
            return [tf.Variable([], shape=[None], dtype=tf.float32) for _ in self._copies]

    def finished_reports(self) -> Reports:
        """Returns the reports of the step that was finished last."""
        return [variable.read_value() for variable in self._finished]

    def _whole(self, towers: list[Tensors], inputs: tf.Tensor) -> Reports:
        return _to_host(self._finish_halves(self._run_towers(towers, inputs)))

    def _start(self, towers: list[Tensors], inputs: tf.Tensor) -> None:
        _assign(self._started, self._run_towers(towers, inputs))

    def _finish(self) -> None:
        self._finish_started()

    def _finish_and_start(self, towers: list[Tensors], inputs: tf.Tensor) -> None:
        reports = self._finish_started()
        # A copy to the host that came after the towers would wait for them, and the call with it.
        _assign(self._started, self._run_towers(towers, inputs, after=reports))

    def _finish_started(self) -> Reports:
        started = self._started
        halves = self._on_each_replica(
            lambda number: tf.nest.map_structure(tf.convert_to_tensor, started[number])
        )
        reports = _to_host(self._finish_halves(halves))
        _assign(self._finished, reports)
        return reports

    def _several(self, towers: list[Tensors], inputs: tf.Tensor) -> Reports:
        count = tf.shape(inputs)[0]

        def take_step(number: tf.Tensor, histories: list[tf.TensorArray]) -> tuple[Any, ...]:
            step_towers = self._on_each_replica(
                lambda replica: _part(towers[replica], self._towers_spec[replica], number)
            )
            reports = self._finish_halves(self._run_towers(step_towers, inputs[number]))
            pairs = zip(histories, reports, strict=True)
            return number + 1, [history.write(number, report) for history, report in pairs]

        with tf.device(self._strategy.extended.worker_devices[0]):
            empty = [tf.TensorArray(tf.float32, count) for _ in towers]
            _, histories = tf.while_loop(
                lambda number, _: number < count, take_step, (0, empty), parallel_iterations=1
            )
            reports = [history.stack() for history in histories]
        return _to_host(reports)

    def _run_towers(
        self, towers: list[Tensors], inputs: tf.Tensor, after: Sequence[tf.Tensor] = ()
    ) -> list[HalfStep]:
        def run_towers(number: int) -> HalfStep:
            own = after[number : number + 1]
            return self._replica.run_towers(self._copies[number], towers[number], inputs, own)

        with self._tower.tracing(inputs[_MOMENTUM]):  # Synchronized towers are traced here.
            return self._on_each_replica(run_towers)

    def _finish_halves(self, halves: list[HalfStep]) -> list[tf.Tensor]:
        if tf.executing_eagerly():
            return self._finish_as_graph(halves)
        return self._on_each_replica(
            lambda number: self._replica.finish(self._copies[number], halves[number])
        )

    def _on_each_replica(self, work: Callable[[int], Any]) -> list[Any]:
        """Traces `work` for each local replica, with its number, on its device."""
        strategy = self._strategy
        if tf.executing_eagerly() and not self._tower.synchronized:
            return _in_turn(work, strategy.extended.worker_devices)
        # Replicas are numbered across all workers.
        numbers = strategy.experimental_distribute_values_from_function(
            lambda context: context.replica_id_in_sync_group % len(self._copies)
        )
        results = strategy.run(tf.autograph.experimental.do_not_convert(work), args=(numbers,))
        return list(strategy.experimental_local_results(results))


def _in_turn(work: Callable[[int], Any], devices: Sequence[str]) -> list[Any]:
    """Runs `work` on each device in this thread. `strategy.run` would start one for each."""
    results = []
    for number, device in enumerate(devices):
        with tf.device(device):
            results.append(work(number))
    return results


def _assign(variables: Any, tensors: Any) -> None:
    for variable, tensor in zip(tf.nest.flatten(variables), tf.nest.flatten(tensors), strict=True):
        variable.assign(tensor, read_value=False)


def _part(joined: Tensors, spec: dict[str, tf.TensorSpec], number: tf.Tensor) -> Tensors:
    """Returns one step's towers, out of those of several."""
    part = {}
    for name, tensor in joined.items():
        towers = spec[name].shape[0]
        rows = tensor[number * towers : (number + 1) * towers]
        part[name] = tf.ensure_shape(rows, spec[name].shape)
    return part


def _to_host(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    """Copies inside the graph, since reading a GPU's tensor waits for all that it has queued."""
    with tf.device(HOST):
        return [tf.identity(tensor) for tensor in tensors]


def _with_open_first_axis(spec: tf.TensorSpec) -> tf.TensorSpec:
    return tf.TensorSpec([None, *spec.shape[1:]], spec.dtype)
