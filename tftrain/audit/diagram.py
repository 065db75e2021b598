"""A picture of a model's parts, with their outputs and parameters. It needs no Graphviz."""

import math

import cv2
import keras
import numpy as np

from tftrain import canvas
from tftrain.engine.network import Network
from tftrain.weights.names import named_layers

_ROW, _INDENT, _WIDTH, _BAR = 26, 24, 900, 150
_MOST_ROWS = 60
_TRAINED, _FROZEN = (205, 225, 250), (225, 225, 225)


def model_diagram(network: Network) -> np.ndarray:
    """Parts with weights, top to bottom and as deep as fits. A bar shows each one's share."""
    layers = {path: x for path, x in named_layers(network.model).items() if x.weights}
    levels = ([path for path in layers if path.count("/") <= depth] for depth in (4, 3, 2, 1, 0))
    paths = next(level for level in levels if len(level) <= _MOST_ROWS)
    image, texts = canvas.blank(_ROW * len(paths) + 8, _WIDTH), []
    total = _size(network.model.weights)
    for row, path in enumerate(paths):
        layer, top, left = layers[path], 4 + row * _ROW, 4 + path.count("/") * _INDENT
        colour = _TRAINED if layer.trainable_weights else _FROZEN
        cv2.rectangle(image, (left, top), (_WIDTH - 5, top + _ROW - 5), colour, -1)
        bar = _WIDTH - 9 - round(_BAR * _size(layer.weights) / total)
        cv2.rectangle(image, (bar, top + 6), (_WIDTH - 9, top + _ROW - 11), (70, 120, 200), -1)
        name = path.rstrip("/").rpartition("/")[2] or network.model.name
        kind = "" if isinstance(layer, keras.Model) else f" ({type(layer).__name__})"
        count = _size(layer.trainable_weights)
        cells = {
            left + 6: name + kind,
            340: _output(layer),
            630: f"{count:,}" if count else "frozen",
        }
        texts += [(place, top + 4, text, canvas.BLACK) for place, text in cells.items()]
    legend = "Part, its output without the batch (? is any size), and its trained parameters"
    return canvas.captioned(canvas.written(image, texts), (legend, canvas.BLACK))


def _size(weights: list[keras.Variable]) -> int:
    return sum(math.prod(weight.shape) for weight in weights)


def _output(layer: keras.Layer) -> str:
    try:
        shapes = [x.shape[1:] for x in keras.tree.flatten(layer.output)]
    except (AttributeError, ValueError):  # A layer that is only called inside another's `call`.
        return ""
    texts = (" x ".join(str(size or "?") for size in shape) for shape in shapes)
    return ", ".join(dict.fromkeys(texts))[:44]
