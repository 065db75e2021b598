"""The pieces that the residual networks share."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import keras

from tftrain.layers.convolution import Conv
from tftrain.layers.normalization import make_norm

Tensor = Any  # A symbolic Keras tensor.
Block = Callable[[Tensor, int, int], Tensor]  # It also gets its stage, from 0, and a stride.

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


def nested(name: str, build: Callable[..., Any], x: Tensor, *args: Any) -> Any:
    """Applies `build(x, *args)` as a model of its own, which puts `name/` before its variables."""
    inputs = keras.tree.map_structure(lambda x: keras.Input(x.shape[1:], dtype=x.dtype), x)
    return keras.Model(inputs, build(inputs, *args), name=name)(x)


def relu(x: Tensor) -> Tensor:
    return keras.ops.relu(x)


@dataclasses.dataclass(frozen=True)
class ConvNorm:
    """Makes convolutions with their normalisation: NAME and NAME_norm."""

    norm: str
    epsilon: float

    def conv(
        self, x: Tensor, name: str, filters: int, kernel: Sequence[int], strides: Sequence[int]
    ) -> Tensor:
        x = Conv(filters, kernel, strides, name=name)(x)
        return make_norm(self.norm, filters, self.epsilon, f"{name}_norm")(x)

    def join(self, x: Tensor, branch: Tensor, strides: Sequence[int]) -> Tensor:
        """Ends a residual block, with a projection where the shape has changed."""
        if max(strides) > 1 or x.shape[-1] != branch.shape[-1]:
            x = self.conv(x, "shortcut", branch.shape[-1], [1] * len(strides), strides)
        return relu(x + branch)


def stage(x: Tensor, number: int, depth: int, block: Block) -> Tensor:
    for place in range(BLOCKS_PER_STAGE[depth][number]):
        x = nested(f"block{place + 1}", block, x, number, 2 if number and not place else 1)
    return x


def stages(x: Tensor, depth: int, block: Block, count: int = 4) -> list[Tensor]:
    """Returns the output of each."""
    outputs = [x]
    for number in range(count):
        outputs.append(nested(f"stage{number + 1}", stage, outputs[-1], number, depth, block))
    return outputs[1:]


def pooled(x: Tensor) -> Tensor:
    return keras.ops.mean(x, axis=tuple(range(1, len(x.shape) - 1)))


def classifier(features: Tensor, classes: int, dropout: float) -> Tensor:
    """Logits stay float32 under mixed precision, for the softmax's sake."""
    if dropout:
        features = keras.layers.Dropout(dropout)(features)
    initializer = keras.initializers.RandomNormal(stddev=0.01)
    dense = keras.layers.Dense(
        classes, kernel_initializer=initializer, dtype="float32", name="head"
    )
    return dense(features)
