"""Image files of every kind, and damaged ones."""

import functools
import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from tftrain import UnreadableError
from tftrain.data.images import decode, jpeg
from tftrain.data.images.decode import read_image

PICTURE = np.zeros((16, 32, 3), np.uint8)
PICTURE[:, :16] = 200


def save_rotated_with_exif(path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Rotate clockwise to show.
    Image.fromarray(np.rot90(PICTURE)).save(path, exif=exif)


@pytest.fixture
def noise_jpeg(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "noise.jpg")
    return tmp_path / "noise.jpg"


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("grey.PNG", Image.fromarray(PICTURE).convert("L").save),
        ("palette.gif", Image.fromarray(PICTURE).quantize().save),
        ("rgba.png", Image.fromarray(PICTURE).convert("RGBA").save),
        ("cmyk.jpg", Image.fromarray(PICTURE).convert("CMYK").save),
        ("deep.png", Image.fromarray(PICTURE[..., 0].astype(np.uint16) * 257).save),
        ("wavelets.jp2", Image.fromarray(PICTURE).save),
        ("targa.tga", Image.fromarray(PICTURE).save),
        ("web.avif", functools.partial(Image.fromarray(PICTURE).save, quality=100, speed=10)),
        ("quite_ok.qoi", Image.fromarray(PICTURE).save),
        ("floats.pfm", Image.fromarray(PICTURE[..., 0] / np.float32(255)).save),
        ("tourné à droite.JPEG", save_rotated_with_exif),
    ],
)
def test_every_kind_of_image_gives_upright_rgb(tmp_path, name, save):
    save(tmp_path / name)
    assert name.rpartition(".")[2].lower() in decode.IMAGE_SUFFIXES
    np.testing.assert_allclose(read_image(tmp_path / name).astype(int), PICTURE, atol=3)


@pytest.mark.parametrize(("bytes_left", "reason"), [(1000, "cut off"), (0, "empty")])
def test_a_damaged_image_is_named(noise_jpeg, bytes_left, reason):
    noise_jpeg.write_bytes(noise_jpeg.read_bytes()[:bytes_left])
    with pytest.raises(UnreadableError, match=rf"noise\.jpg: {reason}"):
        read_image(noise_jpeg)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize("size", [(1, 1), (3, 2), (37, 53)])
def test_a_jpeg_has_the_pixels_that_pillow_gives(mode, progressive, subsampling, size):
    noise = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    file = io.BytesIO()
    options = {"progressive": progressive, "subsampling": subsampling}
    Image.fromarray(noise).convert(mode).save(file, "JPEG", **options)
    expected = np.asarray(Image.open(file).convert("RGB"))
    np.testing.assert_array_equal(read_image(file.getvalue(), "a"), expected)
    assert (jpeg.decode_if_ordinary(file.getvalue(), 10**6) is None) == (mode == "CMYK")


def test_a_missing_image_is_named(tmp_path):
    with pytest.raises(UnreadableError, match=r"gone\.jpg: the file is missing"):
        read_image(tmp_path / "gone.jpg")


def test_an_image_of_too_many_pixels_is_named(noise_jpeg, monkeypatch):
    monkeypatch.setattr(decode, "MAX_PIXELS", 4000)
    with pytest.raises(UnreadableError, match=r"noise\.jpg: it has more than 4,000 pixels"):
        read_image(noise_jpeg)
