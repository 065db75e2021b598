"""ResNet and a small CNN, and the classifiers and probes on top of them.

To add a backbone, write a function like `_small_cnn` and enter it in `BACKBONES`.
"""

import dataclasses
from collections.abc import Callable, Sequence

import keras

from tftrain.layers.normalization import (
    IMAGENET_DEVIATION,
    IMAGENET_MEAN,
    NormalizePixels,
)
from tftrain.layers.pooling import GridPool, MaxPool
from tftrain.models.blocks import (
    BOTTLENECK_EXPANSION,
    MIN_BOTTLENECK_DEPTH,
    NORMS,
    PYTORCH_EPSILON,
    STAGES,
    Backbone,
    ConvNorm,
    Tensor,
    as_features,
    check_choice,
    classifier,
    drop_path,
    global_average_pool,
    nested,
    relu,
    residual_stages,
    resnet_drop_rates,
    standardize,
)

_SMALL_CNN_CONVS_PER_STAGE = (1, 2, 2)

# From Goyal et al. (2019). The reference is the map's side for images of 224 pixels.
_PROBE_POOLS = {
    "stem": {"reference": 112, "kernel": 10, "stride": 10, "padding": 4},
    "stage1": {"reference": 56, "kernel": 16, "stride": 8, "padding": 0},
    "stage2": {"reference": 28, "kernel": 13, "stride": 5, "padding": 0},
    "stage3": {"reference": 14, "kernel": 8, "stride": 3, "padding": 0},
    "stage4": {"reference": 7, "kernel": 6, "stride": 1, "padding": 0},
}


@dataclasses.dataclass(frozen=True)
class ImageBackbone:
    """The settings of a network for images. The fields are the config's model.* keys.

    Attributes:
        name: "resnet" is torchvision's ResNet, and "small_cnn" has five convolutions.
        depth: the ResNet's: 10, 18, 34, 50, 101 or 152.
        width: the number of filters in the first stage. Each later stage doubles it.
        norm: "batch" or "group".
        last_stride: the stride of the ResNet's last stage, 1 or 2.
        stochastic_depth: the rate at which training drops the branch of the ResNet's last block.
    """

    name: str = "resnet"
    depth: int = 18
    width: int = 64
    norm: str = "batch"
    last_stride: int = 2
    stochastic_depth: float = 0.0

    def __post_init__(self) -> None:
        check_choice("image backbone", self.name, BACKBONES)
        check_choice("norm", self.norm, NORMS)

    def __call__(self, images: Tensor) -> dict[str, Tensor]:
        """Applies a new network to a `keras.Input` of RGB in 0..255, or to a tensor made from one.

        Its variables have the prefix "backbone/", under which `init.weights` finds them.

        Returns:
            The feature vector as "pool", and the maps "stage1" to "stage3". A ResNet also gives
            "stem" and "stage4".
        """
        return nested("backbone", self._normalize_and_apply, images)

    def _normalize_and_apply(self, images: Tensor) -> dict[str, Tensor]:
        x = NormalizePixels(IMAGENET_MEAN, IMAGENET_DEVIATION, name="pixels")(images)
        return BACKBONES[self.name](x, self)


def _resnet(x: Tensor, settings: ImageBackbone) -> dict[str, Tensor]:
    """Applies a ResNet as torchvision has it, where a bottleneck strides in its 3x3 kernel."""
    conv_norm = ConvNorm(settings.norm, PYTORCH_EPSILON)
    rates = resnet_drop_rates(settings.stochastic_depth, settings.depth)

    def stem(x: Tensor) -> Tensor:
        return relu(conv_norm(x, "conv", settings.width, (7, 7), (2, 2)))

    def block(x: Tensor, stage: int, stride: int) -> Tensor:
        filters = settings.width * 2**stage
        if stage == STAGES - 1:
            stride = min(stride, settings.last_stride)
        strides = (stride, stride)
        if settings.depth < MIN_BOTTLENECK_DEPTH:
            branch = relu(conv_norm(x, "conv1", filters, (3, 3), strides))
            branch = conv_norm(branch, "conv2", filters, (3, 3), (1, 1))
        else:
            branch = relu(conv_norm(x, "conv1", filters, (1, 1), (1, 1)))
            branch = relu(conv_norm(branch, "conv2", filters, (3, 3), strides))
            branch = conv_norm(branch, "conv3", BOTTLENECK_EXPANSION * filters, (1, 1), (1, 1))
        return conv_norm.add_shortcut(x, drop_path(branch, next(rates)), strides)

    stem_map = nested("stem", stem, x)
    stage_maps = residual_stages(MaxPool(3)(stem_map), settings.depth, block)
    outputs = {"stem": stem_map, "pool": global_average_pool(stage_maps[-1])}
    for number, stage_map in enumerate(stage_maps, start=1):
        outputs[f"stage{number}"] = stage_map
    return outputs


def _small_cnn(x: Tensor, settings: ImageBackbone) -> dict[str, Tensor]:
    """Applies three stages that each halve the map. The last map is flattened, not averaged."""
    conv_norm = ConvNorm(settings.norm, PYTORCH_EPSILON)

    def stage(x: Tensor, filters: int, conv_count: int) -> Tensor:
        for number in range(1, conv_count):
            x = relu(conv_norm(x, f"conv{number}", filters, (3, 3), (1, 1)))
        x = conv_norm(x, f"conv{conv_count}", filters, (3, 3), (1, 1))
        return relu(MaxPool(2)(x))  # The same as ReLU first, on a quarter of the pixels.

    outputs = {}
    for index, conv_count in enumerate(_SMALL_CNN_CONVS_PER_STAGE):
        name = f"stage{index + 1}"
        x = nested(name, stage, x, settings.width * 2**index, conv_count)
        outputs[name] = x
    outputs["pool"] = keras.layers.Flatten()(x)
    return outputs


# By the choices of the key model.name. Each maps normalised images to a dict that holds at least
# "pool", the features as [batch, channels].
BACKBONES: dict[str, Callable[[Tensor, ImageBackbone], dict[str, Tensor]]] = {
    "resnet": _resnet,
    "small_cnn": _small_cnn,
}


def image_classifier(
    backbone: Backbone, size: Sequence[int], classes: int, dropout: float = 0.0
) -> keras.Model:
    """Builds a model that maps RGB images in 0..255, [batch, *size, 3], to logits."""
    images = keras.Input((*size, 3), name="images")
    logits = classifier(as_features(backbone(images)["pool"]), classes, dropout)
    return keras.Model(images, logits, name=backbone.name)


def linear_probes(
    backbone: Backbone, size: Sequence[int], classes: int, probes: Sequence[str]
) -> keras.Model:
    """Builds a model that maps images to a dict of logits, one for each stage in `probes`.

    The backbone is frozen, so no gradient passes through it.
    """
    images = keras.Input((*size, 3), name="images")
    maps = backbone(images)
    pooled = as_features({stage: _pool_for_probe(maps[stage], stage) for stage in probes})
    logits = {stage: nested(f"probe_{stage}", _probe, pooled[stage], classes) for stage in probes}
    model = keras.Model(images, logits, name=f"{backbone.name}_probes")
    model.get_layer("backbone").trainable = False
    return model


def _pool_for_probe(x: Tensor, stage: str) -> Tensor:
    return x if stage == "pool" else GridPool(**_PROBE_POOLS[stage])(x)


def _probe(x: Tensor, classes: int) -> Tensor:
    x = standardize(x, "norm")
    return classifier(keras.layers.Flatten()(x), classes, dropout=0)
