"""Training, evaluation and loading from Python, as in a notebook. Errors are `InputError`s."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from tftrain import config as configs
from tftrain import console, runtime, tasks
from tftrain.rundir import variants
from tftrain.rundir.origin import NOT_SHIPPED, recipe_for
from tftrain.rundir.records import Records
from tftrain.rundir.run import RunDir

if TYPE_CHECKING:
    import keras

__all__ = ["evaluate", "load_model", "train"]

_LAYER_MODULES = ("convolution", "embedding_heads", "points", "pooling", "roi", "srtg")


def train(
    config: ConfigDict | str | Path,
    workdir: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    devices: str = "auto",
) -> dict[str, Any]:
    """Trains or resumes. Returns the last evaluation's record, which is empty if there is none.

    `config` is a ConfigDict, a recipe's name or a file; `overrides` are as {"train.steps": 100}.
    After an interrupt it saves, and then raises KeyboardInterrupt.
    """
    console.show_log()
    run = RunDir(workdir, "workdir")
    if isinstance(config, str | Path):
        values, recipe = recipe_for(run, str(config))
    else:
        values = configs.flatten(config)
        recipe = NOT_SHIPPED
    resolved = configs.resolve(values, _as_typed(overrides))
    _start(resolved.task)
    from tftrain.engine.training import trainer

    if trainer.train(tasks.make_task(resolved), run, devices, recipe=recipe):
        raise KeyboardInterrupt
    records = Records(run.eval).read()
    return records[max(records)] if records else {}


def evaluate(
    workdir: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    checkpoint: str | int = "latest",
    devices: str = "auto",
) -> dict[str, Any]:
    """Scores "latest", "best" or a step, as the command does, and returns its record."""
    run, typed = RunDir(workdir, "workdir"), _as_typed(overrides)
    _start(configs.resolve(run.read().values, typed).task)
    from tftrain.engine.inference.daemon import RunScorer

    folder = variants.folder_for(run, "", typed)
    with contextlib.closing(RunScorer(run, folder, tasks.make_task, typed, devices)) as scorer:
        return scorer.score_once(str(checkpoint))


def load_model(path: str | Path, *, checkpoint: str | int = "best") -> keras.Model:
    """Returns the Keras model of a run, with a checkpoint's weights, or of a .keras export."""
    if Path(path).suffix == ".keras" and Path(path).is_file():
        runtime.import_tensorflow()
        import keras

        for name in _LAYER_MODULES:  # Importing a layer registers it with Keras.
            importlib.import_module(f"tftrain.layers.{name}")
        return keras.saving.load_model(path)
    run = RunDir(path, "path")
    resolved = configs.resolve(run.read().values)
    _start(resolved.task)
    from tftrain.engine.inference.restored import RestoredModel

    return RestoredModel(tasks.make_task(resolved), run, str(checkpoint)).model()


def _as_typed(overrides: Mapping[str, Any] | None) -> dict[str, str]:
    return {
        name: ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        for name, value in (overrides or {}).items()
    }


def _start(task: str) -> None:
    console.show_log()
    tasks.import_tensorflow_for(task)
