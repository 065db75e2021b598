"""The commands as Python functions, as for a notebook. Bad input raises an `InputError`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from tftrain import advice, console, runtime, tasks
from tftrain import config as configs
from tftrain.deploy.export_run import export_run
from tftrain.deploy.predict_run import Question, predict_run
from tftrain.errors import InputError
from tftrain.rundir import gpu_claims, variants
from tftrain.rundir.backup.fetched import open_run
from tftrain.rundir.backup.keeper import keeping_backup
from tftrain.rundir.backup.remote import BACKUP_KEY
from tftrain.rundir.backup.restore import stored_run
from tftrain.rundir.destination import inputs_of
from tftrain.rundir.evaluation_files import EvaluationFiles
from tftrain.rundir.origin import NOT_SHIPPED, recipe_for
from tftrain.rundir.records import Records
from tftrain.rundir.run import RunDir

if TYPE_CHECKING:
    import keras
    import numpy as np

__all__ = ["evaluate", "export", "fit", "load_model", "predict", "train"]


def fit(
    model: keras.Model,
    train: Any,
    eval: Any = None,
    *,
    workdir: str | Path,
    overrides: Mapping[str, Any] | None = None,
    devices: str = "auto",
    callbacks: Iterable[Callable[[dict[str, Any]], object]] = (),
    allow_changes: bool = False,
) -> dict[str, Any]:
    """Trains a compiled Keras model in place of `model.fit`, or resumes the run in `workdir`.

    Args:
        model: Gives the losses, metrics and optimizer. Afterwards it holds the last step's weights.
        train: A tuple of arrays `(x, y)` or `(x, y, sample_weight)`, anything with `len` and
            indexing that gives such tuples or dicts, a `Split`, or an unbatched `tf.data.Dataset`.
            With None, they come from the function that the key `data.train` names.
        eval: The evaluation examples, in any of those forms, or None.
        workdir: The run's folder.
        overrides: Values by key, such as {"train.epochs": 10, "train.batch_size": 128}.
        devices: "auto", "gpu:0,1" for those GPUs, or "cpu:4" for four logical CPUs.
        callbacks: Functions that get a copy of each record, such as `records.append`. Its entry
            "kind" is "train" or "eval". One that raises an error only gets a warning.
        allow_changes: Whether to resume even if the model, the config or the data alters the run.

    Returns:
        The record of the last evaluation, or without `eval` the last training record.

    Raises:
        InputError: If the model, the data or a key is wrong, or `workdir` holds another run.
        KeyboardInterrupt: After an interrupt, once the run has been saved.
    """
    with _python_call():
        run = RunDir(workdir)
        resolved = configs.resolve({"task": tasks.FIT}, _as_typed(overrides))
        if resolved.task != tasks.FIT:
            raise InputError(f"api.fit cannot run the task {resolved.task}. Use api.train.")
        tasks.import_tensorflow_for(resolved)
        from tftrain.fitting import fit_model

        given = {"train": train, "eval": eval}
        data = {name: examples for name, examples in given.items() if examples is not None}
        stop_signal = fit_model(
            model, data, run, resolved, devices, allow_changes=allow_changes, callbacks=callbacks
        )
    if stop_signal:
        raise KeyboardInterrupt
    return _last_record(run.eval) or _last_record(run.train)


def train(
    config: ConfigDict | str | Path,
    workdir: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    devices: str = "auto",
    allow_changes: bool = False,
    callbacks: Iterable[Callable[[dict[str, Any]], object]] = (),
) -> dict[str, Any]:
    """Trains a run, or resumes the one in `workdir`.

    Args:
        config: A ConfigDict, a shipped recipe's name, or a Python file with `get_config()`.
        workdir: The run's folder.
        overrides: Values by key, such as {"train.steps": 100}.
        devices: "auto", "gpu:0,1" for those GPUs, or "cpu:4" for four logical CPUs.
        allow_changes: Whether to resume even if the config or the data alters the run.
        callbacks: Functions that get a copy of each record, such as `records.append`. Its entry
            "kind" is "train" or "eval". One that raises an error only gets a warning.

    Returns:
        The record of the last evaluation, which is empty if there has been none.

    Raises:
        InputError: If the config, the data or a callback is wrong, or `workdir` holds another run.
        KeyboardInterrupt: After an interrupt, once the run has been saved.
    """
    with _python_call():
        run = RunDir(workdir)
        typed = _as_typed(overrides)
        if isinstance(config, str | Path):
            values, recipe = recipe_for(stored_run(run, typed.get(BACKUP_KEY, "")), str(config))
        else:
            values = configs.flatten(config)
            recipe = NOT_SHIPPED
        resolved = configs.resolve(values, typed)
        tasks.import_tensorflow_for(resolved)
        from tftrain.engine.training import trainer

        task = tasks.make_task(resolved)
        stop_signal = trainer.train(
            task, run, devices, allow_changes=allow_changes, recipe=recipe, callbacks=callbacks
        )
    if stop_signal:
        raise KeyboardInterrupt
    return _last_record(run.eval)


def evaluate(
    workdir: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    checkpoint: str | int = "latest",
    devices: str = "auto",
    name: str = "",
    report: str | Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Scores a checkpoint of a run, as the command `evaluate` does.

    Args:
        workdir: The run's folder, or its backup's URL, where no record is stored.
        overrides: Values by key, such as {"eval.crops": 10}. With any, the record is stored
            apart from the run's own.
        checkpoint: "latest", "best" or a step.
        devices: "auto", "gpu:0,1" for those GPUs, or "cpu:4" for four logical CPUs.
        name: Stores the record in eval-NAME/. A new name scores a checkpoint again, as you need
            after a change to the task's `score` or to the evaluation examples.
        report: A folder for a classifier's results by class, and by example with the worst first.
        overwrite: Whether `report` may replace files that tftrain did not write.

    Returns:
        The evaluation's record. A checkpoint that has one already is not scored again.

    Raises:
        InputError: If there is no such run or checkpoint, or an override is wrong.
    """
    with _python_call():
        run = open_run(workdir)
        typed = _as_typed(overrides)
        resolved = configs.resolve_stored(run.read().values, typed)
        folder = variants.folder_for(run, name, typed)
        inputs = inputs_of(resolved, run.path)
        files = EvaluationFiles.named("", str(report or ""), inputs, overwrite=overwrite)
        tasks.import_tensorflow_for(resolved)
        from tftrain.engine.distribute.devices import claim_devices
        from tftrain.engine.inference.daemon import RunScorer

        claimed = claim_devices(devices, trainers_gpus=gpu_claims.in_use(run))
        with (
            contextlib.closing(RunScorer(run, folder, tasks.make_task, typed, claimed)) as scorer,
            keeping_backup(run, resolved.checkpoint.backup, only_news=True),
        ):
            return scorer.score_once(str(checkpoint), files)


