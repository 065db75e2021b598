"""A convolutional detector on a grid of the ground, which finds objects by their centres.

Its input is a height map as in PIXOR (Yang et al., 2018), and its head that of CenterPoint (Yin et
al., 2021). It takes a grid of any size, so it can learn from small windows of a full circle.
"""

import keras

from tftrain.layers.grid import VALUE_SIZES, channel_count
from tftrain.models.blocks import PYTORCH_EPSILON, ConvNorm, Tensor, nested, relu
from tftrain.models.set_abstraction import PUBLISHED_WIDTH

_STAGE_FILTERS = (48, 96, 128)
_INITIAL_CLASS_LOGIT = -4.0  # Few places are objects.
_CONV_NORM = ConvNorm("batch", PYTORCH_EPSILON)


def grid_detector(features: int, classes: int, width: int = PUBLISHED_WIDTH) -> keras.Model:
    """Returns the detector. Its input is what `layers.grid.rasterize` gives.

    The outputs are float32 maps of half the grid's rows and columns: "logits" with a channel for
    each class, and "values", which `layers.grid` decodes into boxes.
    """
    filters = [max(count * width // PUBLISHED_WIDTH, 1) for count in _STAGE_FILTERS]
    cells = keras.Input((None, None, channel_count(features)), name="cells")
    x = nested("backbone", _backbone, cells, filters)
    logits, values = nested("head", _head, x, classes)
    return keras.Model(cells, {"logits": logits, "values": values}, name="grid_detector")


def _backbone(x: Tensor, filters: list[int]) -> Tensor:
    """Halves the map in each stage, and then adds each stage to the finer one before it."""
    maps = []
    for number, count in enumerate(filters, 1):
        x = nested(f"stage{number}", _stage, x, count)
        maps.append(x)
    for number in range(len(maps) - 1, 0, -1):
        finer = maps[number - 1]
        x = _CONV_NORM(x, f"up{number}", finer.shape[-1], (1, 1), (1, 1))
        x = relu(finer + keras.layers.UpSampling2D()(x))
    return x


def _stage(x: Tensor, filters: int) -> Tensor:
    x = relu(_CONV_NORM(x, "down", filters, (3, 3), (2, 2)))
    branch = relu(_CONV_NORM(x, "conv1", filters, (3, 3), (1, 1)))
    return relu(x + _CONV_NORM(branch, "conv2", filters, (3, 3), (1, 1)))


def _head(x: Tensor, classes: int) -> list[Tensor]:
    x = relu(_CONV_NORM(x, "shared", x.shape[-1], (3, 3), (1, 1)))
    return [
        _output_layer(x, "class", classes, _INITIAL_CLASS_LOGIT),
        _output_layer(x, "box", sum(VALUE_SIZES), 0.0),
    ]


def _output_layer(x: Tensor, name: str, units: int, initial_bias: float) -> Tensor:
    return keras.layers.Dense(
        units,
        kernel_initializer=keras.initializers.RandomNormal(stddev=0.01),
        bias_initializer=keras.initializers.Constant(initial_bias),
        dtype="float32",
        name=name,
    )(x)
