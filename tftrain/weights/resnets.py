"""Brings another library's weights to our names and layouts."""

import dataclasses
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from tftrain.errors import InputError
from tftrain.layers.normalization import (
    IMAGENET_DEVIATION,
    IMAGENET_MEAN,
    KINETICS_DEVIATION,
    KINETICS_MEAN,
)

PIXELS = ("backbone/pixels/mean", "backbone/pixels/deviation")

_OURS = re.compile(
    r"backbone/(?:stem|stage(\d)/block(\d+))/(conv\d?|shortcut)(_spatial)?(_norm)?/(\w+)"
)
_TORCH = {"kernel": "weight", "gamma": "weight", "beta": "bias", "bias": "bias"}
_TORCH |= {"moving_mean": "running_mean", "moving_variance": "running_var"}
_CAFFE2 = {"kernel": "w", "gamma": "s", "beta": "b", "bias": "b"}
_CAFFE2 |= {"moving_mean": "rm", "moving_variance": "riv"}  # riv is the variance, not its inverse.


@dataclasses.dataclass(frozen=True)
class LayerPosition:
    stage: int  # From 1; the stem is 0.
    block: int  # From 0, in its stage.
    overall: int  # From 0, over the whole network.
    conv: str  # "conv" in the stem; "conv1", "conv2", "conv3" or "shortcut".
    is_spatial: bool  # The first half of a factorised convolution.
    is_factorised: bool  # Either half.
    is_norm: bool


def _torchvision_image(at: LayerPosition) -> str:
    if not at.stage:
        return "bn1" if at.is_norm else "conv1"
    if at.conv == "shortcut":
        return f"layer{at.stage}.{at.block}.downsample.{int(at.is_norm)}"
    return f"layer{at.stage}.{at.block}.{'bn' if at.is_norm else 'conv'}{at.conv[-1]}"


def _torchvision_video(at: LayerPosition) -> str:
    norm, is_temporal = int(at.is_norm), at.is_factorised and not at.is_spatial
    if not at.stage:
        return f"stem.{3 * is_temporal + norm}"
    if at.conv == "shortcut":
        return _torchvision_image(at)
    inner = f"0.{norm}" if at.is_spatial else "0.3" if is_temporal and not norm else norm
    return f"layer{at.stage}.{at.block}.{at.conv}.{inner}"


def _transformers(at: LayerPosition) -> str:
    part = "normalization" if at.is_norm else "convolution"
    if not at.stage:
        return f"resnet.embedder.embedder.{part}"
    inner = "shortcut" if at.conv == "shortcut" else f"layer.{int(at.conv[-1]) - 1}"
    return f"resnet.encoder.stages.{at.stage - 1}.layers.{at.block}.{inner}.{part}"


def _caffe2(at: LayerPosition) -> str:
    middle = "_middle" * at.is_spatial
    if not at.stage:
        return f"conv1{middle}" + "_spatbn_relu" * at.is_norm
    if at.conv == "shortcut":
        return f"shortcut_projection_{at.overall}" + "_spatbn" * at.is_norm
    return f"comp_{at.overall}_{'spatbn' if at.is_norm else 'conv'}_{at.conv[-1]}{middle}"


@dataclasses.dataclass(frozen=True)
class Family:
    name: str
    layer: Callable[[LayerPosition], str]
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


def _places(ours: Collection[str]) -> dict[str, LayerPosition]:
    matches = [match for match in map(_OURS.fullmatch, ours) if match]
    blocks = sorted({(int(match[1]), int(match[2])) for match in matches if match[1]})
    places = {}
    for match in matches:
        stage, block, conv = int(match[1] or 0), int(match[2] or 1), match[3]
        overall = blocks.index((stage, block)) if stage else 0
        is_factorised = f"{match[0][: match.end(3)]}_spatial/kernel" in ours
        flags = (bool(match[4]), is_factorised, bool(match[5]))
        places[match[0]] = LayerPosition(stage, block - 1, overall, conv, *flags)
    return places


