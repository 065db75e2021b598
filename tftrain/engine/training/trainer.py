"""Trains a task in a run directory: one function, from a config to the last checkpoint."""

import contextlib
import dataclasses
import logging
import shlex
from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

from ml_collections import ConfigDict

from tftrain import console
from tftrain.config.loading import kept_on_resume, with_values
from tftrain.console import log
from tftrain.engine.distribute import failures
from tftrain.engine.distribute.cluster import Cluster, join
from tftrain.engine.distribute.devices import claim_devices
from tftrain.engine.distribute.gpu_share import own_devices
from tftrain.engine.distribute.peers import find_peers_for
from tftrain.engine.training.loop import Loop
from tftrain.engine.training.plan import count_evaluations, log_plan
from tftrain.engine.training.recorder import Recorder
from tftrain.engine.training.resume import Fork, find_start, fresh_start, refuse_other_backup
from tftrain.engine.training.setup import TrainingSetup
from tftrain.engine.training.signals import stop_requests
from tftrain.errors import InputError
from tftrain.loading import patience
from tftrain.rundir import gpu_claims, locks
from tftrain.rundir.backup import identity
from tftrain.rundir.backup.keeper import keeping_backup
from tftrain.rundir.backup.remote import BACKUP_KEY
from tftrain.rundir.backup.restore import Found, look_at_backup, restore
from tftrain.rundir.callbacks import Callback, Callbacks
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
    callbacks: Iterable[Callback] = (),
) -> int:
    """Trains or resumes. In a cluster, every worker calls it.

    Args:
        task: what to train, with its resolved config.
        run: the work directory, which need not exist.
        devices: this worker's devices, as `--devices` names them.
        fork: the checkpoint of another run to start from, if this run has none yet.
        allow_changes: whether to continue even if the config or the data alters the run.
        recipe: what the run stores of the recipe that the task's config came from.
        callbacks: functions that get each record on the chief, besides that of `log.callback`.

    Returns:
        0 at the end of the run, or the number of the signal that stopped it.
    """
    _check_patience(task.config)
    with contextlib.ExitStack() as stack:
        log_file = stack.enter_context(console.log_file())
        # It ends after the cluster does, so that no other worker waits for the last copy.
        backup_stack = stack.enter_context(contextlib.ExitStack())
        cluster = stack.enter_context(_join_cluster(task.config, run, devices))
        patience.configure(task.config, cluster.size)
        checked_callbacks = _on_chief(cluster, Callbacks, task.config.log.callback, callbacks)

        # A live or foreign directory is refused early, before the slow work of building the model.
        lock = _RunLock(run)
        stack.callback(lock.release)
        _on_chief(cluster, lock.acquire_if_run_exists)
        cluster.check_shared_folder(run.path)

        url = task.config.checkpoint.backup
        backup = cluster.together(lambda: _look_at_backup(run, url, fork)) if url else Found()
        setup = _build_setup(task, cluster, backup.ahead or run, fork)
        if setup.evaluator:
            stack.callback(setup.evaluator.close)
        if setup.features:
            stack.callback(setup.features.close)
        stack.callback(setup.loaders.close)
        cluster.check_same(setup.identity())
        log_plan(setup)

        if url:
            _on_chief(cluster, _catch_up, setup, run, backup, lock, allow_changes=allow_changes)
            backup = Found(backup.run_id)  # Drops the temporary copy, which a kill would leave.
        start = _on_chief(cluster, find_start, setup, run, fork, allow_changes=allow_changes)
        if start is None:
            start = fresh_start(setup)  # The loop replaces its values with the chief's.

        # All input has been checked. Only from here on is anything written.
        _on_chief(cluster, lock.acquire)
        if url:
            _on_chief(cluster, identity.give_id, run, backup.run_id)
        # Before config.json, at the sight of which a waiting evaluator chooses its devices.
        gpus = [uuid for uuids in cluster.gather(cluster.devices.uuids()) for uuid in uuids]
        _on_chief(cluster, gpu_claims.write, run, gpus)
        if cluster.is_chief:
            log_file.open(run.log)
        # Before the recorder, so that a second Ctrl-C also ends the wait for its last save.
        stop = stack.enter_context(stop_requests())
        stack.enter_context(patience.all_loads_until(stop.is_set))
        recorder = _on_chief(
            cluster, _start_recording, run, setup, start, recipe, checked_callbacks, stack
        )
        _on_chief(cluster, _note_evaluation_split, recorder, task, allow_changes=allow_changes)
        if url:
            _on_chief(cluster, lambda: backup_stack.enter_context(keeping_backup(run, url)))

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


