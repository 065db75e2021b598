"""Brings another library's weights to our names and layouts."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from tftrain.errors import InputError
from tftrain.models.image_nets import IMAGENET_DEVIATION, IMAGENET_MEAN
from tftrain.models.video_resnet import KINETICS_DEVIATION, KINETICS_MEAN
from tftrain.weights.foreign_names import FAMILIES, Family

PIXELS = ("backbone/pixels/mean", "backbone/pixels/deviation")
_WRAPPING = re.compile(r"^(?:(?:module|_orig_mod|model|backbone)\.|gpu_0/)+")
_BOOKKEEPING = ("num_batches_tracked", "_momentum", "model_iter")


@dataclasses.dataclass(frozen=True)
class Offer:
    arrays: dict[str, np.ndarray]  # Under our names where we have one, else under their own.
    inflated: list[str] = dataclasses.field(default_factory=list)


def convert(
    arrays: Mapping[str, np.ndarray], wanted: Mapping[str, Any], config: ConfigDict, source: str
) -> Offer:
    """Takes the family whose names fit best. Arrays with our own names stay as they are."""
    theirs = {_WRAPPING.sub("", k): x for k, x in arrays.items() if not k.endswith(_BOOKKEEPING)}
    fits = [
        {k: v for k, v in family.names(wanted, theirs).items() if v in theirs}
        for family in FAMILIES
    ]
    family, names = max(zip(FAMILIES, fits, strict=True), key=lambda pair: len(pair[1]))
    if not any(name.startswith("backbone/") for name in names):
        return Offer(dict(arrays))
    _check_kind(family, theirs, wanted, config, source)
    used = set(names.values())
    offer = Offer({name: x for name, x in theirs.items() if name not in used})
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


def check_form(offer: Offer, wanted: Mapping[str, Any], config: ConfigDict, source: str) -> None:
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
