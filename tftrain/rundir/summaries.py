"""TensorBoard events."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorboard.plugins.hparams import api as hparams
from tensorboard.plugins.scalar.summary_v2 import scalar_pb

from tftrain.config.key import as_typed
from tftrain.rundir import files
from tftrain.rundir.records import Record
from tftrain.task import Arrays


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


def _as_hyperparameter(value: Any) -> int | float | str:
    """TensorBoard takes only numbers and valid UTF-8, which a path need not be."""
    if isinstance(value, int | float):
        return value
    return as_typed(value).encode(errors="backslashreplace").decode()