def predict(
    workdir: str | Path,
    inputs: Any,
    output: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    checkpoint: str | int = "best",
    devices: str = "auto",
    overwrite: bool = False,
    timeline: bool = False,
    gallery: str | Path | None = None,
    top: int | None = None,
    picture: str | Path | None = None,
) -> dict[str, np.ndarray]:
    """Applies a run's model to unlabelled examples, as the command `predict` does.

    Args:
        workdir: The run's folder, or its backup's URL.
        inputs: A file or a folder of files, or a `Split` whose examples are like those of the
            evaluation, with any label a dummy. A run of `fit` also takes arrays, as
            `model.predict` does, and whatever `fit` takes as data.
        output: Where to write what the command writes. Without it, nothing is written.
        overrides: Values by key, such as {"eval.crops": 10}.
        checkpoint: "best" (or the latest, if none was evaluated), "latest" or a step.
        devices: "auto", "gpu:0,1" for those GPUs, or "cpu:4" for four logical CPUs.
        overwrite: Whether `output` may replace a file that tftrain did not write.
        timeline: Whether to slide over each video, and give its events with their times.
        gallery: A folder of images in which to search for the nearest to each input.
        top: How many matches a search gives each input, if not 10.
        picture: A .png file for a picture of the timeline or of the search.

    Returns:
        The arrays of the task's `predict`, with a row for each readable example, in the order of
        the inputs. "index" holds each row's place among the inputs, and "name" its example's
        name, unless the task has an array of that name. A timeline or a search gives the columns
        of its CSV file.

    Raises:
        InputError: If there is no such run or checkpoint, no input can be read, or `output` may
            not be replaced.
    """
    with _python_call():
        return predict_run(
            open_run(workdir),
            inputs,
            _text_of(output),
            _as_typed(overrides),
            Question(timeline, _text_of(gallery), top, _text_of(picture)),
            checkpoint=str(checkpoint),
            devices=devices,
            overwrite=overwrite,
        )


