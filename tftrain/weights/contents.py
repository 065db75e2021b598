"""Finds the arrays in what a trainer pickled, and names the extras beside them."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np

from tftrain.errors import InputError, abbreviate
from tftrain.weights.safe_pickle import MAX_NAME_LENGTH, LimitError, Skipped

MAX_ARRAYS = 100_000
MAX_DEPTH = 16

# The keys under which trainers' checkpoints hold the state dict, by preference.
_WRAPPER_KEYS = ("blobs", "state_dict", "model", "model_state_dict", "model_state", "net")


class LazyArray:
    """The base of what stands in a pickle for an array whose bytes lie elsewhere."""


@dataclasses.dataclass
class Contents:
    """What a source of weights holds. A name joins the keys that lead to it: "ema.fc.bias"."""

    arrays: dict[str, Any]
    root: str = ""  # The entry in which trainers usually keep the weights, such as "state_dict.".
    skipped: list[str] = dataclasses.field(default_factory=list)  # The entries without arrays.
    module: str = ""  # The class of a network that was pickled whole, if there is one.


def find_contents(saved: Any, path: Path) -> Contents:
    """Returns the arrays in an unpickled value's dicts and lists.

    Raises:
        InputError: if there are none.
        LimitError: if there are too many.
        UnpicklingError: if two have one name.
    """
    search = _Search()
    root, state_dict = _unwrap(saved)
    # The usual entry goes first, since a dict that lies under two keys is named after the first.
    search.collect(state_dict, root)
    search.collect(saved, "")
    if not search.arrays:
        classes = search.classes_in(saved)
        if classes:
            raise code_refusal(path, search.module or classes[0])
        raise InputError(f"{path} holds no weights. Name a file that holds a state dict.")

    classes_by_name = {name: search.classes_in(value) for name, value in search.extras.items()}
    with_classes = []
    plain = []
    for name, classes in classes_by_name.items():
        if classes:
            with_classes.append(f"{name} [{abbreviate(classes, limit=2)}]")
        else:
            plain.append(name)
    return Contents(search.arrays, root, with_classes + plain, search.module)


def code_refusal(path: Path, class_name: str) -> InputError:
    """Returns the error for a file whose weights, if any, only its own code could give."""
    return InputError(
        f"{path} is refused: it holds no state dict, and loading it would run code ({class_name}). "
        "Save the weights alone, with torch.save(model.state_dict(), path) or as safetensors."
    )


def _unwrap(saved: Any) -> tuple[str, Any]:
    """Follows the usual keys inwards, and returns their path and where it leads."""
    root = ""
    visited = [saved]
    for _ in range(MAX_DEPTH):
        entries = _as_dict(saved)
        for key in _WRAPPER_KEYS:
            inner = entries.get(key)
            if _as_dict(inner) and not any(inner is outer for outer in visited):
                break
        else:
            break
        root += f"{key}."
        saved = inner
        visited.append(saved)
    return root, saved


def _as_dict(value: Any) -> dict[Any, Any]:
    if isinstance(value, Skipped):
        return value.items or {}
    return value if isinstance(value, dict) else {}


def _named_entries(value: Any) -> Iterable[tuple[str | int, Any]]:
    """An optimizer's state is left out here, and so never read: its keys are numbers."""
    if isinstance(value, list | tuple):
        return enumerate(value)
    return ((key, entry) for key, entry in _as_dict(value).items() if isinstance(key, str))


class _Search:
    """Walks through containers, each only once, since they may hold themselves."""

    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}
        self.extras: dict[str, Any] = {}  # The entries without arrays that lie beside arrays.
        self.module = ""
        self._holds_arrays: dict[int, bool] = {}  # By the container's id.
        self._searched_ids: set[int] = set()  # The containers that `classes_in` has seen.

    def collect(self, container: Any, prefix: str, depth: int = 0) -> bool:
        """Notes the arrays and extras in a container, and returns whether it holds any array."""
        if not isinstance(container, dict | list | tuple | Skipped):
            return False
        if id(container) in self._holds_arrays:
            return self._holds_arrays[id(container)]
        if depth > MAX_DEPTH or len(prefix) > MAX_NAME_LENGTH:
            return False
        self._holds_arrays[id(container)] = False
        holds_arrays = False
        extras = []
        for key, value in _named_entries(container):
            if isinstance(value, np.ndarray | LazyArray):
                self._note(self.arrays, f"{prefix}{key}", value)
                holds_arrays = True
            elif self.collect(value, f"{prefix}{key}.", depth + 1):
                holds_arrays = True
            elif isinstance(key, str) or isinstance(value, Skipped):
                extras.append((key, value))
        if holds_arrays:
            for key, value in extras:
                self._note(self.extras, f"{prefix}{key}", value)
        self._holds_arrays[id(container)] = holds_arrays
        return holds_arrays

    def _note(self, found: dict[str, Any], name: str, value: Any) -> None:
        if found is self.arrays and name in found:
            raise UnpicklingError(f"two of its arrays are called {name}")
        if len(found) == MAX_ARRAYS:
            raise LimitError(f"it has more than {MAX_ARRAYS:,} arrays or other entries")
        found[name] = value

    def classes_in(self, value: Any) -> list[str]:
        """Returns the names of the outermost classes and functions that a value refers to."""
        names: dict[str, None] = {}
        pending = [value]
        while pending:
            value = pending.pop()
            if isinstance(value, Skipped):
                names[value.name] = None
                if not self.module and "_parameters" in _as_dict(value.state):
                    self.module = value.name
            elif isinstance(value, dict | list | tuple) and id(value) not in self._searched_ids:
                self._searched_ids.add(id(value))
                pending.extend(reversed(value.values() if isinstance(value, dict) else value))
        return list(names)
