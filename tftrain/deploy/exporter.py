"""Writes an export, which takes its place only once it has given the live model's outputs."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from tftrain.console import log
from tftrain.deploy.formats import FORMATS
from tftrain.deploy.serving import Serving
from tftrain.engine.inference.restored import RestoredModel
from tftrain.errors import RunError
from tftrain.outputs import write_json
from tftrain.rundir.destination import Destination
from tftrain.task import Arrays

_TOLERANCE = 1e-4  # Of an output's largest value, or of 1 if that is less.


def export(restored: RestoredModel, format_name: str, output: Destination) -> None:
    """Writes the model in one of `FORMATS`, and its class names beside it."""
    serving = Serving(restored)
    is_folder = format_name == "savedmodel"
    drafting = output.replacing_folder if is_folder else output.writing
    with drafting(tf.errors.OpError) as draft:
        difference = _largest_difference(serving.expected, FORMATS[format_name](serving, draft))
        if not difference <= _TOLERANCE:  # Written so, because it may be NaN.
            raise RunError(
                f"The {format_name} export differs from the live model by {difference:.2g}, so it "
                "was not written. Try another --format."
            )
        write_json(_classes_file(draft), list(restored.task.classes))
    classes = f" Classes: {_classes_file(output.path)}" if restored.task.classes else ""
    log.info(f"Wrote {output.path}, which is within {difference:.1g} of the live model.{classes}")
    if format_name == "savedmodel":
        _log_signature(serving, batch_size="batch")
    elif format_name == "litert":
        _log_signature(serving, batch_size="1")


def _classes_file(model: Path) -> Path:
    return model / "classes.json" if model.is_dir() else model.with_suffix(".classes.json")


def _log_signature(serving: Serving, batch_size: str) -> None:
    for title, arrays in (("Input", serving.example), ("Output", serving.expected)):
        for name, array in arrays.items():
            shape = ", ".join(str(size) for size in (batch_size, *array.shape[1:]))
            log.info(f"{title} {name}: {array.dtype} [{shape}]")


def _largest_difference(expected: Arrays, actual: Arrays) -> float:
    differences = []
    for name, array in expected.items():
        if array.dtype == object:  # Text, which must be equal.
            differences.append(0.0 if np.array_equal(array, actual[name]) else np.inf)
            continue
        values = array.astype(float)
        scale = max(np.abs(values).max(), 1)
        differences.append(np.abs(values - actual[name]).max() / scale)
    return float(np.max(differences))
