"""R(2+1)D (Tran et al., 2018)."""

import keras

from tftrain.layers.normalization import NormalizePixels
from tftrain.models.blocks import Tensor, Units, classifier, nested, pooled, relu, stages

KINETICS_MEAN = (0.43216, 0.394666, 0.37645)
KINETICS_DEVIATION = (0.22803, 0.22145, 0.216989)


def video_resnet(
    classes: int, depth: int = 18, width: int = 64, norm: str = "batch", dropout: float = 0.0
) -> keras.Model:
    """Maps RGB clips in 0..255, [batch, time, height, width, 3] of any size, to logits."""
    units = Units(norm, 1e-5)

    def factorised(x: Tensor, name: str, filters: int, middle: int, stride: int) -> Tensor:
        x = relu(units.conv(x, f"{name}_spatial", middle, (1, 3, 3), (1, stride, stride)))
        return units.conv(x, name, filters, (3, 1, 1), (stride, 1, 1))

    def stem(x: Tensor) -> Tensor:
        x = relu(units.conv(x, "conv_spatial", max(45 * width // 64, 1), (1, 7, 7), (1, 2, 2)))
        return relu(units.conv(x, "conv", width, (3, 1, 1), (1, 1, 1)))

    def block(x: Tensor, stage: int, stride: int) -> Tensor:
        filters = width * 2**stage
        middle = 27 * x.shape[-1] * filters // (9 * x.shape[-1] + 3 * filters)
        branch = relu(factorised(x, "conv1", filters, middle, stride))
        return units.join(x, factorised(branch, "conv2", filters, middle, 1), [stride] * 3)

    def backbone(x: Tensor) -> Tensor:
        x = NormalizePixels(KINETICS_MEAN, KINETICS_DEVIATION, name="pixels")(x)
        return stages(nested("stem", stem, x), depth, block)[-1]

    clips = keras.Input((None, None, None, 3), name="clips")
    logits = classifier(pooled(nested("backbone", backbone, clips)), classes, dropout)
    return keras.Model(clips, logits, name=f"r2plus1d_{depth}")
