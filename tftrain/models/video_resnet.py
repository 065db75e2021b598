"""R(2+1)D, R3D and MC3 (Tran et al., 2018), with or without SRTG blocks."""

import dataclasses

import keras

from tftrain.layers.normalization import KINETICS_DEVIATION, KINETICS_MEAN, NormalizePixels
from tftrain.layers.pooling import MaxPool
from tftrain.layers.roi import BoxStage
from tftrain.layers.srtg import SRTG
from tftrain.models.blocks import (
    ConvNorm,
    Tensor,
    classifier,
    nested,
    pooled,
    relu,
    stage,
    stages,
)


@dataclasses.dataclass(frozen=True)
class VideoResNet:
    """The fields are the config's model.* keys."""

    name: str = "r2plus1d"
    depth: int = 18
    width: int = 64
    form: str = "torchvision"
    norm: str = "batch"
    dropout: float = 0.0
    motion_gain: float = 0.0
    stem_pool: bool = False
    srtg: bool = False
    srtg_gate: bool = False

    def build(self, classes: int) -> keras.Model:
        """Maps RGB clips in 0..255, [batch, time, height, width, 3] of any size, to logits."""
        clips = keras.Input((None, None, None, 3), name="clips")
        features = pooled(nested("backbone", self._backbone, clips))
        return keras.Model(clips, classifier(features, classes, self.dropout), name=self.name)

    @property
    def _units(self) -> ConvNorm:
        return ConvNorm(self.norm, 1e-3 if self.form == "caffe2" else 1e-5)

    def _backbone(self, x: Tensor, count: int = 4) -> Tensor:
        x = NormalizePixels(KINETICS_MEAN, KINETICS_DEVIATION, name="pixels")(x)
        if self.motion_gain:
            # What moves is a small part of the pixels, which a short run would never single out.
            x = x + self.motion_gain * (x - keras.ops.mean(x, axis=1, keepdims=True))
        return stages(nested("stem", self._stem, x), self.depth, self._block, count)[-1]

    def _stem(self, x: Tensor) -> Tensor:
        conv = self._units.conv
        if self.name == "r2plus1d":
            x = relu(conv(x, "conv_spatial", max(45 * self.width // 64, 1), (1, 7, 7), (1, 2, 2)))
            x = relu(conv(x, "conv", self.width, (3, 1, 1), (1, 1, 1)))
        else:
            x = relu(conv(x, "conv", self.width, (3, 7, 7), (1, 2, 2)))
        return MaxPool(3)(x) if self.stem_pool else x

    def _block(self, x: Tensor, stage: int, stride: int) -> Tensor:
        units, filters, inputs, ones = self._units, self.width * 2**stage, x.shape[-1], (1, 1, 1)
        taps = 1 if self.name == "mc3" and stage else 3
        strides = (stride if taps > 1 else 1, stride, stride)

        def conv(x: Tensor, name: str, strides: tuple[int, ...]) -> Tensor:
            if self.name != "r2plus1d":
                return units.conv(x, name, filters, (taps, 3, 3), strides)
            # As many parameters as a full 3x3x3 kernel. The two forms differ in whose input they
            # count: the convolution's own, or the block's.
            wide = x.shape[-1] if self.form == "caffe2" else inputs
            middle = 27 * wide * filters // (9 * wide + 3 * filters)
            x = relu(units.conv(x, f"{name}_spatial", middle, (1, 3, 3), (1, *strides[1:])))
            return units.conv(x, name, filters, (3, 1, 1), (strides[0], 1, 1))

        if self.depth < 50:
            branch = conv(relu(conv(x, "conv1", strides)), "conv2", ones)
        else:
            branch = relu(conv(relu(units.conv(x, "conv1", filters, ones, ones)), "conv2", strides))
            branch = units.conv(branch, "conv3", 4 * filters, ones, ones)
        x = units.join(x, branch, strides)
        return SRTG(self.srtg_gate, name="recurrent")(x) if self.srtg else x


def box_classifier(network: VideoResNet, classes: int, grid: int) -> keras.Model:
    """Maps clips, boxes and their mask, as `BoxStage` takes them, to [batch, boxes, classes].

    ROI align sits before the last stage. The variables have the names that `build` gives them.
    """

    def backbone(inputs: list[Tensor]) -> Tensor:
        x = network._backbone(inputs[0], count=3)
        one_box = keras.Input((None, grid, grid, x.shape[-1]), dtype=x.dtype)
        blocks = keras.Model(one_box, stage(one_box, 3, network.depth, network._block)).layers[1:]
        return BoxStage(blocks, grid, name="stage4")([x, *inputs[1:]])

    shapes = {"clips": (None, None, None, 3), "boxes": (None, 4), "real": (None,)}
    inputs = [keras.Input(shape, name=name) for name, shape in shapes.items()]
    logits = classifier(nested("backbone", backbone, inputs), classes, network.dropout)
    return keras.Model(inputs, logits, name=f"{network.name}_boxes")
