"""Trees that are not what they seem, two readings of one data set, and what is left out."""

import errno
import os
import re

import pytest
from PIL import Image

from tests.files import make_files
from tests.layouts import open_layout, paths_and_labels
from tftrain import InputError
from tftrain.data.videos.listing import unlabelled_clips


def tree(*folders, suffix="jpg"):
    return [f"{folder}/{number}.{suffix}" for folder in folders for number in range(2)]


def paths_in(layout, split):
    return [item.path for item in layout.listing(split).items]


SPLITS = tree("train/cat", "train/dog", "val/cat")
NESTED = tree("animals/cat", "animals/dog", "cars/bus", "cars/van")
RELABELLED = "train/cat/0.jpg,cat\ntrain/cat/1.jpg,dog\ntrain/dog/0.jpg,dog\n"


@pytest.mark.parametrize(
    ("files", "texts", "message"),
    [
        (NESTED, {}, "layout=folders for animals, cars, or data.layout=nested for animals/cat"),
        (tree("color/a", "color/b", "grey/a", "grey/b"), {}, "variants of one data set"),
        (tree("v1/train/a", "v1/train/b", "v2/train/a", "v2/train/b"), {}, "one of them data.root"),
        (tree("seg_train/a", "seg_train/b", "seg_test/a"), {}, r"data.eval=\S*seg_test"),
        (tree("cat", "dog", "holdout/cat"), {}, r"Set data.eval=\S*holdout"),
        (tree("images", "masks"), {}, "has no class folders for its 4 files"),
        (tree("bus", "car", "train"), {}, "If train is itself a class"),
        (tree("train/cat", "train/dog", "val"), {}, "val has no class folders"),
        (tree("set-v2"), {"labels/train.json": "[]"}, r"JSON \(labels/train.json\).*path,label"),
        (tree("train"), {"train/0.xml": ""}, "labels seem to be in XML"),
        (tree("a", "b", suffix="dcm"), {}, "it has 4 .dcm"),
        (SPLITS, {"train.csv": RELABELLED}, r"(?s)1.jpg is 'dog' in one.*lists or folders"),
        (SPLITS, {"labels.csv": RELABELLED}, "(?s)4 examples.*3 examples.*folders or lists"),
        (SPLITS + tree("x"), {"train.csv": "x/0.jpg,a\nx/1.jpg,b"}, "can be read in two ways"),
        (tree("x"), {"train.csv": "x/0.jpg,a", "train.txt": "x/1.jpg a"}, "with data.train"),
    ],
)
def test_a_doubtful_tree_is_refused_with_advice_that_fits(tmp_path, files, texts, message):
    with pytest.raises(InputError, match=message):
        open_layout("image", make_files(tmp_path, *files, **texts)).listing("train")


@pytest.mark.parametrize(
    ("files", "name", "classes"),
    [
        (NESTED, "folders", ["animals", "cars"]),
        (NESTED, "nested", ["animals/cat", "animals/dog", "cars/bus", "cars/van"]),
        (tree("bus", "car", "train"), "folders", ["bus", "car", "train"]),
        (tree("a/session1", "a/session2", "b/2024-05", "b/2024-06"), "auto", ["a", "b"]),
        (tree("a/train", "a/test", "b/train", "b/test"), "auto", ["a", "b"]),
        (tree("bus/train", "car/train", "train/train"), "auto", ["bus", "car", "train"]),
        (tree("train/bus", "train/train", "val/bus", "val/train"), "auto", ["bus", "train"]),
    ],
)
def test_data_layout_says_which_folders_are_the_classes(tmp_path, files, name, classes):
    assert (
        open_layout("image", make_files(tmp_path, *files), data__layout=name).classes() == classes
    )


@pytest.mark.parametrize(("name", "count"), [("folders", 4), ("lists", 3)])
def test_data_layout_picks_one_of_two_readings(tmp_path, name, count):
    make_files(tmp_path, *SPLITS, **{"train.csv": RELABELLED})
    layout = open_layout("image", tmp_path, data__layout=name)
    assert len(paths_in(layout, "train")) == count
    assert f"layout {name}" in layout.listing("train").describe()
    assert paths_in(layout, "eval") == tree("cat")