def _check_patience(config: ConfigDict) -> None:
    if config.eval.patience and config.eval.every == 0:
        raise InputError(
            "eval.patience needs eval.every above 0. With the evaluator daemon alone, the step at "
            "which the run ends would depend on the daemon's speed. Set eval.every, or "
            "eval.patience=0."
        )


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


def _look_at_backup(run: RunDir, url: str, fork: Fork | None) -> Found:
    if fork:
        source, _ = fork
        if url in (str(source), source.read().values.get(BACKUP_KEY)):
            raise InputError(
                f"{url} is the backup of the run that is forked. Give the fork its own "
                f"{BACKUP_KEY}, or clear that key."
            )
    return look_at_backup(run, url)


def _catch_up(
    setup: TrainingSetup, run: RunDir, backup: Found, lock: _RunLock, *, allow_changes: bool
) -> None:
    """Copies a backup that is ahead into the work directory, once it is known to be of this run."""
    if not backup.ahead:
        return
    if not allow_changes:
        refuse_other_backup(setup, backup.ahead)
    lock.acquire()
    identity.give_id(run, backup.run_id)
    restore(run, backup.ahead)


def _build_setup(task: Task, cluster: Cluster, run: RunDir, fork: Fork | None) -> TrainingSetup:
    first_step = cluster.together(lambda: max(CheckpointStore(run).steps(), default=0))
    forked = fork[0] if fork else None
    earlier = run if first_step else forked
    stored = cluster.together(lambda: earlier.read().config if earlier else None)
    # A run that moves between GPUs and CPUs stays the run that it was.
    stored_xla = stored["train"].get("xla") if stored else None
    if stored and (kept := kept_on_resume(task.config, stored)):
        task.config = with_values(task.config, kept)
    # Only the chief needs to have the initial weights.
    from_weights = _on_chief(cluster, task._keys_from_weights, task.config.init.weights, stored)
    from_weights = cluster.gather(from_weights)[0]
    return cluster.together(
        lambda: TrainingSetup(
            task, cluster, first_step=first_step, stored_xla=stored_xla, from_weights=from_weights
        )
    )


def _start_recording(
    run: RunDir,
    setup: TrainingSetup,
    start: Checkpoint,
    recipe: StoredRecipe | None,
    callbacks: Callbacks | None,
    stack: contextlib.ExitStack,
) -> Recorder:
    setup.task._store_definition(run.definition)  # Before config.json, which vouches for it.
    manifest = dataclasses.replace(setup.manifest, recipe=recipe)
    recorder = Recorder(run, setup.config, manifest, start, callbacks)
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
    manifest = run.read()
    last = scoreboard.records.read().get(step)
    best = scoreboard.best()
    ending = f"Finished at step {step}."
    if step < manifest.steps:
        patience = count_evaluations(manifest.values["eval.patience"])
        ending = (
            f"Ended early at step {step} of {manifest.steps}, after {patience} without a new "
            "best. To continue, raise eval.patience."
        )
    lines = [f"{ending} The results are in {run.path}"]
    if last:
        lines.append(f"Last {describe_evaluation(last, manifest, with_table=False)}")
    if best:
        lines.append(f"Best {describe_evaluation(best, manifest, with_table=False)}")

    folder = shlex.quote(str(run.path))
    lines += ["To try next:", f"  tensorboard --logdir={folder}"]
    if not last:
        lines.append(f"  python -m tftrain.evaluate --workdir={folder}")
    lines += [
        f"  python -m tftrain.predict --workdir={folder} --input=FILES --output=PATH",
        f"  python -m tftrain.export --workdir={folder} --format=savedmodel --output=FOLDER",
    ]
    return "\n".join(lines)
