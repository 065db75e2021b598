"""TensorBoard events."""

from pathlib import Path

import tensorflow as tf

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
        with files.writing(self._folder, tf.errors.OpError), self._writer.as_default():
            for name, value in record.items():
                if name != "step" and isinstance(value, int | float):
                    tf.summary.scalar(name, float(value), step=record["step"])
            self._writer.flush()

    def pictures(self, pictures: Arrays, step: int) -> None:
        with files.writing(self._folder, tf.errors.OpError), self._writer.as_default():
            for name, picture in pictures.items():
                tf.summary.image(name, picture[None], step=step)
            self._writer.flush()

    def text(self, name: str, text: str, step: int) -> None:
        # As an indented code block, nothing in the user's text is read as Markdown or HTML.
        block = "".join(f"    {line}\n" for line in text.splitlines())
        with files.writing(self._folder, tf.errors.OpError), self._writer.as_default():
            tf.summary.text(name, block.encode(errors="backslashreplace"), step=step)
            self._writer.flush()

    def close(self) -> None:
        self._writer.close()
