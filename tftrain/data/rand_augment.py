"""RandAugment (Cubuk et al., 2020), with the fourteen operations and the ranges of torchvision's.

An operation takes uint8 [frames, height, width, 3], and changes all frames alike. Its strength is
from -1 to 1, and those that have no direction go by its size.
"""

from collections.abc import Callable

import cv2
import numpy as np

MAX_MAGNITUDE = 30

_MAX_SHEAR = 0.3
_MAX_SHIFT = 150 / 331  # Of the side.
_MAX_DEGREES = 30
_MAX_ENHANCEMENT = 0.9
_MAX_DROPPED_BITS = 4
_SMOOTHING = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13
_LEVELS = np.arange(256)


def rand_augment(
    pixels: np.ndarray, count: int, magnitude: float, rng: np.random.Generator
) -> np.ndarray:
    """Applies `count` random operations to an image, or to a clip."""
    frames = np.ascontiguousarray(pixels).reshape(-1, *pixels.shape[-3:])
    operations = list(OPERATIONS.values())
    for _ in range(count):
        operation = operations[rng.integers(len(operations))]
        sign = rng.choice((-1, 1))
        frames = operation(frames, sign * magnitude / MAX_MAGNITUDE)
    return frames.reshape(pixels.shape)


def _warp(frames: np.ndarray, linear: np.ndarray, shift: tuple[int, int] = (0, 0)) -> np.ndarray:
    """Applies a linear map about the centre, and fills in black."""
    height, width = frames.shape[1:3]
    centre = (np.array([width, height]) - 1) / 2
    matrix = np.column_stack([linear, centre - linear @ centre + shift])
    return np.stack([cv2.warpAffine(frame, matrix, (width, height)) for frame in frames])


def _shear_x(frames: np.ndarray, strength: float) -> np.ndarray:
    return _warp(frames, np.array([[1, _MAX_SHEAR * strength], [0, 1]]))


def _shear_y(frames: np.ndarray, strength: float) -> np.ndarray:
    return _warp(frames, np.array([[1, 0], [_MAX_SHEAR * strength, 1]]))


def _shift_x(frames: np.ndarray, strength: float) -> np.ndarray:
    return _warp(frames, np.eye(2), (int(_MAX_SHIFT * strength * frames.shape[2]), 0))


def _shift_y(frames: np.ndarray, strength: float) -> np.ndarray:
    return _warp(frames, np.eye(2), (0, int(_MAX_SHIFT * strength * frames.shape[1])))


def _rotate(frames: np.ndarray, strength: float) -> np.ndarray:
    return _warp(frames, cv2.getRotationMatrix2D((0, 0), _MAX_DEGREES * strength, 1)[:, :2])


def _as_image(frames: np.ndarray) -> np.ndarray:
    """Puts the frames one below the other."""
    return frames.reshape(-1, *frames.shape[2:])


def _grey(frames: np.ndarray) -> np.ndarray:
    grey = cv2.cvtColor(_as_image(frames), cv2.COLOR_RGB2GRAY)
    return cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB).reshape(frames.shape)


def _enhance(frames: np.ndarray, dull: np.ndarray, strength: float) -> np.ndarray:
    """Moves away from a version that lacks some quality, or with a negative strength towards it."""
    gain = _MAX_ENHANCEMENT * strength
    enhanced = cv2.addWeighted(_as_image(frames), 1 + gain, _as_image(dull), -gain, 0)
    return enhanced.reshape(frames.shape)


def _brightness(frames: np.ndarray, strength: float) -> np.ndarray:
    return _enhance(frames, np.zeros_like(frames), strength)


def _colour(frames: np.ndarray, strength: float) -> np.ndarray:
    return _enhance(frames, _grey(frames), strength)


def _contrast(frames: np.ndarray, strength: float) -> np.ndarray:
    mean_grey = round(cv2.mean(_as_image(_grey(frames)))[0])
    return _enhance(frames, np.full_like(frames, mean_grey), strength)


def _sharpness(frames: np.ndarray, strength: float) -> np.ndarray:
    smooth = np.stack([cv2.filter2D(frame, -1, _SMOOTHING) for frame in frames])
    return _enhance(frames, smooth, strength)


def _posterize(frames: np.ndarray, strength: float) -> np.ndarray:
    dropped_bits = round(_MAX_DROPPED_BITS * abs(strength))
    return frames >> dropped_bits << dropped_bits


def _solarize(frames: np.ndarray, strength: float) -> np.ndarray:
    threshold = 255 * (1 - abs(strength))
    return np.where(frames >= threshold, 255 - frames, frames)


def _auto_contrast(frames: np.ndarray, strength: float) -> np.ndarray:
    """Stretches each channel to the whole range."""
    channels = []
    for channel in cv2.split(_as_image(frames)):
        low, high, *_ = cv2.minMaxLoc(channel)
        levels = (_LEVELS - low) * 255 / (high - low) if high > low else _LEVELS
        channels.append(cv2.LUT(channel, levels.clip(0, 255).astype(np.uint8)))
    return cv2.merge(channels).reshape(frames.shape)


def _equalize(frames: np.ndarray, strength: float) -> np.ndarray:
    channels = [cv2.equalizeHist(channel) for channel in cv2.split(_as_image(frames))]
    return cv2.merge(channels).reshape(frames.shape)


# Their order is part of what defines a run.
OPERATIONS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "identity": lambda frames, strength: frames,
    "shear_x": _shear_x,
    "shear_y": _shear_y,
    "shift_x": _shift_x,
    "shift_y": _shift_y,
    "rotate": _rotate,
    "brightness": _brightness,
    "colour": _colour,
    "contrast": _contrast,
    "sharpness": _sharpness,
    "posterize": _posterize,
    "solarize": _solarize,
    "auto_contrast": _auto_contrast,
    "equalize": _equalize,
}
