"""Goes through all that training would, and does not stop at the first fault."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from tftrain import canvas
from tftrain.audit import reading
from tftrain.audit.diagram import model_diagram
from tftrain.console import log
from tftrain.data import faults
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.distribute.devices import claim_devices
from tftrain.engine.training.plan import describe_plan
from tftrain.engine.training.resume import initial_weights
from tftrain.engine.training.setup import TrainingSetup
from tftrain.errors import InputError, UnreadableError
from tftrain.sampling import Stream, generator
from tftrain.task import Split, Task

_SHEET_EXAMPLES = 24
_MOST_FAULTS = 200


def check(task: Task, devices: str, read: bool, sheet: Path | None, diagram: Path | None) -> None:
    """Raises `InputError` at the end, with every fault that would stop training."""
    train, parts = task.config.train, None
    cluster = Cluster(claim_devices(devices, train.batch_size // train.tower_size))
    with _counting_warnings() as warnings, faults.collecting() as errors:
        splits = _open_splits(task)
        if read:
            _read(task, splits)
        if len(splits) == 2:
            with faults.skippable():
                parts = _build(task, cluster, splits)
        if sheet and "train" in splits:
            _save(_contact_sheet(task, splits["train"]), sheet)
        if diagram and parts:
            _save(model_diagram(parts.network), diagram)
    remark = f"{len(warnings):,} warning{'s' * (len(warnings) > 1)} above"
    if found := list(dict.fromkeys(errors)):
        lines = [*found[:_MOST_FAULTS], f"and {len(found) - _MOST_FAULTS:,} more"][: len(found)]
        also = f"\nSee also the {remark}." if warnings else ""
        raise InputError("Training would fail:\n  " + "\n  ".join(lines) + also)
    log.info(f"Training can start, but see the {remark}." if warnings else "No faults found.")


def _open_splits(task: Task) -> dict[str, Split]:
    splits = {}
    for name in ("train", "eval"):
        with faults.skippable():
            split = task.open_split(name)
            log.info(f"{name}: {len(split):,} {task.unit}, from {split.describe()}")
            if not len(split):
                raise InputError(f"The {name} split is empty. Check data.root and data.{name}.")
            splits[name] = split
    if splits:
        reading.count_classes(splits, task.classes)
    return splits


def _read(task: Task, splits: dict[str, Split]) -> None:
    data = task.config.data
    for name, split in splits.items():
        count = reading.read_all(name, split, data.threads)
        if count == len(split) or (name == "train" and count > data.max_unreadable * len(split)):
            limit = f", more than data.max_unreadable ({data.max_unreadable:g})" * (name == "train")
            message = f"{count:,} of {len(split):,} {name} examples are unreadable{limit}."
            faults.raise_or_collect(InputError(f"{message} Mend or remove the files named above."))
    if len(splits) == 2:
        reading.find_copies(splits["train"], splits["eval"], data.threads)


def _build(task: Task, cluster: Cluster, splits: dict[str, Split]) -> TrainingSetup:
    task.open_split = splits.__getitem__  # type: ignore[method-assign, assignment]
    parts = TrainingSetup(task, cluster)
    assert parts.evaluator
    parts.evaluator.close()
    log.info(describe_plan(parts))
    with faults.skippable():
        initial_weights(parts)
    return parts


def _contact_sheet(task: Task, split: Split) -> np.ndarray | None:
    tiles = []
    for slot, index in enumerate(canvas.spread(len(split), _SHEET_EXAMPLES)):
        with contextlib.suppress(UnreadableError):
            example = split.load(index, generator(task.config.seed, Stream.AUGMENT, 0, slot))
            tiles.append(task.draw_example(example))
    drawn = [tile for tile in tiles if tile is not None]
    return canvas.grid(drawn, 6 if drawn[0].shape[1] < 250 else 4) if drawn else None


def _save(picture: np.ndarray | None, path: Path) -> None:
    if picture is None:
        log.warning(f"{path} was not written: the task's draw_example gave no picture.")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture).save(path)
    log.info(f"Wrote {path}")


@contextlib.contextmanager
def _counting_warnings() -> Iterator[set[str]]:
    """It also holds back a warning that has been shown already."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        count = len(seen)
        seen.add(record.getMessage())
        return len(seen) > count

    log.addFilter(is_new)
    try:
        yield seen
    finally:
        log.removeFilter(is_new)
