"""Trains a task in a run directory: one function, from a config to the last checkpoint."""

import contextlib
import dataclasses
import logging
import shlex
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from ml_collections import ConfigDict

from tftrain import console
from tftrain.console import log
from tftrain.engine.distribute import failures
from tftrain.engine.distribute.cluster import Cluster, join
from tftrain.engine.distribute.devices import claim_devices
from tftrain.engine.distribute.gpu_share import own_devices
from tftrain.engine.distribute.peers import find_peers_for
from tftrain.engine.training.loop import Loop
from tftrain.engine.training.plan import log_plan
from tftrain.engine.training.recorder import Recorder
from tftrain.engine.training.resume import Fork, find_start, fresh_start
from tftrain.engine.training.setup import TrainingSetup
from tftrain.engine.training.signals import stop_requests
from tftrain.errors import InputError
from tftrain.loading import patience
from tftrain.rundir import gpu_claims, locks
from tftrain.rundir.checkpoint import Checkpoint
from tftrain.rundir.origin import NOT_SHIPPED
from tftrain.rundir.records import Records, describe_evaluation
from tftrain.rundir.run import RunDir, StoredRecipe
from tftrain.rundir.scoreboard import Scoreboard
from tftrain.rundir.store import CheckpointStore
from tftrain.task import Task

P = ParamSpec("P")
T = TypeVar("T")


def train(
    task: Task,
    run: RunDir,
    devices: str = "auto",
    fork: Fork | None = None,
    *,
    allow_changes: bool = False,
    recipe: StoredRecipe | None = NOT_SHIPPED,
) -> int:
    """Trains or resumes. In a cluster, every worker calls it.

    Args:
        task: what to train, with its resolved config.
        run: the work directory, which need not exist.
        devices: this worker's devices, as `--devices` names them.
        fork: the checkpoint of another run to start from, if this run has none yet.
        allow_changes: whether to continue even if the config or the data alters the run.
        recipe: what the run stores of the recipe that the task's config came from.

    Returns:
        0 at the end of the run, or the number of the signal that stopped it.
    """
    with contextlib.ExitStack() as stack:
        log_file = stack.enter_context(console.log_file())
        cluster = stack.enter_context(_join_cluster(task.config, run, devices))
        patience.configure(task.config, cluster.size)

        # A live or foreign directory is refused early, before the slow work of building the model.
        lock = _RunLock(run)
        stack.callback(lock.release)
        _on_chief(cluster, lock.acquire_if_run_exists)
        cluster.check_shared_folder(run.path)

        setup = cluster.together(lambda: _build_setup(task, cluster, run, fork))
        if setup.evaluator:
            stack.callback(setup.evaluator.close)
        stack.callback(setup.loaders.close)
        cluster.check_same(setup.identity())
        log_plan(setup)

        start = _on_chief(cluster, find_start, setup, run, fork, allow_changes=allow_changes)
        if start is None:
            start = fresh_start(setup)  # The loop replaces its values with the chief's.

        # All input has been checked. Only from here on is anything written.
        _on_chief(cluster, lock.acquire)
        # Before config.json, at the sight of which a waiting evaluator chooses its devices.
        gpus = [uuid for uuids in cluster.gather(cluster.devices.uuids()) for uuid in uuids]
        _on_chief(cluster, gpu_claims.write, run, gpus)
        if cluster.is_chief:
            log_file.open(run.log)
        # Before the recorder, so that a second Ctrl-C also ends the wait for its last save.
        stop = stack.enter_context(stop_requests())
        stack.enter_context(patience.all_loads_until(stop.is_set))
        recorder = _on_chief(cluster, _start_recording, run, setup, start, recipe, stack)
        _on_chief(cluster, _note_evaluation_split, recorder, task, allow_changes=allow_changes)

        with failures.explained(_out_of_memory_message(setup.config)):
            loop = Loop(setup, start, recorder, stop)
            del start  # The state is on the devices, and this copy would only take memory.
            signal = loop.run()

        if recorder:
            recorder.wait_for_save()
            if signal:
                log.info(
                    f"Stopped and saved at step {loop.step}. Run the same command to continue."
                )
            else:
                log.info(_describe_results(run, recorder.scoreboard, loop.step))
        return signal


