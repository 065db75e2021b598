"""Where a run starts: its own checkpoint, another run's, a weights file, or its seed."""

import dataclasses

from tftrain.config import resolve
from tftrain.config.loading import flatten
from tftrain.config.task_spec import keys_of
from tftrain.console import log
from tftrain.engine.step.state import initial_values
from tftrain.engine.training.setup import TrainingSetup
from tftrain.errors import InputError, abbreviate
from tftrain.rundir.checkpoint import MODEL, Checkpoint
from tftrain.rundir.run import RunDir, RunManifest
from tftrain.rundir.store import CheckpointStore
from tftrain.task import Arrays, Task
from tftrain.weights.sources import load_weights
from tftrain.weights.warm_start import match


@dataclasses.dataclass(frozen=True)
class Change:
    text: str
    harmless: bool


def find_changes(task: Task, old: RunManifest, new: RunManifest, step: int) -> list[Change]:
    """`step` is how far the old run has come."""
    # Through today's defaults, so that a key added since the run began is no change.
    old_config, new_config = resolve(old.values), resolve(new.values)
    before, after = flatten(old_config), flatten(new_config)
    if before["task"] != after["task"]:
        return [Change(f"task: {before['task']!r} -> {after['task']!r}", harmless=False)]
    keys = keys_of(after["task"])
    changes = [
        Change(
            f"{name}: {before.get(name)!r} -> {after.get(name)!r}",
            harmless=name in keys and keys[name].free_on_resume,
        )
        for name in sorted(before | after)
        if before.get(name) != after.get(name)
    ]
    if old.steps != new.steps:
        old_schedule = task._schedule_for(old_config, old.splits["train"]["examples"])
        new_schedule = task._schedule_for(new_config, new.splits["train"]["examples"])
        same = old_schedule.agrees_with(new_schedule, step)
        remark = "" if same else f", which changes the schedule of the {step} steps already taken"
        changes.append(Change(f"length: {old.steps} -> {new.steps} steps{remark}", same))
    if old.classes != new.classes:
        changes.append(
            Change(f"classes: {abbreviate(old.classes)} -> {abbreviate(new.classes)}", False)
        )
    for name in sorted(old.splits.keys() & new.splits.keys()):
        if old.splits[name] != new.splits[name]:
            counts = f"{old.splits[name]['examples']} before, {new.splits[name]['examples']} now"
            changes.append(Change(f"the list of {name} examples or their labels ({counts})", False))
    return changes


def find_start(
    parts: TrainingSetup, run: RunDir, fork: tuple[RunDir, str] | None, allow_changes: bool
) -> Checkpoint:
    """Returns the state to train from. It reads and reports, and writes nothing."""
    if CheckpointStore(run).steps():
        stored = CheckpointStore(run).read()
        log.info(f"Resuming from step {stored.step}.")
        _review_changes(parts, run, stored.step, allow_changes)
        return _restore(parts, stored, allow_changes)
    if fork:
        source, which = fork
        stored = CheckpointStore(source).read(which)
        log.info(f"Forking {source.path} at step {stored.step}.")
        # Changing something is the point of a fork, and the source run is safe from it.
        _review_changes(parts, source, stored.step, allow_changes=True)
        return _restore(parts, stored, allow_changes)
    if run.best.exists():  # Its checkpoints were removed, but its results remain.
        _review_changes(parts, run, 0, allow_changes)
    return fresh_start(parts, initial_weights(parts))


def initial_weights(parts: TrainingSetup) -> Arrays:
    """Those of a new run: from its seed, then from `init.weights`, then from the task."""
    weights = parts.network.initial_weights()
    if source_name := parts.config.init.weights:
        found = load_weights(source_name, parts.network.model, parts.config)
        log.info(f"Warm start from {source_name}:\n{found.report()}")
        weights |= {name: x.astype(weights[name].dtype) for name, x in found.loaded.items()}
    own = match(weights, parts.task.first_weights())
    if own.other_shape or own.unused:
        raise InputError(
            f"The task's first weights do not fit: {abbreviate(own.other_shape + own.unused)}."
        )
    return weights | own.loaded


def fresh_start(parts: TrainingSetup, weights: Arrays | None = None) -> Checkpoint:
    weights = weights or parts.network.initial_weights()
    return Checkpoint(0, initial_values(weights, parts.changing, parts.optimizer, parts.config))


def _review_changes(parts: TrainingSetup, run: RunDir, step: int, allow_changes: bool) -> None:
    changes = find_changes(parts.task, run.read(), parts.description, step)
    serious = [change for change in changes if not change.harmless]
    if serious and not allow_changes:
        lines = "".join(f"\n  {change.text}" for change in serious)
        raise InputError(
            f"{run.path} holds a different run. These changes would alter it:{lines}\n"
            "Undo them, choose another --workdir, or pass --allow_changes to go on regardless."
        )
    for change in changes:
        log.info(f"Changed {change.text}")
    if step > parts.schedule.steps:
        raise InputError(
            f"The run is at step {step}, past its length of {parts.schedule.steps} steps. "
            "Raise train.steps or train.epochs."
        )


def _restore(parts: TrainingSetup, stored: Checkpoint, allow_changes: bool) -> Checkpoint:
    # The stored weights go in first, so that an average that is new starts from them.
    weights = parts.network.initial_weights()
    fresh = fresh_start(parts, weights | match(weights, stored.section(MODEL)).loaded)
    found = match(fresh.values, stored.values)
    lost = [name for name in found.unused if name.startswith(MODEL)]
    if found.missing or found.other_shape or lost:
        if not allow_changes:
            raise InputError(
                f"The checkpoint of step {stored.step} does not hold this run's state:\n"
                f"{found.report()}\nUse init.weights to take only the weights that fit, or pass "
                "--allow_changes to start the rest afresh."
            )
        log.warning(f"Only a part of the state was restored:\n{found.report()}")
    return dataclasses.replace(stored, values={**fresh.values, **found.loaded})
