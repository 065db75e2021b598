"""ResNet and a small CNN, and the classifiers and probes on top of them."""

import dataclasses
from collections.abc import Sequence

import keras

from tftrain.layers.normalization import (
    IMAGENET_DEVIATION,
    IMAGENET_MEAN,
    BatchNorm,
    NormalizePixels,
)
from tftrain.layers.pooling import GridPool, MaxPool
from tftrain.models.blocks import ConvNorm, Tensor, classifier, nested, pooled, relu, stages

# From Goyal et al. (2019): the map's side at 224 pixels, and the pool's kernel, stride and padding.
_PROBE_POOLS = {
    "stem": (112, 10, 10, 4),
    "stage1": (56, 16, 8, 0),
    "stage2": (28, 13, 5, 0),
    "stage3": (14, 8, 3, 0),
    "stage4": (7, 6, 1, 0),
}


@dataclasses.dataclass(frozen=True)
class ImageBackbone:
    """The fields are the config's model.* keys."""

    name: str = "resnet"
    depth: int = 18
    width: int = 64
    norm: str = "batch"

    def __call__(self, images: Tensor) -> dict[str, Tensor]:
        """From RGB in 0..255 to the map of each stage, and to the feature vector as "pool"."""
        return nested("backbone", self._resnet if self.name == "resnet" else self._small, images)

    def _resnet(self, x: Tensor) -> dict[str, Tensor]:
        units = ConvNorm(self.norm, 1e-5)
        x = NormalizePixels(IMAGENET_MEAN, IMAGENET_DEVIATION, name="pixels")(x)
        stem = nested("stem", lambda x: relu(units.conv(x, "conv", self.width, (7, 7), (2, 2))), x)
        maps = stages(MaxPool(3)(stem), self.depth, self._block)
        return {"stem": stem, "pool": pooled(maps[-1])} | {
            f"stage{n}": x for n, x in enumerate(maps, 1)
        }

    def _block(self, x: Tensor, stage: int, stride: int) -> Tensor:
        units, filters = ConvNorm(self.norm, 1e-5), self.width * 2**stage
        strides, ones = (stride, stride), (1, 1)
        if self.depth < 50:
            branch = relu(units.conv(x, "conv1", filters, (3, 3), strides))
            return units.join(x, units.conv(branch, "conv2", filters, (3, 3), ones), strides)
        branch = relu(units.conv(x, "conv1", filters, ones, ones))
        branch = relu(units.conv(branch, "conv2", filters, (3, 3), strides))
        return units.join(x, units.conv(branch, "conv3", 4 * filters, ones, ones), strides)

    def _small(self, x: Tensor) -> dict[str, Tensor]:
        """Three stages that each halve the map. The last map is flattened, not averaged."""
        units = ConvNorm(self.norm, 1e-5)

        def stage(x: Tensor, filters: int, convolutions: int) -> Tensor:
            for number in range(1, convolutions):
                x = relu(units.conv(x, f"conv{number}", filters, (3, 3), (1, 1)))
            x = units.conv(x, f"conv{convolutions}", filters, (3, 3), (1, 1))
            return relu(MaxPool(2)(x))  # The same as ReLU first, on a quarter.

        maps = {}
        x = NormalizePixels(IMAGENET_MEAN, IMAGENET_DEVIATION, name="pixels")(x)
        for number, convolutions in enumerate((1, 2, 2)):
            name = f"stage{number + 1}"
            x = maps[name] = nested(name, stage, x, self.width * 2**number, convolutions)
        return maps | {"pool": keras.layers.Flatten()(x)}


def image_classifier(
    backbone: ImageBackbone, size: Sequence[int], classes: int, dropout: float = 0.0
) -> keras.Model:
    """Maps RGB images in 0..255, [batch, *size, 3], to logits."""
    images = keras.Input((*size, 3), name="images")
    logits = classifier(backbone(images)["pool"], classes, dropout)
    return keras.Model(images, logits, name=backbone.name)


def linear_probes(
    backbone: ImageBackbone, size: Sequence[int], classes: int, probes: Sequence[str]
) -> keras.Model:
    """Maps images to logits by stage. The backbone is frozen, so no gradient passes through it."""

    def probe(x: Tensor, stage: str) -> Tensor:
        x = x if stage == "pool" else GridPool(*_PROBE_POOLS[stage])(x)
        x = BatchNorm(momentum=0.9, epsilon=1e-5, scale=False, center=False, name="norm")(x)
        return classifier(keras.layers.Flatten()(x), classes, dropout=0)

    images = keras.Input((*size, 3), name="images")
    maps = backbone(images)
    logits = {stage: nested(f"probe_{stage}", probe, maps[stage], stage) for stage in probes}
    model = keras.Model(images, logits, name=f"{backbone.name}_probes")
    model.get_layer("backbone").trainable = False
    return model
