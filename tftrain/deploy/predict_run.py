"""The work of `predict` and `api.predict`. TensorFlow loads only once the paths have passed."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from tftrain import config, stores, tasks
from tftrain.config.rules import local_path
from tftrain.config.task_spec import spec_of
from tftrain.console import log
from tftrain.data.store_paths import find_in_store
from tftrain.errors import InputError
from tftrain.outputs import is_csv
from tftrain.rundir import gpu_claims
from tftrain.rundir.destination import Destination, inputs_of
from tftrain.rundir.run import RunDir
from tftrain.task import Arrays


def predict_run(
    run: RunDir,
    inputs: object,
    output: str | None,
    overrides: Mapping[str, str],
    *,
    checkpoint: str,
    devices: str,
    overwrite: bool,
) -> Arrays:
    """Applies a run's model to unlabelled examples.

    Args:
        run: the work directory.
        inputs: a file or folder for the task to list, or examples that are in memory.
        output: where the task writes its answers, or None to write nothing.
        overrides: config keys that differ from the run's own, as typed.
        checkpoint: "best", "latest" or a step.
        devices: as `--devices` names them.
        overwrite: whether to replace a file that tftrain did not write.

    Returns:
        What the task's `predict` gave for each readable example, with its "index" and "name".
    """
    if isinstance(inputs, str | os.PathLike):
        inputs = _existing_path(os.fspath(inputs))
    # Each file is read once, and would only evict others from the cache.
    resolved = config.without_cache(config.resolve_stored(run.read().values, overrides))
    destination = None
    if output is not None:
        protected = inputs_of(resolved, run.path)
        if isinstance(inputs, Path):
            protected.append(inputs)
        destination = _checked_destination(output, resolved, protected, overwrite=overwrite)

    tasks.import_tensorflow_for(resolved)
    from tftrain.engine.distribute.cluster import Cluster
    from tftrain.engine.distribute.devices import claim_devices
    from tftrain.engine.inference.restored import RestoredModel
    from tftrain.engine.inference.unlabelled import predict_split

    cluster = Cluster(claim_devices(devices, trainers_gpus=gpu_claims.in_use(run)))
    task = tasks.make_task(resolved)
    restored = RestoredModel(task, run, checkpoint)
    split = task.open_inputs(inputs) if isinstance(inputs, Path) else task._open_objects(inputs)
    predictions = predict_split(restored, split, cluster)
    if destination:
        with destination.writing() as draft:
            task.write_answers(predictions, split, draft)
        count = f"{len(predictions['index']):,} of {len(split):,} {task.unit}"
        log.info(f"The predictions for {count} are in {destination.path}")
    names = np.array([split.name(index) for index in predictions["index"]])
    return {"name": names} | predictions


def _existing_path(text: str) -> Path:
    if not text:
        raise InputError("--input is missing. Name a file or a folder.")
    path = find_in_store(text, "--input") if stores.is_url(text) else local_path(text, "--input")
    if not path.exists():
        raise InputError(f"--input is {path}, which does not exist.")
    return path


def _checked_destination(
    output: str, resolved: ConfigDict, protected: list[Path], *, overwrite: bool
) -> Destination:
    is_folder = spec_of(resolved.task).predicts_to_folder
    is_built_in = tasks.is_built_in(resolved.task)
    destination = Destination(
        output,
        "--output",
        is_folder=is_folder,
        overwrite=overwrite,
        inputs=protected,
        has_any_form=not is_built_in,
    )
    if is_built_in and not is_folder:
        # Both refuse now, and not after the work.
        is_csv(destination.path)
        destination.check_replaceable()
    return destination