class _RunLock:
    """The trainer's lock. It is a file, so a new run takes it only once all input has passed."""

    def __init__(self, run: RunDir) -> None:
        self._run = run
        self._is_held = False
        self._stack = contextlib.ExitStack()

    def acquire_if_run_exists(self) -> None:
        """Locks a stored run, and refuses a directory that cannot become one."""
        self._run.check_writable()
        if self._run.exists():
            self._run.read()  # Refuses a config.json that is damaged or someone else's.
            self._hold()
        else:
            _refuse_foreign_results(self._run)

    def acquire(self) -> None:
        """Locks a new run. A stored run is locked already."""
        if self._is_held:
            return
        self._hold()
        if self._run.exists():
            raise InputError(f"Another trainer has just made a run in {self._run.path}. Try again.")

    def release(self) -> None:
        self._stack.close()

    def _hold(self) -> None:
        self._stack.enter_context(locks.trainer_lock(self._run.path))
        self._is_held = True


def _refuse_foreign_results(run: RunDir) -> None:
    # A waiting evaluator may have been here first, but it leaves no records yet.
    for path in (run.checkpoints, run.best, run.train, Records(run.eval).path):
        # The run is looked for again, since another trainer may be making it at this moment.
        if path.exists() and not run.exists():
            raise InputError(
                f"{run.path} has {path.relative_to(run.path)} but no config.json, so it is "
                "not a run that can be resumed. Choose another --workdir."
            )


def _join_cluster(
    config: ConfigDict, run: RunDir, devices: str
) -> contextlib.AbstractContextManager[Cluster]:
    peers = find_peers_for(run.path, config.cluster.start_seconds)
    if peers.index != 0:
        log.setLevel(logging.ERROR)  # The chief speaks for all.
    towers = config.train.batch_size // config.train.tower_size
    claimed = claim_devices(own_devices(devices, peers), towers, len(peers.addresses))
    return join(claimed, peers, config.cluster)


def _on_chief(
    cluster: Cluster, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs
) -> T | None:
    """Calls `work` on the chief. The other workers wait and get None, or stop with its error."""
    return cluster.together(lambda: work(*args, **kwargs) if cluster.is_chief else None)


def _build_setup(task: Task, cluster: Cluster, run: RunDir, fork: Fork | None) -> TrainingSetup:
    saved_steps = CheckpointStore(run).steps()
    # A run that moves between GPUs and CPUs stays the run that it was.
    stored_xla = None
    if saved_steps:
        stored_xla = run.read().values.get("train.xla")
    elif fork:
        source, _ = fork
        stored_xla = source.read().values.get("train.xla")
    first_step = max(saved_steps, default=0)
    return TrainingSetup(task, cluster, first_step=first_step, stored_xla=stored_xla)


def _start_recording(
    run: RunDir,
    setup: TrainingSetup,
    start: Checkpoint,
    recipe: StoredRecipe | None,
    stack: contextlib.ExitStack,
) -> Recorder:
    manifest = dataclasses.replace(setup.manifest, recipe=recipe)
    recorder = Recorder(run, setup.config, manifest, start)
    stack.callback(recorder.close)
    if start.step == 0:
        recorder.add_graph_and_hyperparameters(setup.traced_tower.graph)
    return recorder


def _note_evaluation_split(recorder: Recorder | None, task: Task, *, allow_changes: bool) -> None:
    assert recorder  # The chief has one.
    recorder.note_evaluation_split(task, allow_changes=allow_changes)


def _out_of_memory_message(config: ConfigDict) -> str:
    return (
        f"The device ran out of memory with train.tower_size={config.train.tower_size}. "
        "Lower it, and keep train.batch_size. That changes the run, since batch norm and "
        "dropout work per tower, so a run with checkpoints also needs --allow_changes. "
        "Or see train.recompute."
    )


def _describe_results(run: RunDir, scoreboard: Scoreboard, step: int) -> str:
    """Returns the lines that close a finished run's log: its scores, and what to try next."""
    task = run.read().task
    last = scoreboard.records.read().get(step)
    best = scoreboard.best()
    lines = [f"Finished at step {step}. The results are in {run.path}"]
    if last:
        lines.append(f"Last {describe_evaluation(last, task, with_table=False)}")
    if best:
        lines.append(f"Best {describe_evaluation(best, task, with_table=False)}")

    folder = shlex.quote(str(run.path))
    lines += ["To try next:", f"  tensorboard --logdir={folder}"]
    if not last:
        lines.append(f"  python -m tftrain.evaluate --workdir={folder}")
    lines += [
        f"  python -m tftrain.predict --workdir={folder} --input=FILES --output=PATH",
        f"  python -m tftrain.export --workdir={folder} --format=savedmodel --output=FOLDER",
    ]
    return "\n".join(lines)
