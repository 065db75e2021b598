"""Resizing, cropping, flipping and recolouring of uint8 images, [height, width, channels]."""

import dataclasses
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

cv2.setNumThreads(0)  # Examples are loaded in parallel instead.

BILINEAR = "bilinear"
BICUBIC = "bicubic"

MAX_ASPECT_RATIO = 16  # Without a limit, a sliver of an image would grow without bound.
_LUMA = np.array([0.299, 0.587, 0.114])  # The weights of red, green and blue in ITU-R BT.601.


def resize(image: np.ndarray, height: int, width: int, interpolation: str = BILINEAR) -> np.ndarray:
    """Returns the image at this size. It is RGB, if the interpolation is bicubic."""
    if interpolation == BILINEAR:
        return _resize_bilinear(image, height, width)
    # Unlike OpenCV's, Pillow's filter widens as it shrinks. Published transformers were fed by it.
    return np.array(Image.fromarray(image).resize((width, height), Image.Resampling.BICUBIC))


def _resize_bilinear(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Halves by area first, which avoids aliasing at a fraction of the cost of INTER_AREA."""
    channels = image.shape[2]
    while image.shape[0] >= 2 * height and image.shape[1] >= 2 * width:
        half_height = image.shape[0] // 2
        half_width = image.shape[1] // 2
        even_part = image[: 2 * half_height, : 2 * half_width]
        image = cv2.resize(even_part, (half_width, half_height), interpolation=cv2.INTER_AREA)
    if image.shape[:2] != (height, width):
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    return image.reshape(height, width, channels)  # OpenCV drops the axis of a single channel.


def sides(size: Sequence[int]) -> tuple[int, int]:
    """Returns a height and a width, from those two or from a square's side."""
    return size[0], size[-1]


def resize_to(image: np.ndarray, size: Sequence[int], interpolation: str = BILINEAR) -> np.ndarray:
    """Resizes to a height and a width, or to a short side at the image's own aspect ratio."""
    if len(size) == 2:
        return resize(image, *sides(size), interpolation)
    short_side = size[0]
    scale = short_side / min(image.shape[:2])
    longest = MAX_ASPECT_RATIO * short_side
    height = min(round(image.shape[0] * scale), longest)
    width = min(round(image.shape[1] * scale), longest)
    return resize(image, height, width, interpolation)


@dataclasses.dataclass(frozen=True)
class Window:
    """Where a crop lies, from 0 to 1 in the room that it leaves, and whether it is mirrored."""

    top: float = 0.5
    left: float = 0.5
    flip: bool = False

    def cut(self, image: np.ndarray, size: Sequence[int]) -> np.ndarray:
        """Returns the crop of this size. Unless it is mirrored, it is a view of the image."""
        height, width = sides(size)
        top = offset(self.top, image.shape[0] - height)
        left = offset(self.left, image.shape[1] - width)
        crop = image[top : top + height, left : left + width]
        return cv2.flip(crop, 1) if self.flip else crop

    def move_boxes(
        self, boxes: np.ndarray, shape: Sequence[int], size: Sequence[int]
    ) -> np.ndarray:
        """Takes boxes from fractions of an image to fractions of what `cut` gives.

        Args:
            boxes: [n, 4], as left, top, right and bottom.
            shape: The image's shape.
            size: The crop's size, as for `cut`.

        Returns:
            [n, 4], in the same order. They may reach outside 0..1.
        """
        image_height, image_width = shape[:2]
        height, width = np.minimum(sides(size), (image_height, image_width))
        top = offset(self.top, image_height - height)
        left = offset(self.left, image_width - width)
        corners = boxes.reshape(-1, 2, 2) * np.array([image_width, image_height])
        moved = ((corners - (left, top)) / (width, height)).reshape(-1, 4)
        return _mirror_boxes(moved) if self.flip else moved


def _mirror_boxes(boxes: np.ndarray) -> np.ndarray:
    """Each x becomes 1 - x, so the right edge becomes the left one."""
    left, top, right, bottom = boxes.T
    return np.stack([1 - right, top, 1 - left, bottom], axis=1)


def offset(position: float, room: int) -> int:
    """Maps 0..1 evenly onto the whole numbers 0..room."""
    return min(int(position * (room + 1)), max(room, 0))


def random_window(rng: np.random.Generator, *, may_flip: bool) -> Window:
    """Draws a window. It takes three numbers from `rng`, whether or not it may flip."""
    top, left, coin = rng.random(3).tolist()
    return Window(top, left, flip=may_flip and coin < 0.5)


def evaluation_windows(count: int, shape: Sequence[int]) -> list[Window]:
    """Returns the fixed windows for an image of this shape.

    1 is the centre; 3 span the long side; 10 are the centre and the corners, and their mirrors.
    """
    if count == 1:
        return [Window()]
    if count == 3:
        is_portrait = shape[0] > shape[1]
        if is_portrait:
            return [Window(top=0), Window(), Window(top=1)]
        return [Window(left=0), Window(), Window(left=1)]
    windows = [Window(), Window(0, 0), Window(0, 1), Window(1, 0), Window(1, 1)]
    return windows + [dataclasses.replace(window, flip=True) for window in windows]


def jitter_colour(pixels: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Scales the brightness, contrast and saturation of an image, or of a whole clip alike.

    With factors b, c and s from 1 - strength to 1 + strength, one affine map takes a pixel p to

        b * (c * (s * p + (1 - s) * luma(p)) + (1 - c) * mean luma)
    """
    brightness, contrast, saturation = rng.uniform(1 - strength, 1 + strength, 3)
    image = pixels.reshape(-1, pixels.shape[-2], 3)  # A clip's frames, one below the other.
    mean_luma = _LUMA @ cv2.mean(image)[:3]
    linear = (saturation * np.eye(3) + (1 - saturation) * _LUMA) * contrast
    constant = np.full((3, 1), (1 - contrast) * mean_luma)
    affine = brightness * np.hstack([linear, constant])
    return cv2.transform(image, affine).reshape(pixels.shape)
