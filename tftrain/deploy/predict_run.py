"""The work of `predict` and `api.predict`. TensorFlow loads only once the paths have passed."""

import dataclasses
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
from tftrain.inquiry import Inquiry
from tftrain.outputs import is_csv, is_npz, write_table
from tftrain.rundir import gpu_claims
from tftrain.rundir.destination import Destination, inputs_of
from tftrain.rundir.pictures import picture_file, save_picture
from tftrain.rundir.run import RunDir
from tftrain.task import Arrays

_USUAL_TOP = 10
_MAX_TOP = 10**6


@dataclasses.dataclass(frozen=True)
class Question:
    """What is asked in place of an answer for each example. The fields are the flags' values."""

    timeline: bool = False
    gallery: str | None = None
    top: int | None = None
    picture: str | None = None

    @property
    def is_asked(self) -> bool:
        """Whether it is a timeline or a search."""
        return self.timeline or self.gallery is not None

    def check(self) -> None:
        """Refuses flags that do not go together."""
        if self.timeline and self.gallery is not None:
            raise InputError("--timeline is for videos, and --gallery for images. Leave one out.")
        if self.top is not None and self.gallery is None:
            raise InputError("--top counts a search's matches. Add --gallery=DIR, or leave it out.")
        if self.top is not None and not (isinstance(self.top, int) and 1 <= self.top <= _MAX_TOP):
            raise InputError(f"--top is {self.top}. Give a whole number from 1 to {_MAX_TOP:,}.")
        if self.picture is not None and not self.is_asked:
            raise InputError("--picture shows a timeline or a search. Add --timeline or --gallery.")


def predict_run(
    run: RunDir,
    inputs: object,
    output: str | None,
    overrides: Mapping[str, str],
    question: Question,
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
        question: asks for a timeline or a search, or for neither.
        checkpoint: "best", "latest" or a step.
        devices: as `--devices` names them.
        overwrite: whether to replace a file that tftrain did not write.

    Returns:
        What the task's `predict` gave for each readable example, with its "index" and "name". Of a
        timeline or a search, the columns of its table.
    """
    question.check()
    if isinstance(inputs, str | os.PathLike):
        inputs = _existing_path(os.fspath(inputs), "--input")
    elif question.is_asked:
        raise InputError("A timeline or a search reads files. Pass a path as --input.")
    gallery = None if question.gallery is None else _existing_path(question.gallery, "--gallery")
    # Each file is read once, and would only evict others from the cache.
    resolved = config.without_cache(config.resolve_stored(run.read().values, overrides))
    protected = inputs_of(resolved, run.path)
    protected += [path for path in (inputs, gallery) if isinstance(path, Path)]
    destination = None
    if output is not None:
        destination = _checked_destination(
            output, resolved, protected, question, overwrite=overwrite
        )
    picture = None
    if question.picture is not None:
        picture = picture_file(question.picture, "--picture", protected, overwrite=overwrite)
        picture.check_replaceable()
        searched = [path for path in (inputs, gallery) if gallery and isinstance(path, Path)]
        if any(picture.path.is_relative_to(path.resolve()) for path in searched):
            raise InputError(
                f"--picture is {picture.path}, among the searched images. Move it out."
            )

    tasks.import_tensorflow_for(resolved)
    from tftrain.engine.distribute.cluster import Cluster
    from tftrain.engine.distribute.devices import claim_devices
    from tftrain.engine.inference.restored import RestoredModel
    from tftrain.engine.inference.unlabelled import predict_split

    cluster = Cluster(claim_devices(devices, trainers_gpus=gpu_claims.in_use(run)))
    task = tasks.make_task(resolved)
    restored = RestoredModel(task, run, checkpoint)
    if question.is_asked:
        assert isinstance(inputs, Path)
        top = question.top or _USUAL_TOP
        inquiry = task._search(inputs, gallery, top) if gallery else task._timeline(inputs)
        predictions = predict_split(
            restored, inquiry.split, cluster, in_order=inquiry.is_sequential
        )
        return _answer(inquiry, predictions, destination, picture)

    split = task.open_inputs(inputs) if isinstance(inputs, Path) else task._open_objects(inputs)
    predictions = predict_split(restored, split, cluster)
    if destination:
        with destination.writing() as draft:
            task.write_answers(predictions, split, draft)
        count = f"{len(predictions['index']):,} of {len(split):,} {task.unit}"
        log.info(f"The predictions for {count} are in {destination.path}")
    task._review_inputs(predictions, split)
    names = np.array([split.name(index) for index in predictions["index"]])
    return {"name": names} | predictions


def _answer(
    inquiry: Inquiry, predictions: Arrays, table: Destination | None, picture: Destination | None
) -> Arrays:
    """Writes the files that are wanted, and returns the table's columns."""
    rows = list(inquiry.rows(predictions))
    if table:
        with table.writing() as draft:
            write_table(draft, inquiry.columns, rows)
        log.info(f"The {inquiry.unit} are in {table.path}: {len(rows):,} in all.")
    if picture:
        save_picture(inquiry.draw(predictions), picture)
    return {
        name: np.array([row[column] for row in rows]) for column, name in enumerate(inquiry.columns)
    }


def _existing_path(text: str, flag: str) -> Path:
    if not text:
        raise InputError(f"{flag} is missing. Name a file or a folder.")
    path = find_in_store(text, flag) if stores.is_url(text) else local_path(text, flag)
    if not path.exists():
        raise InputError(f"{flag} is {path}, which does not exist.")
    return path


def _checked_destination(
    output: str, resolved: ConfigDict, protected: list[Path], question: Question, *, overwrite: bool
) -> Destination:
    spec = spec_of(resolved.task)
    is_folder = spec.predicts_to_folder and not question.is_asked
    is_built_in = tasks.is_built_in(resolved.task)
    destination = Destination(
        output,
        "--output",
        is_folder=is_folder,
        overwrite=overwrite,
        inputs=protected,
        has_any_form=not is_built_in,
    )
    if question.is_asked or (is_built_in and not is_folder):
        # Both refuse now, and not after the work.
        if question.is_asked or not (spec.predicts_arrays and is_npz(destination.path)):
            is_csv(destination.path)
        destination.check_replaceable()
    return destination
