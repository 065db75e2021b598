"""The label files and the layout of one's own sensor."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.configs import make_config
from tests.files import make_files
from tftrain import InputError
from tftrain.rundir import forms
from tftrain.tasks.lidar.custom.labels import Objects, read_objects, write_results
from tftrain.tasks.lidar.custom.layout import CustomLayout
from tftrain.tasks.lidar.custom.scoring import score_files
from tftrain.tasks.lidar.keys import min_overlaps

LINE = "1.5 -2 0.25 4 2 1.5 0.5 cart\n"
BOX = [1.5, -2, 0.25, 4, 2, 1.5, 0.5]


def objects_of(tmp_path, text):
    return read_objects(make_files(tmp_path, **{"a.txt": text}) / "a.txt")


def layout_of(root, *scans, **files):
    make_files(root, *(f"points/{name}" for name in scans), **files)
    return CustomLayout(root, make_config("lidar/custom").data)


@pytest.mark.parametrize(
    "text",
    [
        LINE,
        "\ufeff" + LINE.replace("\n", "\r\n\r\n"),
        LINE.replace(" ", "\t"),
        LINE.replace(" ", ", "),
        LINE.replace(".", ",").replace(" ", ";"),
        "# Hall 3\nx y z dx dy dz heading class\n" + LINE,
    ],
)
def test_a_label_reads_alike_however_it_was_saved(tmp_path, text):
    names, boxes, _ = objects_of(tmp_path, text)
    assert names.tolist() == ["cart"]
    assert_allclose(boxes, [BOX])


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("1 2 0 4 2 1.5 cart", "8 fields, x y z dx dy dz heading class"),
        ("1 2 0 4 2 1.5 0 cart 0.9", "no score or id"),
        ("1 2 0 4 2 1.5 0 hand cart", "quotes"),
        ("1 2 0 4 0 1.5 0 cart", "more than 0"),
        ("1 2 0 4 2 1.5 90 cart", "radians"),
        ("2 12.3 -4.1 0.6 2.8 1.3 2.1 1.571", "a whole number as the class"),
        ("1 2 nan 4 2 1.5 0 cart", "8 fields"),
        ("Car 0 0 1 1 1 2 2 1.5 1.6 4 1 2 9 0", "KITTI"),
    ],
)
def test_a_bad_line_is_named_with_its_fix(tmp_path, line, fix):
    with pytest.raises(InputError, match=rf"a\.txt, line 2.*{fix}"):
        objects_of(tmp_path, LINE + line)


def test_results_read_back_and_are_known_as_ours(tmp_path):
    found = Objects(np.array(["hand cart", "7"]), np.array([BOX, BOX]), np.array([0.75, 0.5]))
    write_results(tmp_path / "a.txt", found)
    np.testing.assert_equal(read_objects(tmp_path / "a.txt", are_results=True), found)
    assert forms.is_our_output(tmp_path / "a.txt")
    assert not forms.is_our_output(make_files(tmp_path, **{"b.txt": LINE}) / "b.txt")


def test_lists_name_scans_as_a_spreadsheet_leaves_them(tmp_path):
    files = {"labels/007.txt": LINE, "labels/008.txt": "", "ImageSets/val.txt": "7\n"}
    layout = layout_of(tmp_path, "007.pcd", "008.npy", **files)
    assert [scan.name for scan in layout.listing("eval").scans] == ["007.pcd"]
    assert [scan.name for scan in layout.listing("train").scans] == ["008.npy"]


def test_a_listed_scan_needs_a_label_file(tmp_path):
    layout = layout_of(tmp_path, "a.npy", **{"labels/b.txt": LINE, "ImageSets/val.txt": "a\n"})
    with pytest.raises(InputError, match=r"lacks a\.txt.*an empty file"):
        layout.listing("eval")


def test_each_class_may_have_its_overlap():
    assert min_overlaps(["0.7", "Post=0.25"], ["cart", "post"]) == {"cart": 0.7, "post": 0.25}
    with pytest.raises(InputError, match="Did you mean post"):
        min_overlaps(["pots=0.25"], ["cart", "post"])


def test_result_files_are_scored_against_label_files(tmp_path):
    post = "9 9 0 1 1 2 0 post"
    files = {
        "labels/a.txt": f"{LINE}{post}",
        "labels/b.txt": post,
        "found/a.txt": f"{LINE.strip().upper()} 0.9\n9.5 9 0 1 1 2 0 post 0.8\n",  # An IoU of 1/3.
        "found/b.txt": "",
    }
    folders = [make_files(tmp_path, **files) / name for name in ("labels", "found")]
    assert score_files(*folders)["map_3d"] == (1 + 0) / 2
    assert score_files(*folders, overlaps=["post=0.3"])["map_3d"] == (1 + 0.5) / 2
    assert score_files(*folders, classes=["cart"])["map_3d"] == 1
    (tmp_path / "found/b.txt").unlink()
    with pytest.raises(InputError, match=r"lacks b\.txt"):
        score_files(*folders)


@pytest.mark.parametrize("form", ["{split}/{kind}/a", "{kind}/{split}/a"])
def test_folders_may_be_the_splits(tmp_path, form, caplog):
    for split in ("test", "train", "val"):
        scan, labels = (form.format(split=split, kind=kind) for kind in ("points", "labels"))
        make_files(tmp_path, f"{scan}.npy", f"{labels}.txt")
    layout = layout_of(tmp_path)
    assert [scan.name for scan in layout.listing("train").scans] == ["train/a.npy"]
    assert [scan.name for scan in layout.listing("eval").scans] == ["val/a.npy"]
    assert "left out: test" in caplog.text


def test_the_folders_of_several_drives_are_joined(tmp_path):
    for drive in ("monday", "tuesday"):
        make_files(tmp_path / "all" / drive, "points/a.npy", "labels/a.txt")
    scans = [
        scan for split in ("train", "eval") for scan in layout_of(tmp_path).listing(split).scans
    ]
    assert {scan.name for scan in scans} == {"monday/a.npy", "tuesday/a.npy"}
