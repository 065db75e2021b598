"""An export takes its place only after it has given the live model's outputs."""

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


def export(trained: RestoredModel, kind: str, output: Path) -> None:
    serving = Serving(trained)
    with files.writing(output, tf.errors.OpError):
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=output.parent) as scratch:
            draft = Path(scratch) / f"model{output.suffix}"
            gap = _largest_gap(serving.expected, FORMATS[kind](serving, draft))
            if not gap <= _TOLERANCE:
                raise RunError(
                    f"The {kind} export differs from the live model by {gap:.2g}, so it was not "
                    "written. Try another --format."
                )
            if output.is_dir():
                output.rename(Path(scratch) / "earlier")
            draft.replace(output)
        names = output / "classes.json" if output.is_dir() else output.with_suffix(".classes.json")
        write_json(names, list(trained.task.classes))
    log.info(f"Wrote {output}, which is within {gap:.1g} of the live model. Classes: {names}")
    if kind in ("savedmodel", "litert"):
        batch = "batch" if kind == "savedmodel" else 1
        for title, arrays in (("Input", serving.example), ("Output", serving.expected)):
            for name, x in arrays.items():
                log.info(
                    f"{title} {name}: {x.dtype} [{', '.join(map(str, (batch, *x.shape[1:])))}]"
                )


def _largest_gap(expected: Arrays, found: Arrays) -> float:
    gaps = [
        np.abs(x.astype(float) - found[name]).max() / max(np.abs(x.astype(float)).max(), 1)
        for name, x in expected.items()
    ]
    return float(np.max(gaps))
