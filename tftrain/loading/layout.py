"""How a batch is put together from parts that load at the same time.

Loaders write the large arrays of each example straight to their place in the batch's buffer.
Small ones, such as labels, are stacked and come back with the loader's answer.
"""

import abc
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tftrain.data.timing import LoaderTime
from tftrain.errors import InputError
from tftrain.loading.buffers import ALIGNMENT, Buffer
from tftrain.task import Arrays

Shapes = dict[str, tuple[int, ...]]

_LARGE_BYTES = 4096  # Of one example's array. Below this, a write costs more than the copies do.


@dataclasses.dataclass(frozen=True)
class LoadedBatch:
    """Stacked examples, with an account of where they came from and of what went wrong."""

    arrays: Arrays  # Empty if no example could be read.
    indices: list[int]  # The split's index for each row that is not padding.
    unreadable: dict[int, str]  # Why an index could not be read.
    replaced: int = 0  # The number of rows that hold a stand-in for an unreadable example.
    seconds: LoaderTime = dataclasses.field(default_factory=LoaderTime)
    placed: Shapes = dataclasses.field(default_factory=dict)  # In a buffer, and not in `arrays`.


class Column(NamedTuple):
    """What an array must be like in every batch. Its first axis is that of the examples."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    open_axes: int  # How many leading axes may have other sizes.

    def conform(self, rows: np.ndarray) -> np.ndarray:
        """Checks the shape of some rows, and gives them the column's type."""
        if rows.dtype == self.dtype and rows.shape == self.shape:
            return rows
        fixed = max(self.open_axes, 1)
        if rows.ndim != len(self.shape) or rows.shape[fixed:] != self.shape[fixed:]:
            raise InputError(
                f"{self.name!r} has shape {self.shape[:1] + rows.shape[1:]} in one batch and "
                f"{self.shape} in another. Split.load must pad or resize every example to one "
                "shape."
            )
        if not np.can_cast(rows.dtype, self.dtype, "same_kind"):
            raise InputError(
                f"{self.name!r} has type {rows.dtype} in one batch and {self.dtype} in another. "
                "Split.load must give it one type in every example."
            )
        if rows.dtype.kind == self.dtype.kind and self.dtype.kind in "SU":
            return rows  # The type of a text holds its length, so a cast would cut it off.
        return rows.astype(self.dtype, copy=False)


class Layout(abc.ABC):
    """The arrays of a batch that is loaded in equal parts.

    Attributes:
        parts: the number of parts.
        columns: what each array must be like.
        large: the names of the arrays that go into the buffer.
        example_bytes: the size of one example.
        batch_bytes: the size of the whole batch.
    """

    batch_bytes: int

    def __init__(self, template: Arrays, parts: int, open_sizes: Mapping[str, int]) -> None:
        self.parts = parts
        self.columns = {
            name: Column(name, array.shape, array.dtype, open_sizes.get(name, 0))
            for name, array in template.items()
        }
        self.large = [
            name
            for name, array in template.items()
            if array[:1].nbytes >= _LARGE_BYTES and array.dtype.kind in "biuf"
        ]
        self.example_bytes = total_bytes({name: array[:1] for name, array in template.items()})

    @abc.abstractmethod
    def join(self, parts: Sequence[LoadedBatch], placed: Arrays) -> Arrays:
        """Returns the batch's arrays. `placed` has the large ones, as [parts, rows, ...]."""

    def offsets(self, shapes: Shapes) -> list[int]:
        """Returns where each large array starts in the buffer, and then where the last ends."""
        offsets = [0]
        for name in self.large:
            size = self.parts * math.prod(shapes[name]) * self.columns[name].dtype.itemsize
            offsets.append(offsets[-1] + ALIGNMENT * math.ceil(size / ALIGNMENT))
        return offsets

    def views(self, memory: np.ndarray, shapes: Shapes) -> Arrays:
        """Returns the large arrays in a buffer's bytes, as [parts, rows, ...]."""
        return {
            name: np.ndarray((self.parts, *shapes[name]), self.columns[name].dtype, memory, offset)
            for name, offset in zip(self.large, self.offsets(shapes), strict=False)
        }

    def _pieces(self, name: str, parts: Sequence[LoadedBatch]) -> list[np.ndarray]:
        """Returns a small array of each part."""
        return [self.columns[name].conform(part.arrays[name]) for part in parts]


class TowersLayout(Layout):
    """One device's towers of a step, as arrays [towers, tower size, ...]. A part is a tower.

    Args:
        template: the arrays of one tower.
        towers: the number of towers.
        open_sizes: per array, how many leading axes may differ from the template.
    """

    def __init__(self, template: Arrays, towers: int, open_sizes: Mapping[str, int]) -> None:
        super().__init__(template, towers, open_sizes)
        self.batch_bytes = towers * total_bytes(template)

    def join(self, parts: Sequence[LoadedBatch], placed: Arrays) -> Arrays:
        """Stacks the towers."""
        return {
            name: placed[name] if name in placed else np.array(self._pieces(name, parts))
            for name in self.columns
        }


class PaddedLayout(Layout):
    """A batch of `size` rows, as in `template`, whose parts leave out what they cannot read."""

    def __init__(self, template: Arrays, size: int, parts: int) -> None:
        super().__init__(template, parts, open_sizes={})
        self.batch_bytes = total_bytes(template)
        self._size = size

    def join(self, parts: Sequence[LoadedBatch], placed: Arrays) -> Arrays:
        """Puts the examples first and the padding last. Without any example, all is zero."""
        rows: list[int] = []
        for first, part in zip(range(0, self._size, self._size // self.parts), parts, strict=True):
            rows += range(first, first + len(part.indices))
        if not rows:
            return self.zeros()
        missing = self._size - len(rows)
        filled_parts = [part for part in parts if part.indices]
        arrays = {}
        for name, column in self.columns.items():
            if name in placed:
                arrays[name] = _close_gaps(placed[name].reshape(column.shape), rows)
            else:
                arrays[name] = padded(np.concatenate(self._pieces(name, filled_parts)), missing)
        return arrays

    def zeros(self) -> Arrays:
        """Returns what holds the place of a batch with no example."""
        return {name: np.zeros(column.shape, column.dtype) for name, column in self.columns.items()}


class Place(NamedTuple):
    """Where one part of a batch goes."""

    layout: Layout
    part: int
    buffer: Buffer

    def write(self, first_row: int, rows: Arrays, shapes: Shapes) -> None:
        """Writes the large arrays of some examples. `shapes` are those of the whole part."""
        *offsets, size = self.layout.offsets(shapes)
        for name, offset in zip(self.layout.large, offsets, strict=True):
            value = self.layout.columns[name].conform(rows[name])
            rows_before = self.part * shapes[name][0] + first_row
            self.buffer.write(value, offset + rows_before * value[0].nbytes, size)


def total_bytes(arrays: Arrays) -> int:
    """Returns the memory that arrays take."""
    return sum(array.nbytes for array in arrays.values())


def padded(rows: np.ndarray, count: int) -> np.ndarray:
    """Adds `count` copies of the first row, since zeros can make a model divide by zero."""
    return np.concatenate([rows, rows[:1].repeat(count, axis=0)]) if count else rows


def _close_gaps(array: np.ndarray, rows: list[int]) -> np.ndarray:
    """Does in place what `padded` would do with these rows."""
    for target, source in enumerate(rows):
        if target != source:
            array[target] = array[source]
    array[len(rows) :] = array[0]
    return array
