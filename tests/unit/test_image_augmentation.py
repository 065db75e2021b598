"""What each augmentation key does to an image, measured from the pixels that come out."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageEnhance

from tests.configs import make_config
from tftrain.data import transforms
from tftrain.data.images.splits import TrainingImages
from tftrain.data.labels.listing import Item, Listing

HEIGHT = 48
WIDTH = 64
CENTRE = np.array([WIDTH - 1, HEIGHT - 1]) / 2
DRAWS = 60

# A picture whose red and green tell where each pixel came from.
LEVELS_PER_PIXEL = 4
POSITIONS = np.stack(np.meshgrid(range(WIDTH), range(HEIGHT)), axis=-1)  # As x and y.
RAMPS = np.dstack([POSITIONS * LEVELS_PER_PIXEL, np.zeros((HEIGHT, WIDTH))]).astype(np.uint8)


class Affine(NamedTuple):
    """Takes a point p to matrix @ (p - CENTRE) + CENTRE + shift."""

    matrix: np.ndarray
    shift: np.ndarray


@pytest.fixture
def augmented(tmp_path):
    """Loads a picture with one seed after another, under these keys and no other augmentation."""

    def load(picture=RAMPS, seeds=range(DRAWS), **keys):
        Image.fromarray(picture).save(tmp_path / "picture.bmp")
        listing = Listing(tmp_path, tmp_path, [Item("picture.bmp", "0")])
        plain = {"data__crop": f"{HEIGHT},{WIDTH}", "data__flip": False}
        data = make_config("image/small", **plain | keys).data
        split = TrainingImages(listing, np.zeros(1, int), data)
        return [split.load(0, np.random.default_rng(seed))["image"] for seed in seeds]

    return load


def measure_affine(image):
    """Fits the map that made an image from `RAMPS`, on its middle, which no border reaches."""
    middle = np.s_[HEIGHT // 2 - 10 : HEIGHT // 2 + 10, WIDTH // 2 - 10 : WIDTH // 2 + 10]
    targets = POSITIONS[middle].reshape(-1, 2) - CENTRE
    sources = image[middle][..., :2].reshape(-1, 2) / LEVELS_PER_PIXEL - CENTRE
    inputs = np.column_stack([sources, np.ones(len(sources))])
    solution = np.linalg.lstsq(inputs, targets, rcond=None)[0]
    assert_allclose(inputs @ solution, targets, atol=0.5)
    return Affine(matrix=solution[:2].T, shift=solution[2])


def assert_fills_range(values, low, high, slack=0.03):
    """No value is outside by more than a share `slack`, and some are in each outer fifth."""
    shares = (np.array(values) - low) / (high - low)
    assert -slack <= shares.min() < 0.2
    assert 0.8 < shares.max() <= 1 + slack


def test_without_augmentation_the_image_stays_as_it_is(augmented):
    for image in augmented():
        assert_array_equal(image, RAMPS)


def test_all_augmentations_draw_from_the_examples_generator_alone(augmented):
    first, other, again = augmented(
        seeds=[0, 1, 0],
        data__flip=True,
        data__min_area=0.5,
        data__rotate=20,
        data__shear=20,
        data__zoom=0.2,
        data__shift=0.2,
        data__color_jitter=0.2,
        data__erase=1,
    )
    assert first.shape == RAMPS.shape
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_flip_mirrors_about_half_of_the_images(augmented):
    images = augmented(data__flip=True)
    mirrored = sum(np.array_equal(image, np.fliplr(RAMPS)) for image in images)
    unchanged = sum(np.array_equal(image, RAMPS) for image in images)
    assert mirrored + unchanged == DRAWS
    assert mirrored / DRAWS == pytest.approx(0.5, abs=0.15)


def test_rotate_rotates_about_the_centre_by_up_to_its_degrees(augmented):
    degrees = []
    for matrix, shift in map(measure_affine, augmented(data__rotate=20)):
        angle = np.arctan2(matrix[1, 0], matrix[0, 0])
        rotation = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        assert_allclose(matrix, rotation, atol=0.02)
        assert_allclose(shift, 0, atol=0.1)
        degrees.append(np.degrees(angle))
    assert_fills_range(degrees, -20, 20)


def test_shear_slants_the_columns_by_up_to_its_degrees(augmented):
    degrees = []
    for matrix, shift in map(measure_affine, augmented(data__shear=30)):
        slant = matrix[0, 1]
        assert_allclose(matrix, [[1, slant], [0, 1]], atol=0.02)
        assert_allclose(shift, 0, atol=0.1)
        degrees.append(np.degrees(np.arctan(slant)))
    assert_fills_range(degrees, -30, 30)


def test_zoom_scales_each_axis_on_its_own(augmented):
    scales = []
    for matrix, shift in map(measure_affine, augmented(data__zoom=0.3)):
        assert_allclose(matrix, np.diag(np.diag(matrix)), atol=0.02)
        assert_allclose(shift, 0, atol=0.15)
        scales.append(np.diag(matrix))
    x_scales, y_scales = np.transpose(scales)
    assert_fills_range(x_scales, 0.7, 1.3)
    assert_fills_range(y_scales, 0.7, 1.3)
    assert abs(np.corrcoef(x_scales, y_scales)[0, 1]) < 0.5


def test_shift_moves_by_whole_pixels_and_repeats_the_edge(augmented):
    padded = np.pad(RAMPS, [(HEIGHT, HEIGHT), (WIDTH, WIDTH), (0, 0)], mode="edge")
    shifts = []
    for image in augmented(data__shift=0.25):
        right, down = measure_affine(image).shift.round().astype(int)
        top = HEIGHT - down
        left = WIDTH - right
        assert_array_equal(image, padded[top : top + HEIGHT, left : left + WIDTH])
        shifts.append((right / WIDTH, down / HEIGHT))
    for shares in np.transpose(shifts):
        assert_fills_range(shares, -0.25, 0.25)


def test_min_area_enlarges_a_window_of_at_least_that_share(augmented):
    areas = []
    stretches = []
    corners = []
    for image in augmented(data__min_area=0.3):
        matrix, _ = measure_affine(image)
        assert_allclose(matrix, np.diag(np.diag(matrix)), atol=0.02)
        x_scale, y_scale = np.diag(matrix)
        areas.append(1 / (x_scale * y_scale))
        stretches.append(x_scale / y_scale)
        corners.append(image[0, 0, :2] / LEVELS_PER_PIXEL)
    # A window's sides are rounded down to whole pixels.
    assert_fills_range(areas, 0.3, 1, slack=0.05)
    assert_fills_range(stretches, 3 / 4, 4 / 3, slack=0.1)
    assert np.ptp(corners, axis=0).min() > 10


def test_erase_fills_one_rectangle_with_noise_at_its_chance(augmented):
    erased = [image for image in augmented(data__erase=0.75) if not np.array_equal(image, RAMPS)]
    assert len(erased) / DRAWS == pytest.approx(0.75, abs=0.12)
    areas = []
    for image in erased:
        is_changed = (image != RAMPS).any(axis=-1)
        rows, columns = np.nonzero(is_changed)
        rectangle = np.s_[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        assert is_changed[rectangle].all()
        assert image[rectangle][..., 2].std() == pytest.approx(256 / np.sqrt(12), rel=0.2)
        if rows.max() < HEIGHT - 1:  # One that is taller than the image is cut off at the bottom.
            areas.append(is_changed.mean())
    assert_fills_range(areas, 0.02, 0.4)


def test_color_jitter_does_what_pillows_three_enhancers_do(augmented):
    # In the middle of the range, so that no value is clipped.
    picture = np.random.default_rng(0).integers((100, 80, 60), (160, 140, 120), RAMPS.shape)
    original = Image.fromarray(picture.astype(np.uint8))

    def statistics(pixels):
        """The mean and the spread of the grey levels, and how far the colours are from grey."""
        grey = np.asarray(Image.fromarray(pixels).convert("L"), float)
        return np.array([grey.mean(), grey.std(), (pixels - grey[..., None]).std()])

    factors = []
    for image in augmented(np.asarray(original), data__color_jitter=0.3):
        level, spread, colour = statistics(image) / statistics(np.asarray(original))
        brightness = level
        contrast = spread / level
        saturation = colour / spread
        expected = ImageEnhance.Color(original).enhance(saturation)
        expected = ImageEnhance.Contrast(expected).enhance(contrast)
        expected = ImageEnhance.Brightness(expected).enhance(brightness)
        # Pillow rounds down after each of the three.
        assert_allclose(image.astype(int), np.asarray(expected), atol=4)
        factors.append((brightness, contrast, saturation))
    for values in np.transpose(factors):
        assert_fills_range(values, 0.7, 1.3)


def test_ten_crops_are_the_centre_the_corners_and_their_mirrors():
    image = np.arange(45, dtype=np.uint8).reshape(3, 5, 3)
    origins = [(1, 1), (0, 0), (0, 2), (2, 0), (2, 2)]
    upright = [image[top : top + 1, left : left + 3] for top, left in origins]
    mirrored = [np.fliplr(crop) for crop in upright]
    crops = [window.cut(image, (1, 3)) for window in transforms.evaluation_windows(10, image.shape)]
    assert_array_equal(crops, upright + mirrored)


@pytest.mark.parametrize("side", [20, 100])
def test_bicubic_resizing_is_pillows(augmented, side):
    noise = np.random.default_rng(0).integers(0, 256, RAMPS.shape, np.uint8)
    size = {"data__crop": side, "data__resize": f"{side},{side}"}
    (image,) = augmented(noise, [0], data__interpolation="bicubic", **size)
    assert_array_equal(image, Image.fromarray(noise).resize((side, side), Image.Resampling.BICUBIC))
