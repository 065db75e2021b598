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


def sides(size: Sequence[int]) -> tuple[int, int]:
    """A height and a width, from those two or from a square's side."""
    return size[0], size[-1]


def resize_to(image: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """`size` is a short side, or a height and a width."""
    if len(size) == 2:
        return resize(image, *size)
    scale = size[0] / min(image.shape[:2])
    # A sliver of an image would grow without bound.
    return resize(image, *(min(round(n * scale), 16 * size[0]) for n in image.shape[:2]))


@dataclasses.dataclass(frozen=True)
class Window:
    """Where a crop lies, from 0 to 1 in the room that it leaves, and whether it is mirrored."""

    top: float = 0.5
    left: float = 0.5
    flip: bool = False

    def cut(self, image: np.ndarray, size: Sequence[int]) -> np.ndarray:
        height, width = sides(size)
        top = offset(self.top, image.shape[0] - height)
        left = offset(self.left, image.shape[1] - width)
        image = image[top : top + height, left : left + width]
        return cv2.flip(image, 1) if self.flip else image

    def move_boxes(
        self, boxes: np.ndarray, shape: Sequence[int], size: Sequence[int]
    ) -> np.ndarray:
        """Takes boxes [n, 4] from fractions of an image to fractions of what `cut` gives."""
        whole = np.array([shape[1], shape[0]])
        part = np.minimum(sides(size)[::-1], whole)
        origin = [offset(self.left, whole[0] - part[0]), offset(self.top, whole[1] - part[1])]
        moved = ((boxes.reshape(-1, 2, 2) * whole - origin) / part).reshape(-1, 4)
        return moved[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (1, 0, 1, 0) if self.flip else moved


def offset(place: float, room: int) -> int:
    """Maps 0..1 evenly onto 0..room."""
    return min(int(place * (room + 1)), max(room, 0))


def random_window(rng: np.random.Generator, may_flip: bool) -> Window:
    top, left, coin = rng.random(3).tolist()
    return Window(top, left, may_flip and coin < 0.5)


def evaluation_windows(count: int, shape: Sequence[int]) -> list[Window]:
    """1 is the centre; 3 span the long side; 10 are the centre and corners, and their mirrors."""
    if count == 3:
        return [Window(x, 0.5) if shape[0] > shape[1] else Window(0.5, x) for x in (0, 0.5, 1)]
    places = [(0.5, 0.5), (0, 0), (0, 1), (1, 0), (1, 1)]
    return [Window(top, left, flip) for flip in (False, True) for top, left in places][:count]


def jitter_colour(pixels: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Scales the brightness, contrast and saturation of an image, or of a whole clip alike."""
    brightness, contrast, saturation = rng.uniform(1 - strength, 1 + strength, 3)
    flat = pixels.reshape(-1, pixels.shape[-2], 3)
    luma = np.array([0.299, 0.587, 0.114])
    mix = (saturation * np.eye(3) + (1 - saturation) * luma) * contrast
    grey = np.full((3, 1), (1 - contrast) * (luma @ cv2.mean(flat)[:3]))
    return cv2.transform(flat, brightness * np.hstack([mix, grey])).reshape(pixels.shape)
