"""TensorBoard events."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.compat.proto import summary_pb2
from tensorboard.plugins.hparams import api as hparams
from tensorboard.plugins.pr_curve import metadata as pr_curves
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.util.tensor_util import make_tensor_proto

from tftrain.config.key import as_typed
from tftrain.metrics.analysis import THRESHOLDS, Analysis, Curve
from tftrain.rundir import files
from tftrain.rundir.records import Record
from tftrain.task import Arrays

_MAX_CURVES = 20
_MAX_MISTAKES = 50


class Summaries:
    """The event file of one process in one folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        with files.writing(folder, tf.errors.OpError):
            self._writer = tf.summary.create_file_writer(str(folder))

    def scalars(self, record: Record) -> None:
        """Adds a point to the curve of each number in a record."""
        # As one event: `tf.summary.scalar` takes as long for each number as a small step does.
        points = [
            scalar_pb(name, float(value)).SerializeToString()
            for name, value in record.items()
            if name != "step" and isinstance(value, int | float)
        ]
        with self._writing(), tf.device("CPU:0"):
            tf.summary.experimental.write_raw_pb(points, step=record["step"])

    def pictures(self, pictures: Arrays, step: int) -> None:
        """Adds named pictures, each uint8 [height, width, 3]."""
        with self._writing():
            for name, picture in pictures.items():
                tf.summary.image(name, picture[None], step=step)

    def analysis(self, analysis: Analysis, step: int) -> None:
        """Adds precision-recall curves, and the worst mistakes as text that can be copied."""
        curves = {"precision_recall": analysis.curve_of_all()}
        for name, curve in analysis.curves(_MAX_CURVES).items():
            curves[f"precision_recall/{name}"] = curve
        events = [_curve_summary(tag, curve) for tag, curve in curves.items()]
        with self._writing(), tf.device("CPU:0"):
            tf.summary.experimental.write_raw_pb(events, step=step)
        lines = [
            f"{mistake.name}  true: {', '.join(mistake.labels)}  "
            f"{mistake.decisive}: {mistake.score:.3f}"
            for mistake in analysis.mistakes(_MAX_MISTAKES)
        ]
        self.text("worst_mistakes", "\n".join(lines) or "There are none.", step)

    def histograms(self, values: Mapping[str, Any], step: int) -> None:
        """Adds a histogram of each named array."""
        with self._writing():
            for name, value in values.items():
                tf.summary.histogram(name, value, step=step)

    def text(self, name: str, text: str, step: int) -> None:
        """Adds a text, to be shown as it is."""
        # As an indented code block, nothing in the user's text is read as Markdown or HTML.
        block = "".join(f"    {line}\n" for line in text.splitlines())
        with self._writing():
            tf.summary.text(name, block.encode(errors="backslashreplace"), step=step)

    def graph(self, graph: tf.Graph) -> None:
        """Adds a graph of operations."""
        with self._writing():
            tf.summary.graph(graph)

    def hyperparameters(self, values: Mapping[str, Any]) -> None:
        """Adds config values. TensorBoard pairs them with the scalars in and below the folder."""
        hyperparameters = {name: _as_hyperparameter(value) for name, value in values.items()}
        escaped_name = ascii(self._folder.name)[1:-1]  # Without the quotes.
        with self._writing():
            hparams.hparams(hyperparameters, trial_id=escaped_name)

    def close(self) -> None:
        """Closes the event file."""
        self._writer.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with files.writing(self._folder, tf.errors.OpError), self._writer.as_default():
            yield
            self._writer.flush()


def _curve_summary(tag: str, curve: Curve) -> bytes:
    true_positives, false_positives = curve
    true_negatives = false_positives[0] - false_positives
    false_negatives = true_positives[0] - true_positives
    rows = [*curve, true_negatives, false_negatives, curve.precision, curve.recall]
    tag = tag.encode(errors="backslashreplace").decode()
    summary = summary_pb2.Summary()
    summary.value.add(
        tag=tag,
        metadata=pr_curves.create_summary_metadata(tag, "", THRESHOLDS),
        tensor=make_tensor_proto(np.array(rows, np.float32)),
    )
    serialized: bytes = summary.SerializeToString()
    return serialized


def _as_hyperparameter(value: Any) -> int | float | str:
    """TensorBoard takes only numbers and valid UTF-8, which a path need not be."""
    if isinstance(value, int | float):
        return value
    return as_typed(value).encode(errors="backslashreplace").decode()
