"""R(2+1)D, R3D and MC3 (Tran et al., 2018), with or without SRTG blocks."""

import dataclasses

import keras

from tftrain.layers.normalization import KINETICS_DEVIATION, KINETICS_MEAN, NormalizePixels
from tftrain.layers.pooling import MaxPool
from tftrain.layers.roi import BoxStage
from tftrain.layers.srtg import SRTG
from tftrain.models.blocks import (
    BOTTLENECK_EXPANSION,
    MIN_BOTTLENECK_DEPTH,
    NORMS,
    PYTORCH_EPSILON,
    STAGES,
    ConvNorm,
    Tensor,
    as_features,
    check_choice,
    classifier,
    drop_path,
    global_average_pool,
    nested,
    relu,
    residual_stage,
    residual_stages,
    resnet_drop_rates,
)

_CLIP_SHAPE = (None, None, None, 3)
_POINTWISE = (1, 1, 1)
_UNSTRIDED = (1, 1, 1)
_CAFFE2_EPSILON = 1e-3
# The published R(2+1)D has 45 filters between the two halves of its stem, at a width of 64.
_PUBLISHED_STEM_MIDDLE = 45
_PUBLISHED_WIDTH = 64


@dataclasses.dataclass(frozen=True)
class VideoResNet:
    """The settings of a residual network for clips. The fields are the config's model.* keys.

    Attributes:
        name: "r3d" has 3x3x3 kernels. "r2plus1d" factorises each into a 1x3x3 and a 3x1x1
            kernel. "mc3" has 3x3x3 kernels in its first stage, and 1x3x3 kernels after it.
        depth: 10, 16, 18, 26, 34, 50, 101 or 152. From 50 on, the blocks are bottlenecks.
        width: the number of filters in the first stage. Each later stage doubles it.
        form: whose R(2+1)D widths and normalisation epsilon to use, "torchvision" or "caffe2".
        norm: "batch" or "group".
        dropout: the rate of dropout on the pooled features.
        motion_gain: adds this multiple of each frame's difference from the clip's mean frame.
        stem_pool: whether max pooling halves each frame after the stem, as in a 2D ResNet.
        srtg: whether each block ends in a squeeze and recursion temporal gate.
        srtg_gate: whether those apply only to clips that pass their test of cycle consistency.
        zero_init_residual: whether each branch's last normalisation starts with a scale of 0, so
            that a block starts as its shortcut (Goyal et al., 2017).
        stochastic_depth: the rate at which training drops the last block's branch.
    """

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
    zero_init_residual: bool = False
    stochastic_depth: float = 0.0

    def __post_init__(self) -> None:
        check_choice("video backbone", self.name, ("r2plus1d", "r3d", "mc3"))
        check_choice("form", self.form, ("torchvision", "caffe2"))
        check_choice("norm", self.norm, NORMS)

    def build(self, classes: int) -> keras.Model:
        """Builds a model that maps clips to logits, [batch, classes].

        The clips are RGB in 0..255, [batch, time, height, width, 3], and may have any size.
        """
        clips = keras.Input(_CLIP_SHAPE, name="clips")
        features = global_average_pool(nested("backbone", _Backbone(self).on_clips, clips))
        logits = classifier(as_features(features), classes, self.dropout)
        return keras.Model(clips, logits, name=self.name)


def box_classifier(network: VideoResNet, classes: int, grid: int) -> keras.Model:
    """Builds a model that maps clips, boxes and a mask to logits, [batch, boxes, classes].

    The boxes and their mask are as `BoxStage` takes them. ROI align, with `grid` cells a side,
    sits before the last stage. The variables have the names that `VideoResNet.build` gives them.
    """
    inputs = [
        keras.Input(_CLIP_SHAPE, name="clips"),
        keras.Input((None, 4), name="boxes"),
        keras.Input((None,), name="real"),
    ]
    features = nested("backbone", _Backbone(network).on_boxes, inputs, grid)
    logits = classifier(features, classes, network.dropout)
    return keras.Model(inputs, logits, name=f"{network.name}_boxes")


