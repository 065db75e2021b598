"""Random changes to a training image. Each takes and returns uint8 [height, width, 3]."""

import math

import cv2
import numpy as np
from ml_collections import ConfigDict

from tftrain.data import transforms

_MAX_CROP_STRETCH = 4 / 3
_ERASED_AREA = (0.02, 0.4)  # The least and the greatest share of the image.
_MAX_ERASED_ASPECT = 10 / 3


def random_resized_crop(
    image: np.ndarray, data: ConfigDict, rng: np.random.Generator
) -> np.ndarray:
    """Takes `data.min_area` to all of the image, stretched by up to 4:3, as in Inception."""
    image_height, image_width = image.shape[:2]
    height, width = transforms.sides(data.crop)
    area = image_height * image_width * rng.uniform(data.min_area, 1)
    aspect = width / height * _random_ratio(_MAX_CROP_STRETCH, rng)
    window_height = math.sqrt(area / aspect)
    window_width = math.sqrt(area * aspect)
    shrink_to_fit = min(1, image_height / window_height, image_width / window_width)
    window_size = [max(int(side * shrink_to_fit), 1) for side in (window_height, window_width)]
    window = transforms.random_window(rng, may_flip=False)
    return transforms.resize(window.cut(image, window_size), height, width, data.interpolation)


def distort(image: np.ndarray, data: ConfigDict, rng: np.random.Generator) -> np.ndarray:
    """Rotates, shears, zooms and shifts the image in one affine map.

    A point p goes to A (p - centre) + centre + shift, where

        A = | cos  -sin |  | scale_x  slant   |
            | sin   cos |  | 0        scale_y |
    """
    # In plain floats: for a small image, NumPy's overhead would exceed the warp itself.
    signed_draws = [2 * draw - 1 for draw in rng.random(6).tolist()]
    rotation, shear, zoom_x, zoom_y, right, down = signed_draws
    height, width = image.shape[:2]

    angle = math.radians(rotation * data.rotate)
    cos = math.cos(angle)
    sin = math.sin(angle)
    slant = math.tan(math.radians(shear * data.shear))
    scale_x = 1 + zoom_x * data.zoom
    scale_y = 1 + zoom_y * data.zoom
    a_xx = cos * scale_x
    a_xy = cos * slant - sin * scale_y
    a_yx = sin * scale_x
    a_yy = sin * slant + cos * scale_y

    centre_x = (width - 1) / 2
    centre_y = (height - 1) / 2
    # Whole pixels, so that a shift alone does not blur.
    shift_x = round(right * width * data.shift)
    shift_y = round(down * height * data.shift)
    matrix = np.array(
        [
            [a_xx, a_xy, centre_x - a_xx * centre_x - a_xy * centre_y + shift_x],
            [a_yx, a_yy, centre_y - a_yx * centre_x - a_yy * centre_y + shift_y],
        ]
    )
    return cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)


def erase(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fills a rectangle of 2% to 40% of the area with noise (Zhong et al., 2017)."""
    area = image.shape[0] * image.shape[1] * rng.uniform(*_ERASED_AREA)
    aspect = _random_ratio(_MAX_ERASED_ASPECT, rng)
    size = [max(round(math.sqrt(area * ratio)), 1) for ratio in (aspect, 1 / aspect)]
    erased = image.copy()
    patch = transforms.random_window(rng, may_flip=False).cut(erased, size)
    patch[:] = rng.integers(0, 256, patch.shape, np.uint8)
    return erased


def _random_ratio(limit: float, rng: np.random.Generator) -> float:
    """Draws from 1 / limit to limit, evenly in the logarithm."""
    return math.exp(rng.uniform(-1, 1) * math.log(limit))
