"""Arrays, and anything indexable, as splits. Loader processes import this, but not TensorFlow."""

import contextlib
import hashlib
import math
import mmap
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import override

from tftrain.data.bulk import BulkSplit
from tftrain.errors import InputError, UnreadableError, abbreviate
from tftrain.sampling import Sampler
from tftrain.task import Arrays, Example, Split
from tftrain.tasks.fit.examples import Columns, Form, Parts, flatten, narrowed

_MAX_HASHED_BYTES = 2**28  # Of one array. A larger one is known by evenly spaced rows.
_MAX_FIRST_TRIES = 50
_MAX_INSTANT_BYTES = 2**14  # Of one example.

# An object that was not made for us may share a file's position, or a buffer, among its calls.
_ONE_AT_A_TIME = threading.Lock()


class FitSplit(Split):
    """A split of the user's data, whose examples have a known form.

    Attributes:
        form: what the examples are like.
        shuffles: whether each epoch has an order of its own.
    """

    form: Form
    shuffles = True

    @override
    def sampler(self, seed: int, batch_size: int, tower_size: int) -> Sampler:
        if self.shuffles:
            return super().sampler(seed, batch_size, tower_size)
        return lambda step: np.arange(step * batch_size, (step + 1) * batch_size) % len(self)


class ArraySplit(FitSplit, BulkSplit):
    """Arrays with a row for each example. They are not copied, so they may be memory maps."""

    def __init__(self, parts: Parts, name: str) -> None:
        names, self._arrays = flatten(parts, name)
        lengths = {each: len(array) if array.ndim else 0 for each, array in self._arrays.items()}
        if len(set(lengths.values())) > 1:
            counts = abbreviate(f"{each} has {length:,}" for each, length in lengths.items())
            raise InputError(
                f"The arrays of {name} differ in their numbers of rows: {counts}. A list of arrays "
                "stands for several inputs, so join a list of examples with np.stack."
            )
        self._length = max(lengths.values())
        if not self._length:
            raise InputError(f"The arrays of {name} have no rows.")
        first = self.load_all([0])
        self.form = Form.of(names, first)
        is_small = sum(row.nbytes for row in first.values()) <= _MAX_INSTANT_BYTES
        self.is_instant = is_small and not any(map(_is_mapped, self._arrays.values()))

    @override
    def __len__(self) -> int:
        return self._length

    @override
    def load_all(self, indices: Sequence[int]) -> Arrays:
        rows = np.asarray(indices)
        return narrowed({name: array[rows] for name, array in self._arrays.items()})

    @override
    def digest(self) -> str:
        strides = {
            name: math.ceil(array.nbytes / _MAX_HASHED_BYTES) or 1
            for name, array in self._arrays.items()
        }
        return digest_of({name: array[:: strides[name]] for name, array in self._arrays.items()})

    @override
    def describe(self) -> str:
        return f"arrays ({self.form})"


class IndexedSplit(FitSplit):
    """Anything with a length and indexing, such as a list, or a Grain or Hugging Face data set.

    Args:
        source: gives a tuple or a dict for each index.
        name: what messages call it.
        columns: how a dict is taken apart.
        is_parallel: whether several threads may index it at once.
    """

    def __init__(self, source: Any, name: str, columns: Columns, *, is_parallel: bool) -> None:
        self._source = source
        self._name = name
        self._columns = columns
        self._is_parallel = is_parallel
        self._length = len(source)
        first = self._first_readable()
        names, arrays = self._flatten(first, f"The first example of {name}")
        self.form = Form.of(names, {each: array[None] for each, array in arrays.items()})
        self._remark = describe_columns(first, columns)

    @override
    def __len__(self) -> int:
        return self._length

    @override
    def load(self, index: int, rng: np.random.Generator) -> Example:
        what = f"Example {index} of {self._name}"
        _, arrays = self._flatten(self._fetch(index, rng), what)
        if arrays.keys() != self.form.entries.keys():
            raise InputError(
                f"{what} has {abbreviate(arrays)}, and the first has "
                f"{abbreviate(self.form.entries)}. Give every example the same parts."
            )
        return arrays

    @override
    def describe(self) -> str:
        return f"a {type(self._source).__name__} ({self.form}){self._remark}"

    def _fetch(self, index: int, rng: np.random.Generator) -> object:
        with contextlib.nullcontext() if self._is_parallel else _ONE_AT_A_TIME:
            return self._source[int(index)]

    def _flatten(self, example: object, what: str) -> tuple[Parts, Arrays]:
        names, arrays = flatten(self._columns.parts(example, what), what)
        return names, narrowed(arrays)

    def _first_readable(self) -> object:
        reason = "It is empty."
        for index in range(min(len(self), _MAX_FIRST_TRIES)):
            try:
                return self._fetch(index, np.random.default_rng(0))
            except (UnreadableError, OSError) as error:
                reason = str(error)
        raise InputError(f"No example at the start of {self._name} can be read. {reason}")


class UsersSplit(IndexedSplit):
    """A `Split` of the user's, which keeps its random numbers, its names and its order."""

    def __init__(self, split: Split, name: str, columns: Columns) -> None:
        super().__init__(split, name, columns, is_parallel=True)

    @override
    def name(self, index: int) -> str:
        return self._source.name(index)

    @override
    def identity(self, index: int) -> str:
        return self._source.identity(index)

    @override
    def file_of(self, index: int) -> Path | None:
        return self._source.file_of(index)

    @override
    def inspect(self, index: int) -> Sequence[str]:
        return self._source.inspect(index)

    @override
    def sampler(self, seed: int, batch_size: int, tower_size: int) -> Sampler:
        if self.shuffles:
            return self._source.sampler(seed, batch_size, tower_size)
        return super().sampler(seed, batch_size, tower_size)

    @override
    def describe(self) -> str:
        return f"{self._source.describe()} ({self.form}){self._remark}"

    @override
    def _fetch(self, index: int, rng: np.random.Generator) -> object:
        return self._source.load(index, rng)


def describe_columns(example: object, columns: Columns) -> str:
    """Says what was taken from an example that is a dict, as the end of a line of the plan."""
    if not isinstance(example, Mapping):
        return ""
    taken = dict(zip(Parts._fields, columns.among(example, "An example"), strict=True))
    remarks = [f"{part} is {abbreviate(names)}" for part, names in taken.items() if names]
    unused = [name for name in example if not any(name in names for names in taken.values())]
    if unused:
        remarks.append(f"left out: {abbreviate(unused)}")
    return "".join(f"; {remark}" for remark in remarks)


def _is_mapped(array: object) -> bool:
    """Whether an array is a view of a file, and so may wait for a disk."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def digest_of(arrays: Arrays) -> str:
    """Returns text that changes with any value in the arrays."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        if array.dtype.kind == "O":
            digest.update(repr(array.tolist()).encode())
        else:
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
