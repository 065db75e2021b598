"""Loaders that run ahead of their consumer: the order of their batches, and of their errors."""

import contextlib
import time

import numpy as np
import pytest

from tftrain import InputError
from tftrain.loading.batches import LoadedBatch
from tftrain.loading.pipeline import Pipeline

TEMPLATE = {"x": np.zeros(2, np.float32)}


def numbered(number, size=2):
    return LoadedBatch({"x": np.full(size, number, np.float64)}, indices=[number], unreadable={})


def take_all(load, count, open_sizes=None):
    """Returns the pipeline, after all of its batches have been taken, and their arrays."""
    with contextlib.closing(Pipeline(load, TEMPLATE, threads=2, open_sizes=open_sizes)) as pipeline:
        return pipeline, [batch["x"].numpy() for batch in pipeline.dataset(count)]


def test_batches_come_in_order_even_if_a_later_one_is_done_first():
    def load(number):
        if number == 0:
            time.sleep(0.2)
        return numbered(number)

    pipeline, arrays = take_all(load, count=3)
    np.testing.assert_array_equal(arrays, np.float32([[0, 0], [1, 1], [2, 2]]), strict=True)
    assert [pipeline.take_source(number).indices for number in range(3)] == [[0], [1], [2]]


def test_a_loaders_error_is_raised_as_itself_and_only_in_its_turn():
    def load(number):
        if number == 1:
            raise ZeroDivisionError
        return numbered(number)

    pipeline, _ = take_all(load, count=2)
    assert pipeline.take_source(0).indices == [0]
    with pytest.raises(ZeroDivisionError):
        pipeline.take_source(1)


def test_a_batch_of_another_shape_is_refused():
    pipeline, _ = take_all(lambda number: numbered(number, size=3), count=1)
    with pytest.raises(InputError, match=r"'x' has shape \(3,\) in one batch and \(2,\)"):
        pipeline.take_source(0)


def test_an_open_size_may_vary():
    _, arrays = take_all(lambda number: numbered(number, number + 1), 3, open_sizes={"x": 1})
    assert [len(array) for array in arrays] == [1, 2, 3]
