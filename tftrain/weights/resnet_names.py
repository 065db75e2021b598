"""What torchvision, transformers and Caffe2 call each variable of our ResNets."""

import dataclasses
import re
from collections.abc import Callable, Collection, Mapping

# Such as backbone/stem/conv/kernel, or backbone/stage2/block1/conv1_spatial_norm/gamma.
_BACKBONE_VARIABLE = re.compile(
    r"""
    (?P<conv_path>
        backbone/
        (?: stem | stage(?P<stage>\d)/block(?P<block>\d+) )/
        (?P<conv> (?(stage) (?: conv\d | shortcut ) | conv ) )
    )
    (?P<spatial>_spatial)?
    (?P<norm>_norm)?
    /(?: kernel | bias | gamma | beta | moving_mean | moving_variance )
    """,
    re.VERBOSE,
)

_PYTORCH_SUFFIXES = {
    "kernel": ".weight",
    "bias": ".bias",
    "gamma": ".weight",
    "beta": ".bias",
    "moving_mean": ".running_mean",
    "moving_variance": ".running_var",
}
_CAFFE2_SUFFIXES = {
    "kernel": "_w",
    "bias": "_b",
    "gamma": "_s",
    "beta": "_b",
    "moving_mean": "_rm",
    "moving_variance": "_riv",  # It is the variance, not its inverse.
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class LayerPosition:
    """Where a convolution, or the normalisation after it, lies in a ResNet."""

    stage: int  # From 1; the stem is 0.
    block: int  # From 0, in its stage.
    overall_block: int  # From 0, over the whole network.
    conv: str  # "conv" in the stem; "conv1", "conv2", "conv3" or "shortcut".
    is_spatial: bool  # The first half of a factorised convolution.
    is_temporal: bool  # The second half.
    is_norm: bool

    @property
    def is_stem(self) -> bool:
        """Whether the layer comes before the first stage."""
        return self.stage == 0

    @property
    def conv_digit(self) -> str:
        """The convolution's number in its block, from "1"."""
        return self.conv[-1]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    """How one library names the variables of its ResNets."""

    layer_name: Callable[[LayerPosition], str]
    head_pattern: str  # A regular expression for the classifier's layer.
    suffixes: Mapping[str, str]  # What follows the layer's name, by our name for the variable.
    is_video: bool

    def backbone_names(self, ours: Collection[str]) -> dict[str, str]:
        """Maps each of our names in a ResNet's backbone to this family's name for it."""
        return {
            name: self.layer_name(position) + self.suffixes[name.rpartition("/")[2]]
            for name, position in _layer_positions(ours).items()
        }

    def pair_names(self, ours: Collection[str], theirs: Collection[str]) -> dict[str, str]:
        """Maps each of our names to this family's name for it, where `theirs` has that name."""
        backbone = self.backbone_names(ours)
        pairs = {name: their_name for name, their_name in backbone.items() if their_name in theirs}
        for variable in ("kernel", "bias"):
            name = f"head/{variable}"
            pattern = self.head_pattern + re.escape(self.suffixes[variable])
            for their_name in theirs:
                if name in ours and re.fullmatch(pattern, their_name):
                    pairs[name] = their_name
        return pairs


def _layer_positions(names: Collection[str]) -> dict[str, LayerPosition]:
    """Returns the position of the layer of each variable that belongs to a ResNet's backbone."""
    matches = [match for match in map(_BACKBONE_VARIABLE.fullmatch, names) if match]
    all_blocks = sorted({_stage_and_block(match) for match in matches if match["stage"]})
    positions = {}
    for match in matches:
        stage, block = _stage_and_block(match)
        is_spatial = bool(match["spatial"])
        is_factorised = f"{match['conv_path']}_spatial/kernel" in names
        positions[match.string] = LayerPosition(
            stage=stage,
            block=block,
            overall_block=all_blocks.index((stage, block)) if stage else 0,
            conv=match["conv"],
            is_spatial=is_spatial,
            is_temporal=is_factorised and not is_spatial,
            is_norm=bool(match["norm"]),
        )
    return positions


def _stage_and_block(match: re.Match[str]) -> tuple[int, int]:
    if not match["stage"]:
        return 0, 0
    return int(match["stage"]), int(match["block"]) - 1


def _torchvision_image_layer(position: LayerPosition) -> str:
    kind = "bn" if position.is_norm else "conv"
    if position.is_stem:
        return f"{kind}1"
    block = f"layer{position.stage}.{position.block}"
    if position.conv == "shortcut":
        return f"{block}.downsample.1" if position.is_norm else f"{block}.downsample.0"
    return f"{block}.{kind}{position.conv_digit}"


def _torchvision_video_layer(position: LayerPosition) -> str:
    """These layers go by their indices in nested `Sequential`s.

    A full convolution is [conv, norm]. A factorised one is [spatial, norm, relu, temporal, norm]
    in the stem, and [[spatial, norm, relu, temporal], norm] in a block.
    """
    if position.is_stem:
        if position.is_temporal:
            return "stem.4" if position.is_norm else "stem.3"
        return "stem.1" if position.is_norm else "stem.0"
    if position.conv == "shortcut":
        return _torchvision_image_layer(position)
    if position.is_spatial:
        index = "0.1" if position.is_norm else "0.0"
    elif position.is_temporal:
        index = "1" if position.is_norm else "0.3"
    else:
        index = "1" if position.is_norm else "0"
    return f"layer{position.stage}.{position.block}.{position.conv}.{index}"


def _transformers_layer(position: LayerPosition) -> str:
    kind = "normalization" if position.is_norm else "convolution"
    if position.is_stem:
        return f"resnet.embedder.embedder.{kind}"
    block = f"resnet.encoder.stages.{position.stage - 1}.layers.{position.block}"
    if position.conv == "shortcut":
        return f"{block}.shortcut.{kind}"
    return f"{block}.layer.{int(position.conv_digit) - 1}.{kind}"


def _caffe2_layer(position: LayerPosition) -> str:
    middle = "_middle" if position.is_spatial else ""
    if position.is_stem:
        conv = f"conv1{middle}"
        return f"{conv}_spatbn_relu" if position.is_norm else conv
    if position.conv == "shortcut":
        conv = f"shortcut_projection_{position.overall_block}"
        return f"{conv}_spatbn" if position.is_norm else conv
    kind = "spatbn" if position.is_norm else "conv"
    return f"comp_{position.overall_block}_{kind}_{position.conv_digit}{middle}"


TORCHVISION_IMAGE = Family(  # Also timm's names.
    layer_name=_torchvision_image_layer,
    head_pattern="fc",
    suffixes=_PYTORCH_SUFFIXES,
    is_video=False,
)
TRANSFORMERS = Family(
    layer_name=_transformers_layer,
    head_pattern=r"classifier\.1",
    suffixes=_PYTORCH_SUFFIXES,
    is_video=False,
)
TORCHVISION_VIDEO = Family(
    layer_name=_torchvision_video_layer,
    head_pattern="fc",
    suffixes=_PYTORCH_SUFFIXES,
    is_video=True,
)
CAFFE2 = Family(
    layer_name=_caffe2_layer,
    head_pattern=r"last_out_L\d+",  # The number is that of the classes.
    suffixes=_CAFFE2_SUFFIXES,
    is_video=True,
)
FAMILIES = (TORCHVISION_IMAGE, TRANSFORMERS, TORCHVISION_VIDEO, CAFFE2)

_HEAD_LAYERS = "|".join(family.head_pattern for family in FAMILIES)
_HEAD = re.compile(rf"head/(kernel|bias)|({_HEAD_LAYERS})(\.weight|\.bias|_w|_b)")


def is_head(name: str) -> bool:
    """Whether this is our name, or any family's, for a variable of the classifier."""
    return bool(_HEAD.fullmatch(name))


def holds_factorised_stem(theirs: Collection[str]) -> bool:
    """Whether these names, of any family, are those of an R(2+1)D."""
    return "stem.3.weight" in theirs or "conv1_middle_w" in theirs