def export(
    workdir: str | Path,
    format: str,
    output: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    checkpoint: str | int = "best",
    overwrite: bool = False,
) -> Path:
    """Writes a run's model for deployment and tests it, as the command `export` does.

    Args:
        workdir: The run's folder, or its backup's URL.
        format: "savedmodel", "keras", "safetensors", "litert" or "onnx".
        output: A folder for a SavedModel, and a file for the rest.
        overrides: Values by key, such as {"data.crop": 256}.
        checkpoint: "best" (or the latest, if none was evaluated), "latest" or a step.
        overwrite: Whether `output` may replace a file that tftrain did not write.

    Returns:
        The export's absolute path.

    Raises:
        InputError: If there is no such run or checkpoint, the model does not fit the format, or
            `output` may not be replaced.
    """
    with _python_call():
        return export_run(
            open_run(workdir),
            format,
            str(output),
            _as_typed(overrides),
            checkpoint=str(checkpoint),
            overwrite=overwrite,
        )


def load_model(
    path: str | Path, overrides: Mapping[str, Any] | None = None, *, checkpoint: str | int = "best"
) -> keras.Model:
    """Loads the Keras model of a run, or of a .keras export.

    Args:
        path: The run's folder, its backup's URL, or the .keras file.
        overrides: Of a run, values by key, such as {"model.name": "my_module:build"}.
        checkpoint: Of a run, "best" (or the latest, if none was evaluated), "latest" or a step.

    Returns:
        The model, with the weights that evaluation uses. The run's data is not needed.

    Raises:
        InputError: If there is no such run or checkpoint.
    """
    if Path(path).suffix == ".keras" and Path(path).is_file():
        runtime.import_tensorflow()
        import keras

        from tftrain import layers
        from tftrain.engine.distribute.devices import grow_gpu_memory

        grow_gpu_memory()
        layers.register_all()
        return keras.saving.load_model(path)
    with _python_call():
        run = open_run(path, "path")
        resolved = configs.resolve_stored(run.read().values, _as_typed(overrides))
        tasks.import_tensorflow_for(resolved)
        from tftrain.engine.distribute.devices import grow_gpu_memory
        from tftrain.engine.inference.restored import RestoredModel

        grow_gpu_memory()
        # On a GPU, Keras compiles `predict` with XLA, which cannot read variables on the CPU.
        return RestoredModel(tasks.make_task(resolved), run, str(checkpoint), device="").model()


def _last_record(folder: Path) -> dict[str, Any]:
    records = Records(folder).read()
    return records[max(records)] if records else {}


def _text_of(path: str | Path | None) -> str | None:
    return None if path is None else str(path)


def _python_call() -> contextlib.AbstractContextManager[None]:
    """Shows the log, and has the block's messages name arguments in place of flags."""
    console.show_log()
    return advice.for_python()


def _as_typed(overrides: Mapping[str, Any] | None) -> dict[str, str]:
    """Returns the overrides as the text of --config.KEY flags, with every digit of a number."""
    typed = {}
    for name, value in (overrides or {}).items():
        items = value if isinstance(value, list | tuple) else [value]
        typed[name] = ",".join(str(item) for item in items)
    return typed
