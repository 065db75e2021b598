"""Goes through all that training would, and does not stop at the first fault."""

import contextlib

import numpy as np

from tftrain import canvas
from tftrain.audit import reading, values
from tftrain.audit.diagram import model_diagram
from tftrain.audit.warnings import distinct_warnings
from tftrain.console import log
from tftrain.data import faults
from tftrain.data.copies import warn_of_copies
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.distribute.devices import claim_devices
from tftrain.engine.training.plan import describe_plan, describe_split, warn_of_futile_settings
from tftrain.engine.training.resume import initial_weights
from tftrain.engine.training.setup import TrainingSetup
from tftrain.errors import InputError, UnreadableError
from tftrain.rundir.destination import Destination
from tftrain.rundir.pictures import save_picture
from tftrain.sampling import Stream, generator
from tftrain.task import Split, Task, open_split

_SHEET_EXAMPLES = 24
_WIDE_TILE_PIXELS = 250
_MAX_FAULTS_SHOWN = 40


def check(
    task: Task,
    devices: str,
    *,
    read: bool,
    contact_sheet: Destination | None,
    diagram: Destination | None,
    earlier_warnings: int = 0,
) -> None:
    """Reports on the data and the run, and draws the pictures that have a path.

    Args:
        task: The task, whose config must evaluate.
        devices: The value of --devices.
        read: Whether every example is read, and not only listed.
        contact_sheet: The file for a picture of training examples.
        diagram: The file for a picture of the model.
        earlier_warnings: How many warnings reading the config gave.

    Raises:
        InputError: At the end, with every fault that would stop training.
    """
    towers = task.config.train.batch_size // task.config.train.tower_size
    cluster = Cluster(claim_devices(devices, towers))
    with distinct_warnings() as warnings, faults.collecting() as errors:
        splits = _open_splits(task)
        if read:
            _read_examples(task, splits)
        setup = None
        if splits.keys() == {"train", "eval"}:
            threads = task.config.data.threads
            warn_of_copies(splits["train"], splits["eval"], threads, by_content=read)
            with faults.skippable():
                setup = _build_run(task, cluster, splits)
        if contact_sheet and "train" in splits:
            _save_picture(_draw_contact_sheet(task, splits["train"]), contact_sheet)
        if diagram and setup:
            _save_picture(model_diagram(setup.network), diagram)
    _conclude(list(dict.fromkeys(errors)), earlier_warnings + len(warnings), has_read=read)


def _conclude(errors: list[str], warning_count: int, *, has_read: bool) -> None:
    warnings = "1 warning above" if warning_count == 1 else f"{warning_count:,} warnings above"
    if errors:
        lines = errors[:_MAX_FAULTS_SHOWN]
        if len(errors) > _MAX_FAULTS_SHOWN:
            lines.append(f"and {len(errors) - _MAX_FAULTS_SHOWN:,} more")
        see_also = f"\nSee also the {warnings}." if warning_count else ""
        raise InputError("Training would fail:\n  " + "\n  ".join(lines) + see_also)
    if warning_count:
        log.info(f"Training can start, but see the {warnings}.")
    else:
        log.info("No faults found." if has_read else "No faults found, but no example was read.")


def _open_splits(task: Task) -> dict[str, Split]:
    splits = {}
    for name in ("train", "eval"):
        with faults.skippable():
            split = open_split(task, name)
            log.info(describe_split(name, split, task.unit))
            if not len(split):
                raise InputError(f"The {name} split is empty. Check data.root and data.{name}.")
            splits[name] = split
    if splits:
        reading.count_classes(splits, task.classes)
    return splits


def _read_examples(task: Task, splits: dict[str, Split]) -> None:
    data = task.config.data
    for name, split in splits.items():
        unreadable = reading.read_all(name, split, data.threads)
        with faults.skippable():
            reading.require_readable(name, unreadable, len(split), data.max_unreadable)
        values.report_values(name, split, task.config.seed)
        for line in split._summary_for_check():
            log.info(f"{name}: {line}")


def _build_run(task: Task, cluster: Cluster, splits: dict[str, Split]) -> TrainingSetup:
    # The splits are open already. Listing them again would be slow, and repeat their faults.
    task.open_split = splits.__getitem__  # type: ignore[method-assign, assignment]
    from_weights = {}
    with faults.skippable():  # Missing weights must not hide the plan and its faults.
        from_weights = task._keys_from_weights(task.config.init.weights, stored=None)
    setup = TrainingSetup(task, cluster, from_weights=from_weights)
    assert setup.evaluator
    with contextlib.closing(setup.evaluator):
        log.info(describe_plan(setup))
        log.info(setup.evaluator.describe_metric())
    warn_of_futile_settings(setup)
    with faults.skippable():
        initial_weights(setup)
    return setup


def _draw_contact_sheet(task: Task, split: Split) -> np.ndarray | None:
    tiles = []
    for slot, index in enumerate(canvas.evenly_spaced(len(split), _SHEET_EXAMPLES)):
        with contextlib.suppress(UnreadableError):
            example = split.load(index, generator(task.config.seed, Stream.AUGMENT, 0, slot))
            tile = task.draw_example(example)
            if tile is not None:
                tiles.append(canvas.named(tile, split.name(index), min_width=0))
    if not tiles:
        return None
    columns = 6 if tiles[0].shape[1] < _WIDE_TILE_PIXELS else 4
    return canvas.grid(tiles, columns)


def _save_picture(picture: np.ndarray | None, file: Destination) -> None:
    if picture is None:
        log.warning(f"{file.path} was not written: the task's draw_example gave no picture.")
        return
    # A refused picture must not hide the faults of the data.
    with faults.skippable():
        save_picture(picture, file)
