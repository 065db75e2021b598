"""Names for a model's variables that are unique and the same in every process.

Keras's own paths are neither: "dense_3" depends on how many layers the process has made, and two
nested models can both yield "fc/kernel". Ours follow the layer tree. A layer goes by the name that
it was given, or else by the attribute that holds it, or else by its class and its place among its
siblings.
"""

import re
from collections.abc import Iterator
from typing import Any

import keras

from tftrain import internals


def named_layers(model: keras.Layer) -> dict[str, keras.Layer]:
    """Returns each layer once, under its path: "" for the model, "stem/conv/" below it."""
    found: dict[str, keras.Layer] = {}
    seen = set()

    def visit(layer: keras.Layer, path: str) -> None:
        seen.add(id(layer))
        found[path] = layer
        taken: set[str] = set()
        attributes = _attribute_names(layer)
        for child in internals.child_layers(layer):
            if id(child) not in seen:
                name = _given_name(child) or attributes.get(id(child)) or _class_name(child)
                visit(child, f"{path}{_unique(name, taken)}/")

    visit(model, "")
    return found


def named_weights(model: keras.Layer) -> dict[str, keras.Variable]:
    """Returns each weight once, under a name such as "stem/conv/kernel", in the tree's order."""
    found: dict[str, keras.Variable] = {}
    seen = set()
    for path, layer in named_layers(model).items():
        children = internals.child_layers(layer)
        inherited = {id(weight) for child in children for weight in child.weights}
        taken: set[str] = set()
        for weight in layer.weights:
            if id(weight) not in inherited and id(weight) not in seen:
                seen.add(id(weight))
                name = re.sub(r"^variable_\d+$", "variable", weight.name)
                found[path + _unique(name, taken)] = weight
    return found


def _class_name(layer: keras.Layer) -> str:
    """The stem of the names that Keras makes up: Conv2D is conv2d, LSTMCell is lstm_cell."""
    name = re.sub(r"\W+", "", type(layer).__name__)
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _given_name(layer: keras.Layer) -> str | None:
    # Bidirectional puts a direction before the name that Keras made up for its layer.
    stem = rf"((?:forward_|backward_)?{_class_name(layer)})(?:_\d+)?"
    made_up = re.fullmatch(stem, layer.name)
    if not made_up:
        return layer.name
    return made_up[1] if made_up[1] != _class_name(layer) else None


def _attribute_names(layer: keras.Layer) -> dict[int, str]:
    names: dict[int, str] = {}
    for attribute, value in sorted(vars(layer).items()):
        if not attribute.startswith("_"):
            for name, child in _layers_in(value, attribute):
                names.setdefault(id(child), name)
    return names


def _layers_in(value: Any, name: str) -> Iterator[tuple[str, keras.Layer]]:
    if isinstance(value, keras.Layer):
        yield name, value
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _layers_in(item, f"{name}_{key}")


def _unique(name: str, taken: set[str]) -> str:
    candidate, number = name, 0
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    taken.add(candidate)
    return candidate
