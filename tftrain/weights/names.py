"""Names for a model's variables that are unique and the same in every process.

Keras's own paths are neither: "dense_3" depends on how many layers the process has made, and two
nested models can both yield "fc/kernel". Ours follow the layer tree. A layer goes by the name that
it was given, or else by the attribute that holds it, or else by its class and its position among
its siblings.
"""

import re
from collections.abc import Iterator
from typing import Any

import keras

from tftrain import internals


def named_layers(model: keras.Layer) -> dict[str, keras.Layer]:
    """Returns each layer once, under its path: "" for the model, "stem/conv/" below it."""
    layers: dict[str, keras.Layer] = {}
    seen_ids = set()

    def visit(layer: keras.Layer, path: str) -> None:
        seen_ids.add(id(layer))
        layers[path] = layer
        sibling_names: set[str] = set()
        attribute_names = _attribute_names(layer)
        for child in internals.child_layers(layer):
            if id(child) in seen_ids:
                continue
            name = (
                internals.given_layer_name(child)
                or attribute_names.get(id(child))
                or internals.default_layer_name(child)
            )
            visit(child, f"{path}{_claim_name(name, sibling_names)}/")

    visit(model, "")
    return layers


def named_weights(model: keras.Layer) -> dict[str, keras.Variable]:
    """Returns each weight once, under a name such as "stem/conv/kernel", in the tree's order."""
    weights: dict[str, keras.Variable] = {}
    seen_ids = set()
    for path, layer in named_layers(model).items():
        sibling_names: set[str] = set()
        for weight in _direct_weights(layer):
            if id(weight) in seen_ids:
                continue
            seen_ids.add(id(weight))
            # Keras numbers the weights that were given no name, across the whole process.
            name = re.sub(r"^variable_\d+$", "variable", weight.name)
            weights[path + _claim_name(name, sibling_names)] = weight
    return weights


def named_metrics(model: keras.Layer) -> dict[str, keras.Metric]:
    """Returns each metric that a layer holds, once, under its name. A repeated name is numbered.

    Those that `compile` gave the model are among them, once Keras has built them.
    """
    layers = named_layers(model).values()
    distinct = {id(metric): metric for layer in layers for metric in internals.own_metrics(layer)}
    distinct = {id(metric): metric for metric in internals.compiled_metrics(model)} | distinct
    names: set[str] = set()
    metrics = {}
    for metric in distinct.values():
        name = internals.given_layer_name(metric) or internals.default_layer_name(metric)
        metrics[_claim_name(name, names)] = metric
    return metrics


def _direct_weights(layer: keras.Layer) -> list[keras.Variable]:
    """Returns a layer's weights without those of the layers inside it."""
    children = internals.child_layers(layer)
    nested_ids = {id(weight) for child in children for weight in child.weights}
    return [weight for weight in layer.weights if id(weight) not in nested_ids]


def _attribute_names(layer: keras.Layer) -> dict[int, str]:
    """Maps the id of each layer in a public attribute to the first such attribute's name."""
    names: dict[int, str] = {}
    for attribute, value in sorted(vars(layer).items()):
        if not attribute.startswith("_"):
            for name, child in _layers_in(value, attribute):
                names.setdefault(id(child), name)
    return names


def _layers_in(value: Any, name: str) -> Iterator[tuple[str, keras.Layer]]:
    """Yields the layers in nested containers, with each key or index appended to `name`."""
    if isinstance(value, keras.Layer):
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _layers_in(item, f"{name}_{key}")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _layers_in(item, f"{name}_{index}")


def _claim_name(name: str, taken: set[str]) -> str:
    """Returns the first of NAME, NAME_1, NAME_2 and so on that is free, and adds it to `taken`."""
    candidate = name
    number = 0
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    taken.add(candidate)
    return candidate