@pytest.mark.parametrize(
    ("name", "message"), [("voc2", "Use one of: auto, folders, .*, voc"), ("voc", "it has folders")]
)
def test_data_layout_must_be_known_and_fit(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        open_layout("image", make_files(tmp_path, *SPLITS), data__layout=name).listing("train")


def test_two_data_sets_of_one_layout_are_refused(tmp_path):
    for year in (2007, 2012):
        make_files(tmp_path / f"VOC{year}/ImageSets/Main", **{"cat_train.txt": "01 1"})
    with pytest.raises(InputError, match=r"(?s)VOC2007.*VOC2012.*only one of them"):
        open_layout("image", tmp_path).native_split("train")


@pytest.mark.parametrize(
    ("files", "texts", "warning"),
    [
        (["train/cat/a.pcd", "train/dog/b.PCD", "train/dog/c.raw"], {}, "2 .pcd, 1 .raw"),
        (["train/stray.jpg"], {}, "1 files in .* are in no class folder"),
        (["train/fox/README"], {}, "no example, which are no classes: fox"),
        (tree("train_extra/cat"), {}, "also has train_extra, which no split uses"),
        ([], {"fixed.csv": RELABELLED}, "also has fixed.csv"),
        ([], {"train.txt": "cat/0.jpg 0\ndog/0.jpg 1"}, "2 files in .* are in no split's rows"),
    ],
)
def test_what_is_left_out_is_counted(tmp_path, caplog, files, texts, warning):
    open_layout("image", make_files(tmp_path, *SPLITS, *files, **texts)).listing("train")
    (message,) = caplog.messages
    assert re.search(warning, message)


def test_clutter_and_a_spare_test_split_deserve_no_warning(tmp_path, caplog):
    clutter = ["train/README.md", "train/cat/Thumbs.db", "train/dog/LICENSE.txt", "get.sh"]
    layout = open_layout("image", make_files(tmp_path, *SPLITS, *tree("test/cat"), *clutter))
    assert "not used: test" in layout.listing("train").describe()
    assert not caplog.messages


def test_a_class_folder_that_cannot_be_listed_is_refused(tmp_path, monkeypatch):
    scandir = os.scandir

    def deny_dogs(path):
        if str(path).endswith("dog"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    layout = open_layout("image", make_files(tmp_path, *SPLITS))
    monkeypatch.setattr(os, "scandir", deny_dogs)
    with pytest.raises(InputError, match=r"Cannot list .*train/dog: Permission denied"):
        layout.listing("train")


def test_a_link_to_a_class_folder_that_is_gone_is_refused(tmp_path):
    (make_files(tmp_path, *SPLITS) / "train/fox").symlink_to(tmp_path / "gone")
    with pytest.raises(InputError, match=r"Cannot list .*train/fox"):
        open_layout("image", tmp_path).listing("train")


@pytest.mark.parametrize("name", ["holdout", "holdout.csv"])
def test_what_data_eval_names_is_not_trained_on(tmp_path, name):
    rows = "holdout/cat/0.jpg,cat\nholdout/cat/1.jpg,cat"
    make_files(tmp_path, *tree("cat", "dog", "holdout/cat"), **{"holdout.csv": rows})
    assert paths_in(open_layout("image", tmp_path, data__eval=name), "train") == tree("cat", "dog")


@pytest.mark.parametrize(
    ("name", "is_named"), [("trainval.csv", True), ("latest.csv", True), ("train.csv", False)]
)
def test_a_split_column_is_obeyed_whatever_the_lists_name(tmp_path, caplog, name, is_named):
    text = "path,label,split\n1.jpg,a,train\n2.jpg,b,val\n3.jpg,b,train\n4.jpg,b,trian\n"
    make_files(tmp_path, "1.jpg", "2.jpg", "3.jpg", **{name: text})
    keys = {"data__train": name, "data__eval": name} if is_named else {}
    layout = open_layout("image", tmp_path, **keys)
    assert paths_in(layout, "train") == ["1.jpg", "3.jpg"]
    assert paths_in(layout, "eval") == ["2.jpg"]
    assert "rows that no split uses: 1 'trian'" in caplog.text


def test_a_list_with_no_evaluation_rows_says_so(tmp_path):
    make_files(tmp_path, "1.jpg", **{"all.csv": "path,label,split\n1.jpg,a,train\n"})
    with pytest.raises(InputError, match=r"all.csv has no evaluation rows: .* 1 'train'"):
        open_layout("image", tmp_path, data__eval="all.csv").listing("eval")


@pytest.mark.parametrize("test_list", [{}, {"test.csv": "image\n9.jpg\n"}])
def test_a_test_split_with_no_labels_is_passed_over(tmp_path, caplog, test_list):
    rows = "".join(f"{number}.jpg,{'ab'[number % 2]}\n" for number in range(4))
    make_files(tmp_path, *(f"train/{number}.jpg" for number in range(4)), "test/9.jpg")
    make_files(tmp_path, **{"labels.csv": f"image,label\n{rows}"}, **test_list)
    layout = open_layout("image", tmp_path)
    assert [len(paths_in(layout, split)) for split in ("train", "eval")] == [2, 2]
    assert "test has no labels, so it is skipped" in caplog.text
    assert "WARNING" not in caplog.text


def test_each_splits_folder_may_hold_its_own_list(tmp_path):
    text = "filename, cat, dog\n0.jpg, 1, 0\n1.jpg, 0, 1\n"
    lists = {f"{split}/_classes.csv": text for split in ("train", "valid")}
    layout = open_layout("image", make_files(tmp_path, *tree("train", "valid"), **lists))
    assert layout.listing("eval").folder == tmp_path / "valid"
    assert paths_and_labels(layout, "eval") == [("0.jpg", 0), ("1.jpg", 1)]


@pytest.mark.parametrize("name", ["", "val/boxes.txt"])
def test_a_wide_list_is_labelled_by_the_column_that_has_the_classes(tmp_path, name):
    make_files(tmp_path, *tree("train/n1/images", "train/n2/images", "val/images"))
    make_files(tmp_path, **{"val/boxes.txt": "0.jpg\tn2\t0\t2\t9\t9\n1.jpg\tn1\t0\t2\t9\t9\n"})
    layout = open_layout("image", tmp_path, data__eval=name)
    assert paths_and_labels(layout, "eval") == [("0.jpg", 1), ("1.jpg", 0)]


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("class_name\ncat\ndog\n", ["cat", "dog"]),
        ('"cat";\n"dog";\n', ["cat", "dog"]),
        ('id;Name\n1;dog\n0;"cat"\n', ["cat", "dog"]),
        ("# Exported today\nPets\nid,name\n0,cat\n1,dog\n", ["cat", "dog"]),
        ("label\nbottle\n", ["label", "bottle"]),
    ],
)
def test_a_class_files_header_is_no_class(tmp_path, text, classes):
    make_files(tmp_path, *tree("x"), **{"train.txt": "x/0.jpg 0\nx/1.jpg 1", "names.csv": text})
    assert open_layout("image", tmp_path, data__classes="names.csv").classes() == classes


