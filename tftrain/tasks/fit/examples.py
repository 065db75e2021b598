"""Keras's nested (x, y, sample_weight), as the named arrays that the engine loads, and back."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from tftrain.errors import InputError, abbreviate, suggestion
from tftrain.task import Arrays

_TARGET_NAMES = ("y", "label", "labels", "target", "targets")
_PLAIN_ITEMS = (bool, int, float, str, bytes, list, np.generic)
_SPARSE_ATTRIBUTES = ("row_splits", "dense_shape", "tocsr")  # Of TensorFlow's and SciPy's types.


class Parts(NamedTuple):
    """An example or a batch. Each part is an array, None, or a list, tuple or dict of them."""

    x: Any
    y: Any = None
    sample_weight: Any = None


class Entry(NamedTuple):
    """The shape and type of one array of an example."""

    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{'text' if self.dtype == 'object' else self.dtype} {list(self.shape)}"


@dataclasses.dataclass(frozen=True)
class Form:
    """What all examples of a split are like.

    Attributes:
        names: the parts, with each array's name in its place.
        entries: the shape and type of each of those arrays.
    """

    names: Parts
    entries: Mapping[str, Entry]

    @classmethod
    def of(cls, names: Parts, batch: Arrays) -> "Form":
        """Returns the form of the examples in a batch."""
        entries = {name: Entry(rows.shape[1:], rows.dtype.name) for name, rows in batch.items()}
        return cls(names, entries)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Form":
        """Reads what `dataclasses.asdict` gave."""
        stored = fields["entries"].items()
        entries = {name: Entry(tuple(shape), dtype) for name, (shape, dtype) in stored}
        return cls(Parts(*fields["names"]), entries)

    @property
    def inputs(self) -> "Form":
        """The same, with x alone."""
        names = leaves_of(self.names.x)
        return Form(Parts(self.names.x), {name: self.entries[name] for name in names})

    def parts(self, batch: Mapping[str, Any]) -> Parts:
        """Puts a batch's named values into their places."""
        return Parts(*(_map_leaves(batch.__getitem__, part) for part in self.names))

    def zeros(self, rows: int) -> Arrays:
        """Returns a batch that any model of these examples can take."""
        return {
            name: np.full((rows, *shape), "0" if dtype == "object" else 0, dtype)
            for name, (shape, dtype) in self.entries.items()
        }

    def __str__(self) -> str:
        return ", ".join(f"{name}: {entry}" for name, entry in self.entries.items())


@dataclasses.dataclass(frozen=True)
class Columns:
    """Which entries are x, y and the weight, in examples that are dicts."""

    x: tuple[str, ...] = ()
    y: tuple[str, ...] = ()
    weight: str = "sample_weight"
    may_lack_targets: bool = False  # As may the weight, in examples that are only predicted.

    @classmethod
    def of(cls, data: ConfigDict) -> "Columns":
        """Reads them from the config's data section."""
        return cls(data.x_columns, data.y_columns, data.weight_column)

    def parts(self, example: object, what: str) -> Parts:
        """Takes an example apart. `what` names it in a message."""
        if isinstance(example, Mapping):
            return Parts(*(_pick(example, names) for names in self.among(example, what)))
        if isinstance(example, tuple | list) and 1 <= len(example) <= len(Parts._fields):
            return Parts(*example)
        size = f" of length {len(example)}" if isinstance(example, tuple | list) else ""
        raise InputError(
            f"{what} is of the type {type(example).__name__}{size}. An example must be a tuple "
            "(x, y), (x, y, sample_weight) or (x,), or a dict. Pass whole arrays as such a tuple."
        )

    def among(self, found: Iterable[str], what: str) -> tuple[list[str], list[str], list[str]]:
        """Returns the names of the inputs, of the targets, and of the weight if there is one."""
        found = list(found)
        named = {"data.x_columns": self.x}
        if not self.may_lack_targets:
            named["data.y_columns"] = self.y
            if self.weight not in ("", Columns.weight):
                named["data.weight_column"] = (self.weight,)
        for key, names in named.items():
            for name in set(names).difference(found):
                raise InputError(
                    f"{key} has {name!r}, but {what} has only {abbreviate(found, 20)}."
                    + suggestion(name, found)
                )
        targets = [name for name in self.y if name in found] or self._usual_target(found, what)
        weight = [self.weight] if self.weight in found else []
        others = [name for name in found if name not in targets + weight]
        inputs = list(self.x) or (["x"] if "x" in others else others)
        if not inputs:
            raise InputError(f"{what} has no entry for the model to take: {abbreviate(found)}.")
        return inputs, targets, weight

    def _usual_target(self, found: list[str], what: str) -> list[str]:
        targets = [name for name in found if name in _TARGET_NAMES and name not in self.x]
        if len(targets) > 1:
            raise InputError(
                f"{what} has {' and '.join(targets)}, and each could be the target. "
                "Name it by data.y_columns."
            )
        return targets


