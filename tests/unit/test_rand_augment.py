"""RandAugment's operations, against Pillow's."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from tftrain.data.rand_augment import OPERATIONS, rand_augment

HEIGHT = 60
WIDTH = 80
COARSE = np.random.default_rng(0).integers(30, 200, (12, 16, 3), np.uint8)
PICTURE = cv2.resize(COARSE, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)


def affine(image, *inverse):
    return image.transform(image.size, Image.Transform.AFFINE, inverse, Image.Resampling.BILINEAR)


# Each at half of its full strength, in the direction of a sign.
PILLOW = {
    "identity": lambda image, sign: image,
    "shear_x": lambda image, sign: affine(image, 1, -0.15 * sign, 4.5 * sign, 0, 1, 0),
    "shear_y": lambda image, sign: affine(image, 1, 0, 0, -0.15 * sign, 1, 6 * sign),
    "shift_x": lambda image, sign: affine(image, 1, 0, -18 * sign, 0, 1, 0),
    "shift_y": lambda image, sign: affine(image, 1, 0, 0, 0, 1, -13 * sign),
    "rotate": lambda image, sign: image.rotate(15 * sign, Image.Resampling.BILINEAR),
    "brightness": lambda image, sign: ImageEnhance.Brightness(image).enhance(1 + 0.45 * sign),
    "colour": lambda image, sign: ImageEnhance.Color(image).enhance(1 + 0.45 * sign),
    "contrast": lambda image, sign: ImageEnhance.Contrast(image).enhance(1 + 0.45 * sign),
    "sharpness": lambda image, sign: ImageEnhance.Sharpness(image).enhance(1 + 0.45 * sign),
    "posterize": lambda image, sign: ImageOps.posterize(image, 6),
    "solarize": lambda image, sign: ImageOps.solarize(image, 128),
    "auto_contrast": lambda image, sign: ImageOps.autocontrast(image),
    "equalize": lambda image, sign: ImageOps.equalize(image),
}
# Pillow's equalisation counts in whole steps, which on a small picture is coarse.
TOLERANCES = {"identity": 0, "posterize": 0, "solarize": 0, "sharpness": 1, "equalize": 11}


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_is_pillows(name, sign):
    (ours,) = OPERATIONS[name](PICTURE[None], 0.5 * sign)
    theirs = np.asarray(PILLOW[name](Image.fromarray(PICTURE), sign), int)
    # The two differ along the edges of the picture, wherever those have moved to.
    assert np.percentile(np.abs(ours - theirs), 90) <= TOLERANCES.get(name, 2)


@pytest.mark.parametrize("seed", range(20))
def test_all_frames_of_a_clip_change_as_an_image_would(seed):
    image = rand_augment(PICTURE, 3, 15, np.random.default_rng(seed))
    clip = rand_augment(np.stack([PICTURE] * 2), 3, 15, np.random.default_rng(seed))
    assert (image != PICTURE).any()
    np.testing.assert_array_equal(clip, [image, image])
