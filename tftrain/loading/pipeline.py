"""Runs Python loaders ahead of their consumer, in parallel, through tf.data."""

import os
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tftrain.errors import InputError
from tftrain.task import Arrays


class Pipeline:
    """The endless sequence `load(0)`, `load(1)`, ..., in order.

    `load` returns arrays shaped like `template`, which go through tf.data, and a note, which stays
    in Python. Its exceptions stay in Python too, and are raised when their turn comes, so
    prefetching neither disguises an error nor reports it early.
    """

    def __init__(
        self,
        load: Callable[[int], tuple[Arrays, Any]],
        template: Arrays,
        threads: int,
        open_sizes: Mapping[str, int] | None = None,
    ) -> None:
        """`open_sizes` gives, per array, how many leading axes may differ from the template."""
        self._load = load
        self._blank = {key: np.zeros_like(value) for key, value in template.items()}
        self._shapes = {}
        for key, value in template.items():
            count = (open_sizes or {}).get(key, 0)
            self._shapes[key] = tf.TensorShape([None] * count + list(value.shape[count:]))
        self._threads = threads or os.cpu_count() or 1
        self._notes: dict[int, Any] = {}
        self._closed = False
        self._running = 0
        self._changed = threading.Condition()

    def dataset(self, count: int = 2**62) -> tf.data.Dataset:
        options = tf.data.Options()
        options.autotune.enabled = False
        # Loaders block their thread. In the shared pool they would starve the training step.
        options.threading.private_threadpool_size = self._threads
        numbers = tf.data.Dataset.range(count)
        # More calls than threads: results come in order, so with one call each, a thread that is
        # done would stand idle behind a slow one.
        loaded = numbers.map(self._as_tensors, 3 * self._threads, deterministic=True)
        return loaded.with_options(options)

    def note(self, number: int) -> Any:
        """Returns the note of an element that has been taken from the data set, once."""
        note = self._notes.pop(number)
        if isinstance(note, Exception):
            raise note
        return note

    def raise_any_error(self) -> None:
        for note in list(self._notes.values()):
            if isinstance(note, Exception):
                raise note

    def close(self) -> None:
        """Waits for running loaders, which would crash an interpreter that is shutting down."""
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._running, timeout=30)

    def _as_tensors(self, number: tf.Tensor) -> dict[str, tf.Tensor]:
        dtypes = [tf.as_dtype(value.dtype) for value in self._blank.values()]
        # Declared stateless, or op determinism would make tf.data run one loader at a time.
        tensors = tf.numpy_function(self._call, [number], dtypes, stateful=False)
        pairs = zip(self._shapes.items(), tf.nest.flatten(tensors), strict=True)
        return {key: tf.ensure_shape(tensor, shape) for (key, shape), tensor in pairs}

    def _call(self, number: np.ndarray) -> list[np.ndarray]:
        with self._changed:
            if self._closed:
                return list(self._blank.values())
            self._running += 1
        try:
            arrays, self._notes[int(number)] = self._load(int(number))
            return [self._conform(key, arrays or self._blank) for key in self._blank]
        except Exception as error:
            self._notes[int(number)] = error
            return list(self._blank.values())
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def _conform(self, key: str, arrays: Arrays) -> np.ndarray:
        blank = self._blank[key]
        if not self._shapes[key].is_compatible_with(arrays[key].shape):
            raise InputError(
                f"{key!r} has shape {arrays[key].shape} in one batch and {blank.shape} in "
                "another. Split.load must pad or resize every example to one shape."
            )
        return arrays[key].astype(blank.dtype, casting="same_kind", copy=False)
