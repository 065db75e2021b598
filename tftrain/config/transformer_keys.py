"""The keys that shape a vision transformer, and the values that the automatic ones come to."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from tftrain.config.key import Key
from tftrain.errors import InputError

VIDEOMAE = "videomae"
IMAGE_TRANSFORMERS = ("vit", "dinov2")
TRANSFORMERS = (*IMAGE_TRANSFORMERS, VIDEOMAE)

_SMALL_WIDTH = 384
_HEAD_WIDTH = 64
_MLP_RATIO = 4
_USUAL_POOLS = {"vit": "first", "dinov2": "first_and_mean", VIDEOMAE: "mean"}


def _size(name: str, meaning: str, otherwise: str, maximum: int) -> Key:
    text = f"{meaning} auto takes that of `init.weights`, or else {otherwise}."
    return Key(f"transformer.{name}", None, text, kind=int, minimum=1, maximum=maximum)


TRANSFORMER_KEYS = (
    _size("width", "The length of a transformer's tokens.", "384", 2**14),
    _size("depth", "The number of a transformer's blocks.", "12", 256),
    _size("heads", "The number of attention heads.", "one for each 64 of the width", 2**10),
    _size("hidden", "The width inside a transformer's MLPs.", "four times the width", 2**16),
    _size("patch", "The side of a patch, in pixels.", "14 for dinov2 and 16 for the rest", 256),
    _size("tube", "The number of frames in a patch.", "2 for videomae and 1 for the rest", 256),
    Key(
        "transformer.gated",
        None,
        "Whether the MLPs are SwiGLUs. auto goes by `init.weights`, and is otherwise false.",
        kind=bool,
    ),
    Key(
        "transformer.epsilon",
        None,
        "The epsilon of the layer norms. auto takes that of `init.weights`, or else 1e-6.",
        kind=float,
        minimum=1e-30,
    ),
    Key(
        "transformer.pool",
        None,
        "Which tokens are a transformer's features. auto takes what its published classifier "
        "reads: the first for vit, that beside the mean of the rest for dinov2, and the mean for "
        "videomae.",
        kind=str,
        choices=("first", "mean", "first_and_mean"),
    ),
)


def with_usual_shape(name: str, known: Mapping[str, Any]) -> dict[str, Any]:
    """Returns all `transformer.*` keys: the known ones, and for the rest the small network's."""
    width = known.get("transformer.width", _SMALL_WIDTH)
    usual = {
        "transformer.width": width,
        "transformer.depth": 12,
        "transformer.heads": max(width // _HEAD_WIDTH, 1),
        "transformer.hidden": _MLP_RATIO * width,
        "transformer.patch": 14 if name == "dinov2" else 16,
        "transformer.tube": 2 if name == VIDEOMAE else 1,
        "transformer.gated": False,
        "transformer.epsilon": 1e-6,
        "transformer.pool": _USUAL_POOLS[name],
    }
    return usual | dict(known)


def check_shape(shape: Any, data: ConfigDict, *, takes_clips: bool) -> None:
    """Refuses a `VisionTransformer` that cannot be built, or whose patches miss some pixels."""
    if shape.width % shape.heads:
        raise InputError(
            f"transformer.heads ({shape.heads}) must divide transformer.width ({shape.width})."
        )
    if any(side % shape.patch for side in data.crop):
        nearest = _nearest_multiples(data.crop, shape.patch)
        raise InputError(
            f"data.crop is {_typed(data.crop)}, which patches of {shape.patch} pixels do not fill. "
            f"Set it to {nearest}."
        )
    if shape.tube > 1 and not takes_clips:
        raise InputError(
            f"Only {VIDEOMAE} has patches of several frames. Set transformer.tube=auto."
        )
    if takes_clips and data.frames % shape.tube:
        raise InputError(
            f"data.frames is {data.frames}, which patches of {shape.tube} frames do not fill. Set "
            f"it to {_nearest_multiples([data.frames], shape.tube)}."
        )


def _nearest_multiples(sides: Sequence[int], unit: int) -> str:
    below = _typed([max(side // unit, 1) * unit for side in sides])
    above = _typed([math.ceil(side / unit) * unit for side in sides])
    return below if below == above else f"{below} or {above}"


def _typed(sides: Sequence[int]) -> str:
    return ",".join(map(str, sides))
