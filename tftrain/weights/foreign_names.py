"""What other libraries call the variables of our residual networks."""

import dataclasses
import re
from collections.abc import Callable, Collection, Iterable

_OURS = re.compile(
    r"backbone/(?:stem|stage(\d)/block(\d+))/(conv\d?|shortcut)(_spatial)?(_norm)?/(\w+)"
)
_TORCH = {"kernel": "weight", "gamma": "weight", "beta": "bias", "bias": "bias"}
_TORCH |= {"moving_mean": "running_mean", "moving_variance": "running_var"}
_CAFFE2 = {"kernel": "w", "gamma": "s", "beta": "b", "bias": "b"}
_CAFFE2 |= {"moving_mean": "rm", "moving_variance": "riv"}  # riv is the variance, not its inverse.


@dataclasses.dataclass(frozen=True)
class Place:
    stage: int  # From 1; the stem is 0.
    block: int  # From 0, in its stage.
    overall: int  # From 0, over the whole network.
    conv: str  # "conv" in the stem; "conv1", "conv2", "conv3" or "shortcut".
    is_spatial: bool  # The first half of a factorised convolution.
    is_factorised: bool  # Either half.
    is_norm: bool


def _torchvision_image(at: Place) -> str:
    if not at.stage:
        return "bn1" if at.is_norm else "conv1"
    if at.conv == "shortcut":
        return f"layer{at.stage}.{at.block}.downsample.{int(at.is_norm)}"
    return f"layer{at.stage}.{at.block}.{'bn' if at.is_norm else 'conv'}{at.conv[-1]}"


def _torchvision_video(at: Place) -> str:
    norm, is_temporal = int(at.is_norm), at.is_factorised and not at.is_spatial
    if not at.stage:
        return f"stem.{3 * is_temporal + norm}"
    if at.conv == "shortcut":
        return _torchvision_image(at)
    inner = f"0.{norm}" if at.is_spatial else "0.3" if is_temporal and not norm else norm
    return f"layer{at.stage}.{at.block}.{at.conv}.{inner}"


def _transformers(at: Place) -> str:
    part = "normalization" if at.is_norm else "convolution"
    if not at.stage:
        return f"resnet.embedder.embedder.{part}"
    inner = "shortcut" if at.conv == "shortcut" else f"layer.{int(at.conv[-1]) - 1}"
    return f"resnet.encoder.stages.{at.stage - 1}.layers.{at.block}.{inner}.{part}"


def _caffe2(at: Place) -> str:
    middle = "_middle" * at.is_spatial
    if not at.stage:
        return f"conv1{middle}" + "_spatbn_relu" * at.is_norm
    if at.conv == "shortcut":
        return f"shortcut_projection_{at.overall}" + "_spatbn" * at.is_norm
    return f"comp_{at.overall}_{'spatbn' if at.is_norm else 'conv'}_{at.conv[-1]}{middle}"


@dataclasses.dataclass(frozen=True)
class Family:
    name: str
    layer: Callable[[Place], str]
    head: str  # A regular expression.
    is_video: bool

    def names(self, ours: Collection[str], theirs: Iterable[str]) -> dict[str, str]:
        """Maps each of our names that has a counterpart to what the family calls it."""
        separator, endings = ("_", _CAFFE2) if self.name == "Caffe2" else (".", _TORCH)
        found = {
            name: f"{self.layer(at)}{separator}{endings[name.rpartition('/')[2]]}"
            for name, at in _places(ours).items()
        }
        for name in theirs:
            for variable in ("kernel", "bias"):
                if f"head/{variable}" in ours and re.fullmatch(
                    self.head + re.escape(separator + endings[variable]), name
                ):
                    found[f"head/{variable}"] = name
        return found


FAMILIES = (
    Family("torchvision", _torchvision_image, "fc", is_video=False),
    Family("transformers", _transformers, r"classifier\.1", is_video=False),
    Family("torchvision", _torchvision_video, "fc", is_video=True),
    Family("Caffe2", _caffe2, r"last_out_L\d+", is_video=True),
)


def _places(ours: Collection[str]) -> dict[str, Place]:
    matches = [match for match in map(_OURS.fullmatch, ours) if match]
    blocks = sorted({(int(match[1]), int(match[2])) for match in matches if match[1]})
    places = {}
    for match in matches:
        stage, block, conv = int(match[1] or 0), int(match[2] or 1), match[3]
        overall = blocks.index((stage, block)) if stage else 0
        is_factorised = f"{match[0][: match.end(3)]}_spatial/kernel" in ours
        flags = (bool(match[4]), is_factorised, bool(match[5]))
        places[match[0]] = Place(stage, block - 1, overall, conv, *flags)
    return places
