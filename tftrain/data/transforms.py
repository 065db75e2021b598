"""Resizing, cropping and flipping of uint8 images, [height, width, channels]."""

import dataclasses
from collections.abc import Sequence

import cv2
import numpy as np

cv2.setNumThreads(0)  # Examples are loaded in parallel instead.


def resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Halves by area while it can, which avoids aliasing at a fraction of INTER_AREA's cost."""
    channels = image.shape[2]
    while image.shape[0] >= 2 * height and image.shape[1] >= 2 * width:
        half = (image.shape[1] // 2, image.shape[0] // 2)
        image = cv2.resize(image[: 2 * half[1], : 2 * half[0]], half, interpolation=cv2.INTER_AREA)
    if image.shape[:2] != (height, width):
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    return image.reshape(height, width, channels)


def resized_shape(shape: Sequence[int], size: Sequence[int]) -> tuple[int, int]:
    """`size` is a short side, or a height and a width."""
    if len(size) == 2:
        return size[0], size[1]
    scale = size[0] / min(shape[:2])
    return round(shape[0] * scale), round(shape[1] * scale)


@dataclasses.dataclass(frozen=True)
class View:
    """A resize, a square crop and a flip. All frames of a clip get the same one."""

    size: Sequence[int]
    crop: int
    top: float = 0.5  # The crop's place, from 0 to 1, in the room that it leaves.
    left: float = 0.5
    flip: bool = False

    def __call__(self, image: np.ndarray) -> np.ndarray:
        height, width = resized_shape(image.shape, self.size)
        top, left = _offset(self.top, height - self.crop), _offset(self.left, width - self.crop)
        image = resize(image, height, width)[top : top + self.crop, left : left + self.crop]
        return image[:, ::-1] if self.flip else image


def _offset(place: float, room: int) -> int:
    return min(int(place * (room + 1)), room)
