"""PASCAL VOC, tables of several labels per image, and IDX files."""

import gzip
import struct

import numpy as np
import pytest

from tests.files import make_files
from tests.layouts import open_layout, paths_and_labels
from tftrain import InputError

PIXELS = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
IDX_IMAGES = struct.pack(">4I", 0x803, *PIXELS.shape) + PIXELS.tobytes()
IDX_LABELS = struct.pack(">2I", 0x801, 2) + bytes([7, 3])


def test_voc_ignores_difficult_cases(tmp_path):
    lists = {
        "cat_train.txt": "01  1\n02 -1\n",
        "dog_train.txt": "01  0\n02  1\n",
        "cat_val.txt": "03 1",
    }
    make_files(tmp_path / "VOCdevkit/VOC2012/ImageSets/Main", **lists)
    assert paths_and_labels(open_layout("image", tmp_path), "train") == [
        ("JPEGImages/01.jpg", [1, -1]),
        ("JPEGImages/02.jpg", [0, 1]),
    ]


def test_voc_lists_with_no_row_are_refused(tmp_path):
    make_files(tmp_path / "ImageSets/Main", "cat_train.txt", "dog_train.txt")
    with pytest.raises(InputError, match=r"CLASS_train\.txt in .* have no valid row"):
        open_layout("image", tmp_path).native_split("train")


def test_a_split_in_which_no_class_is_present_gets_a_warning(tmp_path, caplog):
    lists = {"cat_trainval.txt": "01 1\n02 -1\n", "cat_test.txt": "03 0\n04 0\n"}
    make_files(tmp_path / "ImageSets/Main", **lists)
    open_layout("image", tmp_path).listing("train")
    assert caplog.text.count("marks no class as present") == 1


@pytest.mark.parametrize(
    "text",
    [
        "path,labels\na.jpg,x;y\nb.jpg,\n",
        "file;tags\na.jpg;y x\nb.jpg\n",
        "path,x,y\na.jpg,1,1.0\nb.jpg,0,FALSE\n",
    ],
)
def test_a_table_of_several_labels_gives_multi_hot_rows(tmp_path, text):
    make_files(tmp_path, "a.jpg", "b.jpg", **{"train.csv": text, "val.csv": text})
    layout = open_layout("image", tmp_path)
    assert paths_and_labels(layout, "train") == [("a.jpg", [1, 1]), ("b.jpg", [0, 0])]


def test_compressed_idx_files_give_their_pixels_and_labels(tmp_path):
    files = {
        "train-images-idx3-ubyte.gz": gzip.compress(IDX_IMAGES),
        "train-labels-idx1-ubyte.gz": gzip.compress(IDX_LABELS),
    }
    layout = open_layout("image", make_files(tmp_path, **files))
    listing = layout.native_split("train")
    np.testing.assert_array_equal(listing.pixels, PIXELS)
    assert listing.labels(layout.classes()).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("images", "reason"),
    [(IDX_IMAGES[:-1], "is cut off"), (struct.pack(">4I", 0x803, 2, 0, 4), "holds no pixels")],
    ids=["cut off", "no rows"],
)
def test_a_damaged_idx_file_is_named(tmp_path, images, reason):
    files = {"t10k-images.idx3-ubyte": images, "t10k-labels.idx1-ubyte": IDX_LABELS}
    with pytest.raises(InputError, match=f"t10k-images.idx3-ubyte {reason}"):
        open_layout("image", make_files(tmp_path, **files)).listing("eval")


def test_of_several_idx_sets_in_one_folder_none_is_guessed(tmp_path):
    for name in ("digits", "letters"):
        images = {f"{name}-train-images-idx3-ubyte": IDX_IMAGES}
        make_files(tmp_path, **images, **{f"{name}-train-labels-idx1-ubyte": IDX_LABELS})
    with pytest.raises(InputError, match=r"(?s)digits-train.*letters-train.*with data.train"):
        open_layout("image", tmp_path).listing("train")
