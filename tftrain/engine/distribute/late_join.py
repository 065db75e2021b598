"""Joins a cluster from a process that has built its Keras model already.

TensorFlow wants to join before its first operation. Later, it replaces the devices, and drops the
variables, lookup tables and datasets' state that were on them. So these are made anew.
"""

import contextlib
import gc
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

from tftrain import internals


@contextlib.contextmanager
def variables_kept() -> Iterator[None]:
    """Surrounds the making of a cluster's strategy, and keeps every model of the process whole."""
    if not internals.has_started():
        yield
        return
    variables = filter(internals.holds_own_value, _live(tf.Variable))
    values = _read(variables, lambda variable: variable.numpy())
    tables = _live(tf.lookup.StaticHashTable)
    entries = _read(tables, lambda table: [column.numpy() for column in table.export()])
    with internals.joining_after_start():
        yield
    for variable, value in values:
        internals.renew_variable(variable, value)
    for table, (keys, numbers) in entries:
        internals.renew_table(table, keys, numbers)
    # A shuffle that has lost its seed generator would give every epoch the same order.
    for dataset in _live(tf.data.Dataset):
        with contextlib.suppress(tf.errors.OpError):  # It fails again if it is ever used.
            if not tf.is_symbolic_tensor(tf.data.experimental.to_variant(dataset)):
                internals.renew_dataset(dataset)


def _read(owners: Iterable[Any], read: Callable[[Any], Any]) -> list[tuple[Any, Any]]:
    """Leaves out what has no value to lose, such as the remains of a trace or of a failed load."""
    pairs = []
    for owner in owners:
        with contextlib.suppress(Exception):
            pairs.append((owner, read(owner)))
    return pairs


def _live(kind: type) -> list[Any]:
    """`isinstance` would wake any lazy proxy among the objects."""
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]
