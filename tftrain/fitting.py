"""The work of `api.fit`: a run of the user's own model object, which gets the result back."""

import contextlib
import weakref
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
from ml_collections import ConfigDict

from tftrain import internals
from tftrain.config import with_values
from tftrain.config.engine_keys import COMPILED
from tftrain.engine.network import Network
from tftrain.engine.step.keras_optimizer import KerasOptimizer
from tftrain.engine.training import trainer
from tftrain.errors import InputError
from tftrain.rundir.backup.restore import stored_run
from tftrain.rundir.callbacks import Callback
from tftrain.rundir.run import RunDir
from tftrain.rundir.store import CheckpointStore
from tftrain.tasks.fit import compiled
from tftrain.tasks.fit.splits import digest_of
from tftrain.tasks.fit.task import FitTask
from tftrain.weights.names import named_layers

_DIGEST_LENGTH = 12  # Hexadecimal digits.

# The work directory from which each layer of this process last got its weights.
_trained_in: weakref.WeakKeyDictionary[keras.Layer, Path] = weakref.WeakKeyDictionary()


def fit_model(
    model: keras.Model,
    data: Mapping[str, Any],
    run: RunDir,
    config: ConfigDict,
    devices: str,
    *,
    allow_changes: bool,
    callbacks: Iterable[Callback],
) -> int:
    """Trains or resumes, and leaves the model and its optimizer as `model.fit` would.

    Returns:
        0 at the end of the run, or the number of the signal that stopped it.
    """
    compiled.check_compiled(model, "model")
    uses_own_optimizer = config.optimizer.name == COMPILED
    optimizer = compiled.inner_optimizer(model)
    stored = stored_run(run, config.checkpoint.backup)
    if uses_own_optimizer and not stored.exists():
        _refuse_begun_schedule(optimizer)
    earlier_stage = _checked_earlier_stage(model, run.path, stored, allow_changes=allow_changes)
    del stored  # Drops a backup's temporary copy, which a kill would leave.
    task = FitTask(with_values(config, {"fit.earlier_stage": earlier_stage}), model, data)
    with _settings_kept(model):
        signal = trainer.train(task, run, devices, allow_changes=allow_changes, callbacks=callbacks)
        store = CheckpointStore(run)
        if store.steps():  # A signal may have come before the first step.
            checkpoint = store.read()
            network = Network(task, task.config)
            network.load(network.weights_of(checkpoint))
            _trained_in.update(dict.fromkeys(named_layers(model).values(), run.path))
            if uses_own_optimizer:
                slots = KerasOptimizer(optimizer, network.weights, network.trained)
                slots.take_state(checkpoint.values)
    return signal


def _checked_earlier_stage(
    model: keras.Model, workdir: Path, run: RunDir, *, allow_changes: bool
) -> str:
    """Returns a digest of the weights that the run starts from, as far as another run gave them.

    Other initial weights cannot be compared, since a script without a seed draws new ones.
    """
    stored = run.read().values.get("fit.earlier_stage", "") if run.saved_steps() else ""
    weights = {
        f"{path}{number}": np.asarray(weight.numpy())
        for path, layer in named_layers(model).items()
        if _trained_in.get(layer, workdir) != workdir and not internals.child_layers(layer)
        for number, weight in enumerate(layer.weights)
    }
    present = digest_of(weights)[:_DIGEST_LENGTH] if weights else ""
    if stored and present and present != stored and not allow_changes:
        raise InputError(
            f"{run} began from other weights than the earlier call of api.fit has given the "
            "model now, and its checkpoint would replace those. Remove that folder or choose "
            "another --workdir, or pass --allow_changes to go on from the checkpoint."
        )
    return present or stored


def _refuse_begun_schedule(optimizer: keras.Optimizer) -> None:
    taken = int(optimizer.iterations.numpy())
    if taken and compiled.schedule_of(optimizer):
        raise InputError(
            f"The optimizer has taken {taken:,} steps of its schedule, and a new run would start "
            "that again from 0. Compile the model with a new optimizer, or continue the earlier "
            "run in its own workdir with more epochs."
        )


@contextlib.contextmanager
def _settings_kept(model: keras.Model) -> Iterator[None]:
    """Undoes the run's freezing, synchronizing and renaming of the user's layers and metrics."""
    layers = named_layers(model).values()  # Outer ones first, since setting one sets all within.
    settings = [(owner, "trainable", owner.trainable) for owner in (*layers, *model.weights)]
    for layer in layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            settings.append((layer, "synchronized", layer.synchronized))
    settings += [(metric, "name", metric.name) for metric in internals.given_metrics(model)]
    try:
        yield
    finally:
        for owner, name, value in settings:
            if getattr(owner, name) != value:
                setattr(owner, name, value)
