"""Runs Python loaders ahead of their consumer, in parallel, through tf.data."""

import dataclasses
import os
import threading
from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from tftrain.errors import InputError
from tftrain.loading import patience
from tftrain.loading.batches import LoadedBatch
from tftrain.task import Arrays

_ENDLESS = 2**62
# Results come in order, so with one call each, a thread that is done would stand idle behind a
# slow one.
_CALLS_PER_THREAD = 3
_CLOSE_SECONDS = 30


class Pipeline:
    """The sequence `load(0)`, `load(1)`, ..., in order.

    Only a batch's arrays go through tf.data. The rest of it stays in Python, where `take_source`
    finds it by its number. So does a loader's exception, while zeros travel in place of the arrays.
    It is raised when its turn comes, so prefetching neither disguises an error nor reports it
    early. A load that is given up for a stop request leaves a batch with no examples.

    Args:
        load: loads the batch of a number. Several threads call it at once.
        template: arrays with the names, shapes and types that every batch has.
        threads: how many batches load at once; 0 is one for each core.
        open_sizes: per array, how many leading axes may differ from the template.
    """

    def __init__(
        self,
        load: Callable[[int], LoadedBatch],
        template: Arrays,
        threads: int,
        open_sizes: Mapping[str, int] | None = None,
    ) -> None:
        open_sizes = open_sizes or {}
        self._load = load
        self._threads = threads or os.cpu_count() or 1
        self._zeros = {key: np.zeros_like(array) for key, array in template.items()}
        self._shapes = {
            key: _open_shape(array, open_sizes.get(key, 0)) for key, array in template.items()
        }
        self._sources: dict[int, LoadedBatch | Exception] = {}
        self._condition = threading.Condition()  # Guards the two below.
        self._is_closed = False
        self._running_loaders = 0

    def dataset(self, count: int = _ENDLESS) -> tf.data.Dataset:
        """Returns the arrays of the first `count` batches, as dicts of tensors."""
        options = tf.data.Options()
        options.autotune.enabled = False
        # Loaders block their thread. In the shared pool they would starve the training step.
        options.threading.private_threadpool_size = self._threads
        batches = tf.data.Dataset.range(count).map(
            self._load_tensors,
            num_parallel_calls=_CALLS_PER_THREAD * self._threads,
            deterministic=True,
        )
        return batches.with_options(options)

    def take_source(self, number: int) -> LoadedBatch:
        """Returns, once, all but the arrays of a batch that has been taken from the data set.

        If its loader failed, this raises the loader's exception.
        """
        source = self._sources.pop(number)
        if isinstance(source, Exception):
            raise source
        return source

    def raise_any_error(self) -> None:
        """Raises the exception of any loader that has failed, even before its turn."""
        for source in list(self._sources.values()):  # A copy, since loaders go on adding to it.
            if isinstance(source, Exception):
                raise source

    def has_stopped(self) -> bool:
        """Whether a batch that is yet to be taken was given up for a stop request."""
        sources = list(self._sources.values())
        return any(isinstance(source, LoadedBatch) and source.is_void for source in sources)

    def close(self) -> None:
        """Gives up all loads, and waits until tf.data's threads have left Python.

        They would crash an interpreter that is shutting down.
        """
        with self._condition:
            self._is_closed = True
            self._condition.wait_for(lambda: self._running_loaders == 0, timeout=_CLOSE_SECONDS)

    @tf.autograph.experimental.do_not_convert
    def _load_tensors(self, number: tf.Tensor) -> dict[str, tf.Tensor]:
        dtypes = [tf.as_dtype(array.dtype) for array in self._zeros.values()]
        # Declared stateless, or op determinism would make tf.data run one loader at a time.
        outputs = tf.numpy_function(self._load_arrays, [number], dtypes, stateful=False)
        tensors = dict(zip(self._zeros, tf.nest.flatten(outputs), strict=True))
        return {key: tf.ensure_shape(tensor, self._shapes[key]) for key, tensor in tensors.items()}

    def _load_arrays(self, number_array: np.ndarray) -> list[np.ndarray]:
        """Runs on a thread of tf.data, and never raises."""
        number = int(number_array)
        with self._condition:
            if self._is_closed:
                return list(self._zeros.values())
            self._running_loaders += 1
        try:
            loaded = self._load_unless_stopped(number)
            self._sources[number] = dataclasses.replace(loaded, arrays={})
            arrays = loaded.arrays or self._zeros
            return [self._conform(key, arrays[key]) for key in self._zeros]
        except Exception as error:
            self._sources[number] = error
            return list(self._zeros.values())
        finally:
            with self._condition:
                self._running_loaders -= 1
                self._condition.notify_all()

    def _load_unless_stopped(self, number: int) -> LoadedBatch:
        try:
            with patience.own_loads_until(lambda: self._is_closed):
                return self._load(number)
        except patience.StoppedError:
            # No error, so that all workers can still agree on the stop where they always do.
            return LoadedBatch(arrays={}, indices=[], unreadable={})

    def _conform(self, key: str, array: np.ndarray) -> np.ndarray:
        """Checks an array's shape against the template, and gives it the template's type."""
        expected = self._zeros[key]
        if not self._shapes[key].is_compatible_with(array.shape):
            raise InputError(
                f"{key!r} has shape {array.shape} in one batch and {expected.shape} in "
                "another. Split.load must pad or resize every example to one shape."
            )
        return array.astype(expected.dtype, casting="same_kind", copy=False)


def _open_shape(array: np.ndarray, open_axes: int) -> tf.TensorShape:
    """Returns an array's shape with the sizes of its first axes left unknown."""
    return tf.TensorShape([None] * open_axes + list(array.shape[open_axes:]))
