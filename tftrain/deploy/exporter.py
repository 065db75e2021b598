"""Writes an export, which takes its place only once it has given the live model's outputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tftrain.console import log
from tftrain.deploy.description import describe
from tftrain.deploy.formats import FORMATS
from tftrain.deploy.serving import Serving
from tftrain.engine.inference.restored import RestoredModel
from tftrain.errors import RunError
from tftrain.outputs import write_json
from tftrain.rundir import forms
from tftrain.rundir.destination import Destination
from tftrain.task import Arrays

_TOLERANCE = 1e-4  # Of an output's largest value, or of 1 if that is less.


def export(restored: RestoredModel, format_name: str, output: Destination) -> None:
    """Writes the model in one of `FORMATS`, with its class names and its description."""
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
        write_json(forms.classes_file(draft), list(restored.task.classes))
        description = describe(serving, format_name)
        write_json(forms.description_file(draft), description)
    log.info(f"Wrote {output.path}, which is within {difference:.1g} of the live model.")
    if "note" not in description:
        _log_tensors("Input", description["inputs"])
        _log_tensors("Output", description["outputs"])
    if any_size := description.get("any_size"):
        _log_tensors(f"Signature {any_size['signature']}, input", any_size["inputs"])
    log.info(f"How to serve it is in {forms.description_file(output.path)}")


def _log_tensors(title: str, tensors: Mapping[str, Any]) -> None:
    for name, tensor in tensors.items():
        batch_size, *sizes = tensor["shape"]
        shape = [batch_size or "batch", *("any" if size is None else size for size in sizes)]
        log.info(f"{title} {name}: {tensor['dtype']} [{', '.join(map(str, shape))}]")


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
