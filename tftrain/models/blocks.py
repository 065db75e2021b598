"""The pieces that the residual networks share."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Protocol

import keras

from tftrain.layers.convolution import Conv
from tftrain.layers.normalization import BATCH_NORM_MOMENTUM, BatchNorm, make_norm

Tensor = Any  # A symbolic Keras tensor.
Block = Callable[[Tensor, int, int], Tensor]  # Takes its input, its stage from 0, and its stride.

FEATURES = "tftrain_features"  # Names the layer below a head, as no user's layer would be named.
STAGES = 4
BLOCKS_PER_STAGE = {
    10: (1, 1, 1, 1),
    16: (2, 2, 2, 1),
    18: (2, 2, 2, 2),
    26: (2, 3, 4, 3),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}
MIN_BOTTLENECK_DEPTH = 50  # Shallower networks have basic blocks.
BOTTLENECK_EXPANSION = 4
NORMS = ("batch", "group")
PYTORCH_EPSILON = 1e-5  # The default of its normalisation layers.
HEAD_DEVIATION = 0.01  # Of the initial weights of a classifier.


class Backbone(Protocol):
    """The part of a model below its heads. Its variables have the prefix "backbone/"."""

    @property
    def name(self) -> str:
        """What the whole model is called."""

    def __call__(self, inputs: Tensor, /) -> dict[str, Tensor]:
        """Maps a task's inputs to "pool", [batch, channels], and any maps "stage1", "stage2"..."""


def check_choice(what: str, value: Any, choices: Collection[Any]) -> None:
    """Raises `ValueError` for a setting that would otherwise build some other network."""
    if value not in choices:
        known = ", ".join(map(str, choices))
        raise ValueError(f"There is no {what} {value!r}. There are: {known}.")


def nested(name: str, build: Callable[..., Any], x: Tensor, *args: Any) -> Any:
    """Applies `build(x, *args)` as a model of its own, which puts `name/` before its variables."""
    if isinstance(x, dict):  # Keras wants each named as its key.
        inputs = {key: _input_like(part, key) for key, part in x.items()}
    else:
        inputs = keras.tree.map_structure(_input_like, x)
    model = keras.Model(inputs, build(inputs, *args), name=name)
    return model(x)


def _input_like(x: Tensor, name: str | None = None) -> Tensor:
    return keras.Input(x.shape[1:], dtype=x.dtype, name=name)


def relu(x: Tensor) -> Tensor:
    """Applies ReLU as an operation, which adds no layer to the model."""
    return keras.ops.relu(x)


def drop_rates(last: float, blocks: int) -> list[float]:
    """Returns each block's rate of stochastic depth (Huang et al., 2016), rising evenly from 0."""
    return [last * index / max(blocks - 1, 1) for index in range(blocks)]


def drop_path(branch: Tensor, rate: float) -> Tensor:
    """Has training drop a residual branch, for each example as a whole."""
    if not rate:
        return branch
    whole_examples = (None, *[1] * (len(branch.shape) - 1))
    return keras.layers.Dropout(rate, noise_shape=whole_examples)(branch)


@dataclasses.dataclass(frozen=True)
class ConvNorm:
    """Makes convolutions that are each followed by batch norm or group norm."""

    norm: str
    epsilon: float
    initial_scale: str = "ones"  # The Keras initializer of each normalisation's gamma.

    def __call__(
        self, x: Tensor, name: str, filters: int, kernel: Sequence[int], strides: Sequence[int]
    ) -> Tensor:
        """Applies a new convolution called NAME, and then a new normalisation called NAME_norm."""
        x = Conv(filters, kernel, strides, name=name)(x)
        norm = make_norm(self.norm, filters, self.epsilon, f"{name}_norm")
        norm.gamma_initializer = keras.initializers.get(self.initial_scale)
        return norm(x)

    def add_shortcut(self, x: Tensor, branch: Tensor, strides: Sequence[int]) -> Tensor:
        """Ends a residual block as relu(x + branch), and projects x if the shape has changed."""
        filters = branch.shape[-1]
        if max(strides) > 1 or x.shape[-1] != filters:
            pointwise = [1] * len(strides)
            x = self(x, "shortcut", filters, pointwise, strides)
        return relu(x + branch)


def resnet_drop_rates(last: float, depth: int) -> Iterator[float]:
    """Yields `drop_rates` for a ResNet's blocks, which take one each as they are built."""
    check_choice("depth", depth, BLOCKS_PER_STAGE)
    return iter(drop_rates(last, sum(BLOCKS_PER_STAGE[depth])))


def residual_stage(x: Tensor, stage: int, depth: int, block: Block) -> Tensor:
    """Applies the blocks of one stage, counted from 0. Each stage but the first halves the map."""
    check_choice("depth", depth, BLOCKS_PER_STAGE)
    for index in range(BLOCKS_PER_STAGE[depth][stage]):
        stride = 2 if stage > 0 and index == 0 else 1
        x = nested(f"block{index + 1}", block, x, stage, stride)
    return x


def residual_stages(x: Tensor, depth: int, block: Block, count: int = STAGES) -> list[Tensor]:
    """Applies the first `count` stages of a ResNet of this depth, and returns each one's output."""
    outputs = []
    for stage in range(count):
        x = nested(f"stage{stage + 1}", residual_stage, x, stage, depth, block)
        outputs.append(x)
    return outputs


def global_average_pool(x: Tensor) -> Tensor:
    """Averages over all axes between the batch and the channels."""
    inner_axes = tuple(range(1, len(x.shape) - 1))
    return keras.ops.mean(x, axis=inner_axes)


def as_features(x: Any) -> Any:
    """Marks the tensors at which a head takes over. If all below is frozen, they can be cached."""
    return keras.layers.Identity(autocast=False, name=FEATURES)(x)


def standardize(x: Tensor, name: str) -> Tensor:
    """Applies batch norm with no scale and no shift, which a linear head would only repeat."""
    norm = BatchNorm(
        momentum=BATCH_NORM_MOMENTUM, epsilon=PYTORCH_EPSILON, scale=False, center=False, name=name
    )
    return norm(x)


def classifier(features: Tensor, classes: int, dropout: float) -> Tensor:
    """Maps features to logits by a dense layer called "head"."""
    if dropout:
        features = keras.layers.Dropout(dropout)(features)
    head = keras.layers.Dense(
        classes,
        kernel_initializer=keras.initializers.RandomNormal(stddev=HEAD_DEVIATION),
        dtype="float32",  # Also under mixed precision, for the softmax's sake.
        name="head",
    )
    return head(features)