class _Backbone:
    """Makes the layers that a `VideoResNet` describes, for whole clips or for boxes in them."""

    def __init__(self, settings: VideoResNet) -> None:
        self._settings = settings
        self._is_factorised = settings.name == "r2plus1d"
        epsilon = _CAFFE2_EPSILON if settings.form == "caffe2" else PYTORCH_EPSILON
        self._conv_norm = ConvNorm(settings.norm, epsilon)
        last_scale = "zeros" if settings.zero_init_residual else "ones"
        self._last_conv_norm = ConvNorm(settings.norm, epsilon, last_scale)  # Of each branch.
        self._drop_rates = resnet_drop_rates(settings.stochastic_depth, settings.depth)

    def on_clips(self, clips: Tensor, stage_count: int = STAGES) -> Tensor:
        """Returns the map after `stage_count` stages, [batch, time, height, width, channels]."""
        x = NormalizePixels(KINETICS_MEAN, KINETICS_DEVIATION, name="pixels")(clips)
        if self._settings.motion_gain:
            # What moves is a small part of the pixels, which a short run would never single out.
            motion = x - keras.ops.mean(x, axis=1, keepdims=True)
            x = x + self._settings.motion_gain * motion
        x = nested("stem", self._stem, x)
        return residual_stages(x, self._settings.depth, self._block, stage_count)[-1]

    def on_boxes(self, inputs: list[Tensor], grid: int) -> Tensor:
        """Returns [batch, boxes, channels], from a last stage that runs on each box alone."""
        clips, boxes, box_mask = inputs
        last_stage = STAGES - 1
        x = self.on_clips(clips, stage_count=last_stage)
        # `BoxStage` holds the blocks itself, so that no further level enters their names.
        box_input = keras.Input((None, grid, grid, x.shape[-1]), dtype=x.dtype)
        box_output = residual_stage(box_input, last_stage, self._settings.depth, self._block)
        _input_layer, *blocks = keras.Model(box_input, box_output).layers
        return BoxStage(blocks, grid, name=f"stage{STAGES}")([x, boxes, box_mask])

    def _stem(self, x: Tensor) -> Tensor:
        width = self._settings.width
        if self._is_factorised:
            middle = max(_PUBLISHED_STEM_MIDDLE * width // _PUBLISHED_WIDTH, 1)
            x = relu(self._conv_norm(x, "conv_spatial", middle, (1, 7, 7), (1, 2, 2)))
            x = relu(self._conv_norm(x, "conv", width, (3, 1, 1), _UNSTRIDED))
        else:
            x = relu(self._conv_norm(x, "conv", width, (3, 7, 7), (1, 2, 2)))
        return MaxPool(3)(x) if self._settings.stem_pool else x

    def _block(self, x: Tensor, stage: int, stride: int) -> Tensor:
        settings = self._settings
        conv_norm = self._conv_norm
        block_channels = x.shape[-1]
        filters = settings.width * 2**stage
        is_2d = settings.name == "mc3" and stage > 0
        kernel = (1, 3, 3) if is_2d else (3, 3, 3)
        strides = (1, stride, stride) if is_2d else (stride, stride, stride)

        def main_conv(
            x: Tensor, name: str, strides: tuple[int, int, int], last: ConvNorm = conv_norm
        ) -> Tensor:
            if not self._is_factorised:
                return last(x, name, filters, kernel, strides)
            # The two forms differ in whose input they count: the convolution's own, or the block's.
            channels = x.shape[-1] if settings.form == "caffe2" else block_channels
            middle = _middle_filters(channels, filters)
            time_stride, *space_strides = strides
            x = relu(conv_norm(x, f"{name}_spatial", middle, (1, 3, 3), (1, *space_strides)))
            return last(x, name, filters, (3, 1, 1), (time_stride, 1, 1))

        if settings.depth < MIN_BOTTLENECK_DEPTH:
            branch = relu(main_conv(x, "conv1", strides))
            branch = main_conv(branch, "conv2", _UNSTRIDED, last=self._last_conv_norm)
        else:
            expanded = BOTTLENECK_EXPANSION * filters
            branch = relu(conv_norm(x, "conv1", filters, _POINTWISE, _UNSTRIDED))
            branch = relu(main_conv(branch, "conv2", strides))
            branch = self._last_conv_norm(branch, "conv3", expanded, _POINTWISE, _UNSTRIDED)
        x = conv_norm.add_shortcut(x, drop_path(branch, next(self._drop_rates)), strides)
        if settings.srtg:
            x = SRTG(gate=settings.srtg_gate, name="recurrent")(x)
        return x


def _middle_filters(channels: int, filters: int) -> int:
    """Returns the filters M that give a 1x3x3 and a 3x1x1 kernel the parameters of a 3x3x3 one.

    That is, 9 * channels * M + 3 * M * filters = 27 * channels * filters, rounded down.
    """
    return 27 * channels * filters // (9 * channels + 3 * filters)
