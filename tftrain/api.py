"""Training, evaluation and loading from Python, as in a notebook. Errors are `InputError`s."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from tftrain import config as configs
from tftrain import console, runtime, tasks
from tftrain.rundir import gpu_claims, variants
from tftrain.rundir.origin import NOT_SHIPPED, recipe_for
from tftrain.rundir.records import Records
from tftrain.rundir.run import RunDir

if TYPE_CHECKING:
    import keras

__all__ = ["evaluate", "load_model", "train"]


def train(
    config: ConfigDict | str | Path,
    workdir: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    devices: str = "auto",
) -> dict[str, Any]:
    """Trains a run, or resumes the one in `workdir`.

    Args:
        config: A ConfigDict, a shipped recipe's name, or a Python file with `get_config()`.
        workdir: The run's folder.
        overrides: Values by key, such as {"train.steps": 100}.
        devices: "auto", "gpu:0,1" for those GPUs, or "cpu:4" for four logical CPUs.

    Returns:
        The record of the last evaluation, which is empty if there has been none.

    Raises:
        InputError: If the config or the data is wrong, or `workdir` holds another run.
        KeyboardInterrupt: After an interrupt, once the run has been saved.
    """
    console.show_log()
    run = RunDir(workdir, "workdir")
    if isinstance(config, str | Path):
        values, recipe = recipe_for(run, str(config))
    else:
        values = configs.flatten(config)
        recipe = NOT_SHIPPED
    resolved = configs.resolve(values, _as_typed(overrides))
    tasks.import_tensorflow_for(resolved.task)
    from tftrain.engine.training import trainer

    stop_signal = trainer.train(tasks.make_task(resolved), run, devices, recipe=recipe)
    if stop_signal:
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
    """Scores a checkpoint of a run, as the command `evaluate` does.

    Args:
        workdir: The run's folder.
        overrides: Values by key, such as {"eval.crops": 10}. With any, the record is stored
            apart from the run's own.
        checkpoint: "latest", "best" or a step.
        devices: "auto", "gpu:0,1" for those GPUs, or "cpu:4" for four logical CPUs.

    Returns:
        The evaluation's record. A checkpoint that has one already is not scored again.

    Raises:
        InputError: If there is no such run or checkpoint, or an override is wrong.
    """
    console.show_log()
    run = RunDir(workdir, "workdir")
    typed = _as_typed(overrides)
    tasks.import_tensorflow_for(configs.resolve(run.read().values, typed).task)
    from tftrain.engine.distribute.devices import claim_devices
    from tftrain.engine.inference.daemon import RunScorer

    folder = variants.folder_for(run, "", typed)
    claimed = claim_devices(devices, trainers_gpus=gpu_claims.in_use(run))
    with contextlib.closing(RunScorer(run, folder, tasks.make_task, typed, claimed)) as scorer:
        return scorer.score_once(str(checkpoint))


def load_model(path: str | Path, *, checkpoint: str | int = "best") -> keras.Model:
    """Loads the Keras model of a run, or of a .keras export.

    Args:
        path: The run's folder, or the .keras file.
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
    console.show_log()
    run = RunDir(path, "path")
    resolved = configs.resolve(run.read().values)
    tasks.import_tensorflow_for(resolved.task)
    from tftrain.engine.distribute.devices import grow_gpu_memory
    from tftrain.engine.inference.restored import RestoredModel

    grow_gpu_memory()
    # On a GPU, Keras compiles `predict` with XLA, which cannot read variables on the CPU.
    return RestoredModel(tasks.make_task(resolved), run, str(checkpoint), device="").model()


def _as_typed(overrides: Mapping[str, Any] | None) -> dict[str, str]:
    """Returns the overrides as the text of --config.KEY flags, with every digit of a number."""
    typed = {}
    for name, value in (overrides or {}).items():
        items = value if isinstance(value, list | tuple) else [value]
        typed[name] = ",".join(str(item) for item in items)
    return typed