def flatten(parts: Parts, what: str) -> tuple[Parts, Arrays]:
    """Returns the parts with a name in place of each array, and the arrays by those names.

    The names are such as x, x_0 and x_title, so that an export can use them.
    """
    arrays: Arrays = {}

    def visit(value: Any, name: str) -> Any:
        if value is None:
            return None
        if isinstance(value, Mapping):
            return {key: visit(item, f"{name}_{key}") for key, item in value.items()}
        if _holds_arrays(value):
            items = [visit(item, f"{name}_{number}") for number, item in enumerate(value)]
            return tuple(items) if isinstance(value, tuple) else items
        name = re.sub(r"\W", "_", name, flags=re.ASCII)
        while name in arrays:
            name += "_"
        arrays[name] = _as_array(value, f"{name} of {what}")
        return name

    names = Parts(*map(visit, parts, Parts._fields))
    if not leaves_of(names.x):
        raise InputError(f"{what} has no x for the model to take.")
    return names, arrays


def narrowed(arrays: Arrays) -> Arrays:
    """Gives all floats the type float32, and all text one type."""
    types = {"f": np.float32, "S": object, "U": object}
    return {
        name: array.astype(types.get(array.dtype.kind, array.dtype), copy=False)
        for name, array in arrays.items()
    }


def leaves_of(part: Any) -> list[Any]:
    """Returns the names or the arrays in a part."""
    leaves: list[Any] = []
    _map_leaves(leaves.append, part)
    return leaves


def _map_leaves(function: Callable[[Any], Any], part: Any) -> Any:
    if isinstance(part, dict):
        return {key: _map_leaves(function, item) for key, item in part.items()}
    if isinstance(part, list | tuple):
        return type(part)(_map_leaves(function, item) for item in part)
    return None if part is None else function(part)


def _holds_arrays(value: object) -> bool:
    """A list of plain values is itself one array, as in a row of a Hugging Face data set."""
    if isinstance(value, list):
        return bool(value) and not isinstance(value[0], _PLAIN_ITEMS)
    return isinstance(value, tuple)


def _pick(example: Mapping[str, Any], names: list[str]) -> Any:
    if len(names) == 1:
        return example[names[0]]
    return {name: example[name] for name in names} or None


def _as_array(value: Any, what: str) -> np.ndarray:
    if any(hasattr(type(value), attribute) for attribute in _SPARSE_ATTRIBUTES):
        raise InputError(f"{what} is a {type(value).__name__}. Make it dense, and of one shape.")
    if isinstance(value, bytes):
        return np.array(value, object)  # NumPy's own type for bytes drops zeros at the end.
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O" and not _is_text(array):
            _refuse_none(array, what)
            array = array.astype(np.float32)  # As from a table with columns of several types.
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{what} is neither numbers nor text of one shape ({error}). Pad it to one length, and "
            "pass numbers and text as separate inputs."
        ) from None
    if array.dtype.kind not in "biufOSU":
        raise InputError(f"{what} has the type {array.dtype}. Convert it to numbers or text.")
    return array


def _is_text(array: np.ndarray) -> bool:
    return all(isinstance(item, str | bytes) for item in array.flat)


def _refuse_none(array: np.ndarray, what: str) -> None:
    """NumPy would make it a NaN."""
    if any(item is None for item in array.flat):
        raise InputError(f"{what} holds None. Fill in the missing values, or drop those examples.")
