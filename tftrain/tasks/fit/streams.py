"""A tf.data.Dataset as a split. An example's index is its place in one pass after another.

So the batches do not depend on the devices, and a resumed run finds its place by reading up to it.
"""

import contextlib
import threading
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain import internals
from tftrain.console import log
from tftrain.data.bulk import StreamedSplit
from tftrain.errors import InputError
from tftrain.loading import patience
from tftrain.sampling import Sampler
from tftrain.task import Arrays
from tftrain.tasks.fit.examples import Columns, Form, flatten, leaves_of, narrowed
from tftrain.tasks.fit.splits import FitSplit, describe_columns, digest_of

_CHUNK_SIZE = 32  # Examples in one call to tf.data.
_STEPS_PER_ENDLESS_EPOCH = 1000
_DIGEST_LENGTH = 8  # Hexadecimal digits.


class DatasetSplit(FitSplit, StreamedSplit):
    """An unbatched dataset. Training reads it again and again, and an evaluation once.

    Attributes:
        beginning: a digest of the first targets, which tells whether the order has a seed.
        ends_in_batching: whether its elements may be batches.
    """

    # These are set by `_rewind`.
    _chunks: Iterator[Arrays]
    _held: Arrays  # The examples that have been read, and may yet be asked for.
    _first: int  # The index of the first of those.

    def __init__(
        self,
        dataset: tf.data.Dataset,
        name: str,
        config: ConfigDict,
        columns: Columns,
        *,
        is_training: bool,
    ) -> None:
        _check_elements(dataset, name)
        self._dataset = dataset
        self._chunked = _in_chunks(dataset)
        self.ends_in_batching = internals.ends_in_batching(dataset)
        self._name = name
        self._is_training = is_training
        self._replays_run = config.data.replay == "run"
        self._columns = columns
        self._remark = describe_columns(dataset.element_spec, self._columns)
        self._lock = threading.Lock()  # A load that was given up may still be reading.
        self._length = self._epoch_size(config.train) if is_training else self._count()
        self._rewind()
        self.form = Form.of(self._names, self._held)
        # The inputs may be augmented at random, even where the order is fixed.
        telling = leaves_of(self._names.y) or leaves_of(self._names.x)
        self.beginning = digest_of({name: self._held[name] for name in telling})[:_DIGEST_LENGTH]

    @override
    def __len__(self) -> int:
        return self._length

    @override
    def sampler(self, seed: int, batch_size: int, tower_size: int) -> Sampler:
        return lambda step: np.arange(step * batch_size, (step + 1) * batch_size)

    @override
    def load_all(self, indices: Sequence[int]) -> Arrays:
        with self._lock:
            if indices[0] < self._first:
                self._rewind()
            self._drop_before(indices[0])
            while _rows_in(self._held) < len(indices):
                self._held = self._joined(self._held, self._next_chunk())
            return {name: rows[: len(indices)] for name, rows in self._held.items()}

    @override
    def skip_to(self, index: int) -> None:
        with self._lock, contextlib.suppress(patience.StoppedError):
            if index > self._first and not self._replays_run:
                self._rewind()
                self._first = index - index % self._length
            if index > self._first:
                log.info(
                    f"Reading past {index - self._first:,} examples of {self._name}, since a "
                    "stream cannot seek. See data.replay."
                )
                self._drop_before(index)

    @override
    def digest(self) -> str:
        """The examples are not compared, so that a stream without a seed can resume too."""
        return str(self.form)

    @override
    def describe(self) -> str:
        return f"a stream, in its own order ({self.form}){self._remark}"

    def _epoch_size(self, train: ConfigDict) -> int:
        cardinality = int(self._dataset.cardinality())
        if cardinality >= 0:
            return cardinality
        if train.epoch_size or train.steps:  # Counting is not needed, and might never end.
            return train.epoch_size or _STEPS_PER_ENDLESS_EPOCH * train.batch_size
        return self._count()

    def _count(self) -> int:
        advice = "Take off its repeat()"
        if self._is_training:
            advice = "Set train.steps, or train.epoch_size"
        cardinality = int(self._dataset.cardinality())
        if cardinality == tf.data.INFINITE_CARDINALITY:
            raise InputError(f"The dataset of {self._name} never ends. {advice}.")
        if cardinality >= 0:
            return cardinality
        log.info(f"Counting the examples of {self._name}. If they never end: {advice.lower()}.")
        return sum(map(_rows_in, self._one_pass()))

    def _rewind(self) -> None:
        self._chunks = self._passes() if self._is_training else self._one_pass()
        self._first = 0
        self._held = self._next_chunk()

    def _drop_before(self, index: int) -> None:
        while self._first + _rows_in(self._held) <= index:
            patience.raise_if_stopped()
            self._first += _rows_in(self._held)
            self._held = self._next_chunk()
        self._held = {name: rows[index - self._first :] for name, rows in self._held.items()}
        self._first = index

    def _next_chunk(self) -> Arrays:
        chunk = next(self._chunks, None)
        if chunk is None:
            raise InputError(
                f"The dataset of {self._name} has fewer examples than it had before. Every pass "
                "must give the same ones, so a generator must be made anew for each."
            )
        return chunk

    def _joined(self, first: Arrays, second: Arrays) -> Arrays:
        for name, rows in first.items():
            if rows.shape[1:] != second[name].shape[1:]:
                raise InputError(
                    f"{name} of {self._name} has the shapes {list(rows.shape[1:])} and "
                    f"{list(second[name].shape[1:])}. Pad or resize every example to one shape."
                )
        return {name: np.concatenate([rows, second[name]]) for name, rows in first.items()}

    def _passes(self) -> Iterator[Arrays]:
        has_examples = True
        while has_examples:
            has_examples = False
            for chunk in self._one_pass():
                has_examples = True
                yield chunk

    def _one_pass(self) -> Iterator[Arrays]:
        try:
            for chunk in self._chunked.as_numpy_iterator():
                what = f"An example of {self._name}"
                self._names, arrays = flatten(self._columns.parts(chunk, what), what)
                yield narrowed(arrays)
        except tf.errors.OpError as error:
            message = f"The dataset of {self._name} failed: {error.message}"
            if "Cannot batch" in message or "Cannot add tensor to the batch" in message:
                message += " Pad or resize every example to one shape."
            if "does not match any device" in message:
                message = (
                    f"The dataset of {self._name} uses a variable or a lookup table from before "
                    "the hosts met. Move that layer into the model, or build the dataset in a "
                    "function that data.train or data.eval names."
                )
            raise InputError(message) from None


def _in_chunks(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Turns tuning off, unless the user has set it. AUTOTUNE then takes one thread for each core.

    In TensorFlow 2.22, the end of a tuned iterator waits until its tuner wakes. That takes up to as
    long as the iterator has lived, or a minute, and holds up all of Python.
    """
    options = tf.data.Options()
    options.autotune.enabled = bool(dataset.options().autotune.enabled)
    return dataset.batch(_CHUNK_SIZE).prefetch(1).with_options(options)


def _check_elements(dataset: tf.data.Dataset, name: str) -> None:
    specs = tf.nest.flatten(dataset.element_spec)
    if not all(isinstance(spec, tf.TensorSpec) for spec in specs):
        raise InputError(
            f"The dataset of {name} has ragged, sparse or missing values. Make each a dense "
            "tensor of one shape."
        )
    if all(spec.shape.rank and spec.shape[0] is None for spec in specs):
        raise InputError(
            f"The dataset of {name} seems to be batched, since no first axis has a known length. "
            "Pass dataset.unbatch(), since the run makes its own batches. If these are single "
            "examples, state their shapes with tf.ensure_shape."
        )
    if int(dataset.cardinality()) == 0:
        raise InputError(f"The dataset of {name} is empty.")


def _rows_in(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))
