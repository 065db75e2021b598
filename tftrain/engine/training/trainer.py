"""Trains a task in a run directory: one function, from a config to the last checkpoint."""

import contextlib
import dataclasses
import logging
import shlex

from tftrain import console
from tftrain.console import log
from tftrain.engine.distribute import cluster as clusters
from tftrain.engine.distribute.devices import claim_devices
from tftrain.engine.distribute.peers import read_tf_config
from tftrain.engine.training.loop import Loop
from tftrain.engine.training.plan import describe_plan
from tftrain.engine.training.recorder import Recorder
from tftrain.engine.training.resume import find_start, fresh_start
from tftrain.engine.training.setup import TrainingSetup
from tftrain.engine.training.signals import stop_requests
from tftrain.errors import InputError
from tftrain.rundir import locks
from tftrain.rundir.checkpoint import Checkpoint
from tftrain.rundir.origin import NOT_SHIPPED
from tftrain.rundir.records import describe_evaluation
from tftrain.rundir.run import RunDir, StoredRecipe
from tftrain.rundir.store import CheckpointStore
from tftrain.task import Task

Fork = tuple[RunDir, str]  # A run, and which of its checkpoints.


def train(
    task: Task,
    run: RunDir,
    devices: str = "auto",
    fork: Fork | None = None,
    *,
    allow_changes: bool = False,
    recipe: StoredRecipe | None = NOT_SHIPPED,
) -> int:
    """Trains or resumes. Returns 0 at the end, or the number of the signal that stopped it.

    `recipe` is what the run stores of the recipe that the task's config came from.
    """
    config = task.config
    peers = read_tf_config()
    if peers.index:
        log.setLevel(logging.ERROR)  # The chief speaks for all.
    towers = config.train.batch_size // config.train.tower_size
    with contextlib.ExitStack() as stack:
        log_file = stack.enter_context(console.log_file())
        chosen = claim_devices(devices, towers, len(peers.addresses))
        cluster = stack.enter_context(clusters.join(chosen, peers, config.cluster))
        locked = cluster.together(lambda: cluster.is_chief and _lock_existing(run, stack))
        cluster.check_shared_folder(run.path)
        parts = cluster.together(lambda: _build_parts(task, cluster, run, fork))
        if parts.evaluator:
            stack.callback(parts.evaluator.close)
        if parts.workers:
            stack.callback(parts.workers.close)
        cluster.check_same(parts.identity())
        log.info(describe_plan(parts))

        def begin() -> tuple[Checkpoint, Recorder | None]:
            if not cluster.is_chief:
                return fresh_start(parts), None  # It gets the chief's values.
            start = find_start(parts, run, fork, allow_changes)
            # All input has been checked. Only from here on is anything written.
            if not locked:
                _lock_new(run, stack)
            log_file.open(run.log)
            manifest = dataclasses.replace(parts.description, recipe=recipe)
            recorder = Recorder(run, parts.config, manifest, start)
            stack.callback(recorder.close)
            if not start.step:
                recorder.introduce(parts.traced_tower.graph)
            return start, recorder

        start, recorder = cluster.together(begin)
        loop = Loop(parts, start, recorder, stack.enter_context(stop_requests()))
        del start  # The state is on the devices now.
        signal = loop.run()
        if recorder:
            recorder.finish()
            log.info(_farewell(run, recorder, loop.step, signal))
        return signal


def _lock_existing(run: RunDir, stack: contextlib.ExitStack) -> bool:
    """Refuses a live or foreign directory early, before the slow work of building the model."""
    run.check_writable()
    if not run.exists():
        # A waiting evaluator may have been here first, but it leaves no records yet.
        for path in (run.checkpoints, run.best, run.train, run.eval / "metrics.jsonl"):
            if path.exists() and not run.exists():
                raise InputError(
                    f"{run.path} has {path.relative_to(run.path)} but no config.json, so it is "
                    "not a run that can be resumed. Choose another --workdir."
                )
        return False
    run.read()
    stack.enter_context(locks.trainer_lock(run.path))
    return True


def _lock_new(run: RunDir, stack: contextlib.ExitStack) -> None:
    stack.enter_context(locks.trainer_lock(run.path))
    if run.exists():
        raise InputError(f"Another trainer has just made a run in {run.path}. Try again.")


def _build_parts(
    task: Task, cluster: clusters.Cluster, run: RunDir, fork: Fork | None
) -> TrainingSetup:
    steps = CheckpointStore(run).steps()
    source = run if steps else fork[0] if fork else None
    # A run that moves between GPUs and CPUs stays the run that it was.
    stored_xla = source.read().values.get("train.xla") if source else None
    return TrainingSetup(task, cluster, first_step=max(steps, default=0), stored_xla=stored_xla)


def _farewell(run: RunDir, recorder: Recorder, step: int, signal: int) -> str:
    if signal:
        return f"Stopped and saved at step {step}. Run the same command to go on."
    lines = [f"Finished at step {step}. The results are in {run.path}"]
    records, best = recorder.scoreboard.records.read(), recorder.scoreboard.best()
    for title, record in (("Last", records.get(step)), ("Best", best)):
        if record:
            lines.append(
                f"{title} {describe_evaluation(record, run.read().task, with_table=False)}"
            )
    folder = shlex.quote(str(run.path))
    commands = [f"evaluate --workdir={folder}"] * (step not in records) + [
        f"predict --workdir={folder} --input=FILES --output=PATH",
        f"export --workdir={folder} --format=savedmodel --output=FOLDER",
    ]
    lines += ["To try next:", f"  tensorboard --logdir={folder}"]
    return "\n".join([*lines, *(f"  python -m tftrain.{command}" for command in commands)])
