"""TensorBoard events."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorboard.plugins.hparams import api as hparams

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
        with self._writing():
            for name, value in record.items():
                if name != "step" and isinstance(value, int | float):
                    tf.summary.scalar(name, float(value), step=record["step"])

    def pictures(self, pictures: Arrays, step: int) -> None:
        with self._writing():
            for name, picture in pictures.items():
                tf.summary.image(name, picture[None], step=step)

    def histograms(self, values: Mapping[str, Any], step: int) -> None:
        with self._writing():
            for name, value in values.items():
                tf.summary.histogram(name, value, step=step)

    def text(self, name: str, text: str, step: int) -> None:
        # As an indented code block, nothing in the user's text is read as Markdown or HTML.
        block = "".join(f"    {line}\n" for line in text.splitlines())
        with self._writing():
            tf.summary.text(name, block.encode(errors="backslashreplace"), step=step)

    def graph(self, graph: tf.Graph) -> None:
        with self._writing():
            tf.summary.graph(graph)

    def hyperparameters(self, values: Mapping[str, Any]) -> None:
        """TensorBoard pairs them with the scalars of this folder and of those below it."""
        plain = {
            name: value
            if isinstance(value, int | float)
            else as_typed(value).encode(errors="backslashreplace").decode()
            for name, value in values.items()
        }
        with self._writing():
            hparams.hparams(plain, trial_id=ascii(self._folder.name)[1:-1])

    def close(self) -> None:
        self._writer.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with files.writing(self._folder, tf.errors.OpError), self._writer.as_default():
            yield
            self._writer.flush()
