"""A picture of a model's parts, with their outputs and parameters. It needs no Graphviz."""

import math

import cv2
import keras
import numpy as np

from tftrain import canvas
from tftrain.engine.network import Network
from tftrain.weights.names import named_layers

# In pixels.
_WIDTH = 900
_ROW_HEIGHT = 26
_MARGIN = 4
_INDENT = 24
_OUTPUT_COLUMN = 340
_COUNT_COLUMN = 630
_BAR_WIDTH = 150  # Of a layer that holds all the weights.

_MAX_ROWS = 60
_MAX_DEPTH = 4
_MAX_OUTPUT_CHARACTERS = 44
_TRAINED_COLOUR = (205, 225, 250)
_FROZEN_COLOUR = (225, 225, 225)
_BAR_COLOUR = (70, 120, 200)
_LEGEND = "Part, its output without the batch (? is any size), and its trained parameters"


def model_diagram(network: Network) -> np.ndarray:
    """Draws a row for each layer with weights, with a bar for its share of them."""
    model = network.model
    layers = _layers_that_fit(model)
    total = _count(model.weights)
    image = canvas.blank(_ROW_HEIGHT * len(layers) + 2 * _MARGIN, _WIDTH)
    texts = []
    for row, (path, layer) in enumerate(layers.items()):
        top = _MARGIN + row * _ROW_HEIGHT
        left = _MARGIN + path.count("/") * _INDENT
        _draw_row(image, left, top, layer, share=_count(layer.weights) / total)
        trained = _count(layer.trainable_weights)
        cells = {
            left + 6: _title(path, layer),
            _OUTPUT_COLUMN: _output_shapes(layer),
            _COUNT_COLUMN: f"{trained:,}" if trained else "frozen",
        }
        texts += [(column, top + 4, text, canvas.BLACK) for column, text in cells.items()]
    return canvas.captioned(canvas.with_text(image, texts), (_LEGEND, canvas.BLACK))


def _layers_that_fit(model: keras.Model) -> dict[str, keras.Layer]:
    """Returns the layers with weights by path, down to the greatest depth that fits the page."""
    layers = {path: layer for path, layer in named_layers(model).items() if layer.weights}
    for depth in range(_MAX_DEPTH, -1, -1):
        layers = {path: layer for path, layer in layers.items() if path.count("/") <= depth}
        if len(layers) <= _MAX_ROWS:
            break
    return layers


def _draw_row(image: np.ndarray, left: int, top: int, layer: keras.Layer, share: float) -> None:
    right = _WIDTH - _MARGIN - 1
    bottom = top + _ROW_HEIGHT - _MARGIN - 1
    colour = _TRAINED_COLOUR if layer.trainable_weights else _FROZEN_COLOUR
    cv2.rectangle(image, (left, top), (right, bottom), colour, cv2.FILLED)
    bar_right = right - _MARGIN
    bar_left = bar_right - round(_BAR_WIDTH * share)
    cv2.rectangle(image, (bar_left, top + 6), (bar_right, bottom - 6), _BAR_COLOUR, cv2.FILLED)


def _count(weights: list[keras.Variable]) -> int:
    return sum(math.prod(weight.shape) for weight in weights)


def _title(path: str, layer: keras.Layer) -> str:
    name = path.rstrip("/").rpartition("/")[2] or layer.name  # The model's path is empty.
    return name if isinstance(layer, keras.Model) else f"{name} ({type(layer).__name__})"


def _output_shapes(layer: keras.Layer) -> str:
    try:
        shapes = [output.shape[1:] for output in keras.tree.flatten(layer.output)]
    except (AttributeError, ValueError):  # A layer that is only called inside another's `call`.
        return ""
    texts = [" x ".join(str(size or "?") for size in shape) for shape in shapes]
    return ", ".join(dict.fromkeys(texts))[:_MAX_OUTPUT_CHARACTERS]
