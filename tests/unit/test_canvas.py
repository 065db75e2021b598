"""Captions and grids."""

import numpy as np
from numpy.testing import assert_array_equal

from tftrain import canvas


def filled(height, width, value):
    return np.full((height, width, 3), value, np.uint8)


def test_a_grid_fills_rows_of_cells_that_fit_the_largest_tile():
    sheet = canvas.grid([filled(1, 2, 1), filled(2, 1, 2), filled(1, 1, 3)], columns=2, gap=1)
    expected = filled(7, 7, 255)
    expected[1, 1:3] = 1
    expected[1:3, 4] = 2
    expected[4, 1] = 3
    assert_array_equal(sheet, expected)


def test_a_caption_goes_below_the_image_on_one_line_whatever_its_text():
    image = filled(4, 60, 9)
    picture = canvas.captioned(image, ("a\n\udcffb", canvas.RED))
    assert_array_equal(picture[:4], image)
    assert (picture[4:] != 255).any()
    assert_array_equal(picture, canvas.captioned(image, ("a ?b", canvas.RED)))


def test_a_film_strip_shows_evenly_spaced_frames_from_the_first_to_the_last():
    clip = np.stack([filled(1, 1, number) for number in range(10)])
    strip = canvas.film_strip(clip, height=2)
    assert strip[..., 0].tolist() == [[0, 0, 3, 3, 6, 6, 9, 9]] * 2


def test_points_outside_the_image_are_skipped():
    image = filled(2, 3, 0)
    pixels = np.array([[2.5, 0.5], [0, 2], [-0.5, 1], [3, 0]])
    canvas.plot_points(image, pixels, np.full((4, 3), 7))
    assert image[..., 0].tolist() == [[0, 0, 7], [0, 0, 0]]
