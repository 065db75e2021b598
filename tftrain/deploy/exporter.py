"""Writes an export, which takes its place only once it has given the live model's outputs."""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

from tftrain.console import log
from tftrain.deploy.formats import FORMATS
from tftrain.deploy.serving import Serving
from tftrain.engine.inference.restored import RestoredModel
from tftrain.errors import RunError
from tftrain.outputs import write_json
from tftrain.rundir import files
from tftrain.task import Arrays

_TOLERANCE = 1e-4  # Of an output's largest value, or of 1 if that is less.


def export(restored: RestoredModel, format_name: str, output: Path) -> None:
    """Writes the model in one of `FORMATS`, and its class names beside it."""
    serving = Serving(restored)
    with files.writing(output, tf.errors.OpError):
        difference = _write_tested(serving, format_name, output)
        if output.is_dir():
            classes_file = output / "classes.json"
        else:
            classes_file = output.with_suffix(".classes.json")
        write_json(classes_file, list(restored.task.classes))
    log.info(
        f"Wrote {output}, which is within {difference:.1g} of the live model. "
        f"Classes: {classes_file}"
    )
    if format_name == "savedmodel":
        _log_signature(serving, batch_size="batch")
    elif format_name == "litert":
        _log_signature(serving, batch_size="1")


def _write_tested(serving: Serving, format_name: str, output: Path) -> float:
    """Writes a draft, tests it and moves it into place. Returns how far its outputs are off."""
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=output.parent) as scratch:
        draft = Path(scratch) / f"model{output.suffix}"
        difference = _largest_difference(serving.expected, FORMATS[format_name](serving, draft))
        if not difference <= _TOLERANCE:  # Written so, because it may be NaN.
            raise RunError(
                f"The {format_name} export differs from the live model by {difference:.2g}, so it "
                "was not written. Try another --format."
            )
        if output.is_dir():
            output.rename(Path(scratch) / "earlier")  # No folder can be renamed over a full one.
        draft.replace(output)
    return difference


def _log_signature(serving: Serving, batch_size: str) -> None:
    for title, arrays in (("Input", serving.example), ("Output", serving.expected)):
        for name, array in arrays.items():
            shape = ", ".join(str(size) for size in (batch_size, *array.shape[1:]))
            log.info(f"{title} {name}: {array.dtype} [{shape}]")


def _largest_difference(expected: Arrays, actual: Arrays) -> float:
    differences = []
    for name, array in expected.items():
        values = array.astype(float)
        scale = max(np.abs(values).max(), 1)
        differences.append(np.abs(values - actual[name]).max() / scale)
    return float(np.max(differences))
