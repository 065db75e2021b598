"""Random changes to a training clip, which are the same for all of its frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from tftrain.data import transforms


class AugmentedClip(NamedTuple):
    """A training clip, and the part of the frames that it shows."""

    pixels: np.ndarray  # uint8 [frames, height, width, 3].
    window: transforms.Window
    window_size: list[int]  # The height and width that were cut, before the resize to the crop.


def largest_size(data: ConfigDict) -> list[int]:
    """Returns the size that `augment_clip` expects of frames: a short side, or both sides."""
    return [round(side * data.scale_jitter) for side in data.resize or data.crop]


def augment_clip(
    frames: Sequence[np.ndarray],
    crop: Sequence[int],
    data: ConfigDict,
    rng: np.random.Generator,
    *,
    may_zoom: bool = False,
) -> AugmentedClip:
    """Scales, crops, flips and recolours frames that have the `largest_size`.

    `crop` is the size of the result. The window follows `data.crop` even if `crop` is smaller,
    so that a multigrid clip shows as much of the scene as a full-size one. With `may_zoom`,
    the window may shrink until the scene is as large as in a full-size one.
    """
    max_zoom = data.crop[0] / crop[0] if may_zoom else 1
    scale = rng.uniform(1, data.scale_jitter * max_zoom)
    window_size = _window_size(data, scale)
    window = transforms.random_window(rng, may_flip=data.flip)
    pixels = _cut(frames, window, window_size, crop, data.interpolation)
    if data.color_jitter:
        pixels = transforms.jitter_colour(pixels, data.color_jitter, rng)
    return AugmentedClip(pixels, window, window_size)


def centre_of_clip(frames: Sequence[np.ndarray], data: ConfigDict) -> np.ndarray:
    """Returns the part of frames of the `largest_size` that evaluation's centre crop shows."""
    window_size = _window_size(data, scale=1)
    return _cut(frames, transforms.Window(), window_size, data.crop, data.interpolation)


def _window_size(data: ConfigDict, scale: float) -> list[int]:
    """Frames come at the largest scale, where a smaller scale is a larger window."""
    enlargement = data.scale_jitter / scale
    return [int(side * enlargement) for side in transforms.sides(data.crop)]


def _cut(
    frames: Sequence[np.ndarray],
    window: transforms.Window,
    window_size: Sequence[int],
    crop: Sequence[int],
    interpolation: str,
) -> np.ndarray:
    height, width = transforms.sides(crop)
    cuts = [window.cut(frame, window_size) for frame in frames]
    return np.stack([transforms.resize(cut, height, width, interpolation) for cut in cuts])
