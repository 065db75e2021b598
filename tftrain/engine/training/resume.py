"""Where a run starts: its own checkpoint, another run's, a weights file, or its seed."""

import dataclasses

from tftrain.console import log
from tftrain.engine.step.state import initial_values
from tftrain.engine.training.changes import Change, find_changes
from tftrain.engine.training.setup import TrainingSetup
from tftrain.errors import InputError, abbreviate
from tftrain.rundir.backup.remote import BACKUP_KEY
from tftrain.rundir.checkpoint import MODEL, Checkpoint
from tftrain.rundir.examples import ScoredExamples
from tftrain.rundir.records import Records
from tftrain.rundir.run import RunDir, RunManifest
from tftrain.rundir.store import CheckpointStore
from tftrain.task import Arrays
from tftrain.weights.sources import load_weights
from tftrain.weights.warm_start import match_weights

Fork = tuple[RunDir, str]  # A run, and which of its checkpoints: "latest", "best" or a step.


def find_start(
    setup: TrainingSetup, run: RunDir, fork: Fork | None, *, allow_changes: bool
) -> Checkpoint:
    """Returns the state to train from. It reads and reports, and writes nothing.

    The run's own newest checkpoint comes first, so that the same command always resumes. Then
    comes the fork's, and then a new state.

    Raises:
        InputError: the config or the data would alter the stored run, and that is not allowed.
    """
    store = CheckpointStore(run)
    if store.steps():
        stored = store.read()
        log.info(f"Resuming from step {stored.step}.")
        _review_changes(setup, run, stored.step, allow_changes=allow_changes)
        return _restore(setup, stored, allow_partial=allow_changes)
    if fork:
        source, which = fork
        stored = CheckpointStore(source).read(which)
        log.info(f"Forking {source} at step {stored.step}.")
        # Changing something is the point of a fork, and the source run is safe from it.
        _review_changes(setup, source, stored.step, allow_changes=True)
        return _restore(setup, stored, allow_partial=allow_changes)
    if run.best.exists():  # Its checkpoints were removed, but its results remain.
        _review_changes(setup, run, step=0, allow_changes=allow_changes)
    return fresh_start(setup, initial_weights(setup))


def refuse_other_backup(setup: TrainingSetup, stored: RunDir) -> None:
    """Refuses a backup that this setup would alter. Even one with no checkpoint may be in use."""
    step = max(stored.saved_steps(), default=0)
    changes = find_changes(setup.task, _with_scored_examples(stored), setup.manifest, step)
    _refuse_altering(changes, stored, f"set another {BACKUP_KEY}")


def initial_weights(setup: TrainingSetup) -> Arrays:
    """Returns a new run's weights: from its seed, then from `init.weights`, then from the task."""
    weights = setup.network.initial_weights()
    source = setup.config.init.weights
    if source:
        from_source = load_weights(source, setup.network.model, setup.config)
        log.info(f"Warm start from {source}:\n{from_source.summary()}")
        for name, value in from_source.loaded.items():
            weights[name] = value.astype(weights[name].dtype)
    from_task = match_weights(weights, setup.task.first_weights())
    misfits = from_task.other_shape + from_task.unused
    if misfits:
        raise InputError(f"The task's initial weights do not fit: {abbreviate(misfits)}.")
    return weights | from_task.loaded


def fresh_start(setup: TrainingSetup, weights: Arrays | None = None) -> Checkpoint:
    """Returns the state at step 0, with these weights or else those that the seed gives."""
    weights = weights or setup.network.initial_weights()
    return Checkpoint(0, initial_values(weights, setup.changing, setup.optimizer, setup.config))


def _review_changes(setup: TrainingSetup, run: RunDir, step: int, *, allow_changes: bool) -> None:
    """Logs how the setup differs from a stored run that is at `step`, or refuses it."""
    changes = find_changes(setup.task, _with_scored_examples(run), setup.manifest, step)
    if not allow_changes:
        _refuse_altering(changes, run, "choose another --workdir")
    for change in changes:
        log.info(f"Changed {change.text}")
    if step > setup.schedule.steps:
        raise InputError(
            f"The run is at step {step}, past its length of {setup.schedule.steps} steps. "
            "Raise train.steps or train.epochs."
        )


def _refuse_altering(changes: list[Change], run: RunDir, way_out: str) -> None:
    lines = "".join(f"\n  {change.text}" for change in changes if change.alters_run)
    if lines:
        raise InputError(
            f"{run} holds a different run. These changes would alter it:{lines}\n"
            f"Undo them, {way_out}, or pass --allow_changes to continue regardless."
        )


def _with_scored_examples(run: RunDir) -> RunManifest:
    """Returns the run's manifest, with the evaluation split even if only `evaluate` scored it."""
    manifest = run.read()
    scored = ScoredExamples(run, run.eval).stored()
    if not scored or not Records(run.eval).read():
        return manifest
    return dataclasses.replace(manifest, splits=manifest.splits | {"eval": scored})


def _restore(setup: TrainingSetup, stored: Checkpoint, *, allow_partial: bool) -> Checkpoint:
    """Returns the checkpoint with exactly the variables that this setup trains."""
    # The stored weights go in first, so that an average that is new starts from them.
    weights = setup.network.initial_weights()
    weights |= match_weights(weights, stored.section(MODEL)).loaded
    fresh = fresh_start(setup, weights)
    restored = match_weights(fresh.values, stored.values)
    loses_weights = any(name.startswith(MODEL) for name in restored.unused)
    if restored.missing or restored.other_shape or loses_weights:
        if not allow_partial:
            raise InputError(
                f"The checkpoint of step {stored.step} does not hold this run's state:\n"
                f"{restored.summary()}\nUse init.weights to take only the weights that fit, "
                "or pass --allow_changes to start the rest afresh."
            )
        log.warning(f"Only a part of the state was restored:\n{restored.summary()}")
    return dataclasses.replace(stored, values={**fresh.values, **restored.loaded})
