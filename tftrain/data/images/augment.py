"""Random changes to a training image. Each takes and returns uint8 [height, width, 3]."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from ml_collections import ConfigDict

from tftrain.data import transforms


def random_resized_crop(
    image: np.ndarray, size: Sequence[int], min_area: float, rng: np.random.Generator
) -> np.ndarray:
    """Takes a window of `min_area` to all of the image, stretched by up to 4:3, as in Inception."""
    height, width = transforms.sides(size)
    area = image.shape[0] * image.shape[1] * rng.uniform(min_area, 1)
    aspect = width / height * math.exp(rng.uniform(-1, 1) * math.log(4 / 3))
    wanted = (math.sqrt(area / aspect), math.sqrt(area * aspect))
    shrink = min(1, image.shape[0] / wanted[0], image.shape[1] / wanted[1])
    window = [max(int(side * shrink), 1) for side in wanted]
    return transforms.resize(transforms.random_window(rng, False).cut(image, window), height, width)


def distort(image: np.ndarray, data: ConfigDict, rng: np.random.Generator) -> np.ndarray:
    """One affine map of a turn, a shear, a zoom per axis and a shift."""
    turn, shear, zoom_x, zoom_y, right, down = (2 * x - 1 for x in rng.random(6).tolist())
    height, width = image.shape[:2]
    cos, sin = math.cos(angle := math.radians(turn * data.rotate)), math.sin(angle)
    wide, high = 1 + zoom_x * data.zoom, 1 + zoom_y * data.zoom
    slant = math.tan(math.radians(shear * data.shear))
    # In plain floats: for a small image, NumPy's overhead would exceed the warp itself.
    a, b, c, d = cos * wide, cos * slant - sin * high, sin * wide, sin * slant + cos * high
    x, y = (width - 1) / 2, (height - 1) / 2
    # Whole pixels, so that a shift alone does not blur.
    right, down = round(right * width * data.shift), round(down * height * data.shift)
    matrix = np.array([[a, b, x - a * x - b * y + right], [c, d, y - c * x - d * y + down]])
    return cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)


def erase(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fills a rectangle of 2% to 40% of the area with noise (Zhong et al., 2017)."""
    area = image.shape[0] * image.shape[1] * rng.uniform(0.02, 0.4)
    aspect = math.exp(rng.uniform(-1, 1) * math.log(10 / 3))
    image = image.copy()
    size = [max(round(math.sqrt(area * ratio)), 1) for ratio in (aspect, 1 / aspect)]
    patch = transforms.random_window(rng, False).cut(image, size)
    patch[:] = rng.integers(0, 256, patch.shape, np.uint8)
    return image
