"""Images whose values do not fit their type: the scale stays, and the user is told."""

import pickle
import struct

import cv2
import numpy as np
import pytest
from PIL import Image

from tftrain import default_config
from tftrain.data.images.decode import read_image
from tftrain.data.images.splits import EvaluationImages
from tftrain.data.labels.listing import Item, Listing
from tftrain.tasks.video.splits import EvaluationClips


def write_ramp(path, lowest, highest, dtype=np.uint16, channels=1):
    values = np.linspace(lowest, highest, 64).reshape(8, 8, 1).repeat(channels, 2)
    path.parent.mkdir(exist_ok=True)
    cv2.imwrite(str(path), values.astype(dtype))
    return path


@pytest.mark.parametrize(
    ("name", "ramp", "brightest", "effect"),
    [
        ("a.png", (0, 65535), 255, None),
        ("a.png", (0, 20000), 78, None),
        ("a.png", (0, 0), 0, None),
        ("a.png", (0, 16383), 64, "nearly black"),
        ("a.png", (0, 4095), 16, "nearly black"),
        ("a.pgm", (0, 1023), 4, "nearly black"),
        ("a.png", (0, 65535, np.uint16, 3), 255, None),
        ("a.png", (0, 4095, np.uint16, 3), 15, "nearly black"),
        ("a.ppm", (0, 4095, np.uint16, 3), 16, "nearly black"),
        ("a.tif", (0, 16383, np.uint16, 3), 63, "nearly black"),
        ("a.png", (0, 20, np.uint8, 3), 20, None),
        ("a.tif", (0, 255, np.int32), 1, "nearly black"),
        ("a.tif", (0, 2**31 - 1, np.int32), 255, "clipped"),
        ("a.tif", (-30000, 30000, np.int16), 117, "clipped"),
        ("a.tif", (-0.01, 1.02, np.float32), 255, None),
        ("a.tif", (0, 255, np.float32), 255, "clipped"),
        ("a.tif", (-1, 1, np.float32), 255, "clipped"),
        ("a.tif", (0, 0.02, np.float32), 5, "nearly black"),
    ],
)
def test_the_type_sets_the_scale_and_a_misfit_is_reported(tmp_path, name, ramp, brightest, effect):
    misfits = []
    image = read_image(write_ramp(tmp_path / name, *ramp), on_misfit=misfits.append)
    assert image.max() == brightest
    assert [misfit.effect for misfit in misfits] == ([effect] if effect else [])


def test_floats_that_are_not_numbers_are_black(tmp_path):
    Image.fromarray(np.array([[np.nan, np.inf, -np.inf, 1]], np.float32)).save(tmp_path / "a.tif")
    assert read_image(tmp_path / "a.tif")[0, :, 0].tolist() == [0, 255, 0, 255]


def test_a_header_that_states_twelve_bits_is_followed():
    # Width, height, bits, black as 0, and the place and length of the pixels.
    tags = {256: 2, 257: 1, 258: 12, 262: 1, 273: 8, 279: 3}
    fields = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    tiff = b"II*\0\x0c\0\0\0" + b"\xff\xf8\x00\0" + struct.pack("<H", len(tags)) + fields + bytes(4)
    assert read_image(tiff)[0, :, 0].tolist() == [255, 128]
    assert read_image(b"P5 2 1 4095 \x0f\xff\x08\x00")[0, :, 0].tolist() == [255, 128]


def images(folder, *ramps):
    paths = [write_ramp(folder / f"{number}.png", *ramp) for number, ramp in enumerate(ramps)]
    listing = Listing(folder, folder, [Item(path.name, "a") for path in paths])
    return EvaluationImages(listing, listing.labels(["a"]), default_config("image").data)


def summary(split):
    for index in range(len(split)):
        split.inspect(index)
    return "\n".join(split._summary_for_check())


def test_loading_warns_once_for_a_split(tmp_path, capsys):
    split = images(tmp_path, (0, 65535), (0, 4095), (0, 4000))
    for index in range(3):
        split.load(index, np.random.default_rng(0))
        split = pickle.loads(pickle.dumps(split))  # As for a loader process.
    (warning,) = capsys.readouterr().out.splitlines()
    assert warning.startswith("Warning: ")
    assert "1.png is read as nearly black: no value is above 4,095" in warning


def test_check_gets_the_range_and_the_count(tmp_path):
    said = summary(images(tmp_path, (300, 40000), (300, 4095), (300, 4000)))
    assert "pixel values from 1 to 156" in said
    assert "2 read as nearly black" in said


def test_check_warns_of_a_split_of_faint_8_bit_images(tmp_path, capsys):
    summary(images(tmp_path, (0, 1, np.uint8), (0, 200, np.uint8)))
    assert not capsys.readouterr().out
    summary(images(tmp_path, (0, 1, np.uint8), (0, 1, np.uint8)))
    assert "no value is above 1, of 255" in capsys.readouterr().out


def test_a_folder_of_frames_is_reported_too_even_once_it_is_cached(tmp_path, capsys):
    for number in range(2):
        write_ramp(tmp_path / f"clip/{number}.png", 0, 4095)
    config = default_config("video")
    config.data.update(frames=2, crop=(8,), cache_gb=1.0)
    for _ in range(2):
        listing = Listing(tmp_path, tmp_path, [Item("clip", "a")])
        split = EvaluationClips(listing, np.array([0]), config)
        assert "2 to 2 frames a clip" in summary(split)
        assert capsys.readouterr().out.count("is read as nearly black") == 1