@pytest.mark.parametrize("text", ["1 cat\n2 dog\n3 fox", "id,name\n1,cat\n2,dog\n3,fox"])
def test_a_class_file_that_counts_from_one_is_refused(tmp_path, text):
    make_files(tmp_path, *tree("x"), **{"train.txt": "x/0.jpg 1\nx/1.jpg 2", "names.csv": text})
    with pytest.raises(InputError, match="count the labels from 0"):
        open_layout("image", tmp_path, data__classes="names.csv").classes()


def test_an_animated_gif_is_a_clip_and_still_ones_are_frames(tmp_path):
    make_files(tmp_path, "a/1.MTS", "a/2.mp4", "a/frames/.keep")
    first, second = (Image.new("L", (2, 2), shade) for shade in (0, 255))
    for name in ("a/2.gif", "a/3.gif"):
        first.save(tmp_path / name, save_all=True, append_images=[second])
    for name in ("a/frames/1.gif", "a/frames/2.gif"):
        first.save(tmp_path / name)
    clips = [item.path for item in unlabelled_clips(tmp_path).items]
    assert clips == ["a/1.MTS", "a/2.mp4", "a/3.gif", "a/frames"]


@pytest.mark.parametrize(
    "names", [("img_01.jpg", "flow_x_01.jpg"), ("cam1_7.jpg", "cam2_7.jpg"), ("1.jpg", "1.png")]
)
def test_several_series_in_a_clips_folder_are_refused(tmp_path, names):
    make_files(tmp_path / "train/run/clip", *names)
    with pytest.raises(InputError, match=r"several series of images.*run/clip"):
        open_layout("video", tmp_path).listing("train")


HMDB51 = {"lists/eat_test_split1.txt": "e.avi 1", "lists/hit_test_split1.txt": "h.avi 1"}
KINETICS = "label,youtube_id,time_start,time_end\nc,y,7,17\n"
CHARADES = "id,scene,actions\nA1,Hall,c000 0.00 0.40;c002 0.20 0.70\n"


@pytest.mark.parametrize(
    ("files", "texts", "message"),
    [
        (["org/eat/e.avi", "sta/eat/e.avi"], HMDB51, "org/eat/e.avi or sta/eat/e.avi"),
        (["hit/e.avi"], HMDB51, "None of the 2 clips"),
        (["256/y.mp4", "340/y.mp4"], {"train.csv": KINETICS}, "256/y.mp4 or 340/y.mp4"),
        (["y.mp4"], {"train.csv": KINETICS + "d,y,30,40\n"}, "y.mp4 could be c/y_000007"),
        (["v1/A1.mp4"], {"Set_v1_train.csv": CHARADES}, "times inside a label's cell are not read"),
    ],
)
def test_a_listed_clip_is_never_guessed(tmp_path, files, texts, message):
    with pytest.raises(InputError, match=message):
        open_layout("video", make_files(tmp_path, *files, **texts)).native_split("train")