_WRAPPING = re.compile(r"^(?:(?:module|_orig_mod|model|backbone)\.|gpu_0/)+")
_BOOKKEEPING = ("num_batches_tracked", "_momentum", "model_iter")


@dataclasses.dataclass(frozen=True)
class SourceWeights:
    arrays: dict[str, np.ndarray]  # Under our names where we have one, else under their own.
    inflated: list[str] = dataclasses.field(default_factory=list)


def convert(
    arrays: Mapping[str, np.ndarray], wanted: Mapping[str, Any], config: ConfigDict, source: str
) -> SourceWeights:
    """Takes the family whose names fit best. Arrays with our own names stay as they are."""
    theirs = {_WRAPPING.sub("", k): x for k, x in arrays.items() if not k.endswith(_BOOKKEEPING)}
    fits = [
        {k: v for k, v in family.names(wanted, theirs).items() if v in theirs}
        for family in FAMILIES
    ]
    family, names = max(zip(FAMILIES, fits, strict=True), key=lambda pair: len(pair[1]))
    if not any(name.startswith("backbone/") for name in names):
        return SourceWeights(dict(arrays))
    _check_kind(family, theirs, wanted, config, source)
    used = set(names.values())
    offer = SourceWeights({name: x for name, x in theirs.items() if name not in used})
    for ours, name in names.items():
        value = np.asarray(theirs[name], np.float32)
        if value.ndim > 1:  # From (out, in, ...) to (..., in, out).
            value = value.transpose(*range(2, value.ndim), 1, 0)
        if value.ndim == 4 and len(wanted[ours].shape) == 5:
            value = inflate(value, wanted[ours].shape[0], config.init.inflate)
            offer.inflated.append(ours)
        if config.init.bgr and ours.startswith("backbone/stem/") and value.shape[-2:-1] == (3,):
            value = value[..., ::-1, :]
        offer.arrays[ours] = value
    kinetics, imagenet = (KINETICS_MEAN, KINETICS_DEVIATION), (IMAGENET_MEAN, IMAGENET_DEVIATION)
    offer.arrays.update(
        zip(PIXELS, np.array(kinetics if family.is_video else imagenet), strict=True)
    )
    return offer


def inflate(kernel: np.ndarray, taps: int, how: str) -> np.ndarray:
    """Either way, a still clip gives what its frame gives in 2D, away from the clip's ends."""
    shares = np.full(taps, 1 / taps) if how == "repeat" else np.eye(taps)[taps // 2]
    return np.multiply.outer(shares, kernel).astype(np.float32)


def check_form(
    offer: SourceWeights, wanted: Mapping[str, Any], config: ConfigDict, source: str
) -> None:
    """The forms of R(2+1)D share most shapes, so the other one would load in part, and be wrong."""
    stem, telling = "backbone/stem/conv/kernel", "backbone/stage2/block1/conv2_spatial/kernel"
    if all(name in offer.arrays and name in wanted for name in (stem, telling)):
        ours, theirs = tuple(wanted[telling].shape), offer.arrays[telling].shape
        if ours != theirs and ours[:-1] == theirs[:-1]:
            other = "torchvision" if config.model.get("form") == "caffe2" else "caffe2"
            raise InputError(f"{source} holds the other form of R(2+1)D. Set model.form={other}.")


def _check_kind(
    family: Family,
    theirs: Mapping[str, Any],
    wanted: Mapping[str, Any],
    config: ConfigDict,
    source: str,
) -> None:
    is_factorised = "backbone/stem/conv_spatial/kernel" in wanted
    if is_factorised != ("stem.3.weight" in theirs or "conv1_middle_w" in theirs):
        problem = (
            "holds full kernels, which a factorised network cannot take. Set model.name=r3d or mc3"
        )
        raise InputError(
            f"{source} {problem if is_factorised else 'holds R(2+1)D. Set model.name=r2plus1d'}."
        )
    if family.name == "Caffe2" and config.model.get("form") == "torchvision":
        raise InputError(f"{source} comes from Caffe2, whose layers differ. Set model.form=caffe2.")
