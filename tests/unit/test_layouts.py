"""Finding the splits and the classes of a data set, and the keys that name or hold out a split."""

import collections

import pytest

from tests.configs import make_config
from tests.files import make_files
from tests.layouts import open_layout, paths_and_labels
from tftrain import InputError
from tftrain.data.labels.hold_out import hold_out_groups
from tftrain.data.roots import data_root

CATS_AND_DOGS = ("train/cat/1.jpg", "train/dog/2.jpg", "val/cat/3.jpg")


def root_for(**keys):
    return data_root(make_config("image/small", **keys).data, generated="unused", write=None)


def class_counts(examples):
    return collections.Counter(label for _, label in examples)


def make_unequal_classes(folder):
    """Makes 20 files of class a, and 5 of class b."""
    make_files(folder, *(f"a/{number}.mp4" for number in range(20)))
    make_files(folder, *(f"b/{number}.mp4" for number in range(5)))


def test_class_folders_skip_clutter_and_sort_numbers_by_value(tmp_path):
    clutter = ["Train/.DS_Store", "Train/10/Thumbs.db", "Train/10/._a.jpg", "Train/__MACOSX/a.jpg"]
    make_files(tmp_path, "Train/10/a b.JPG", "Train/9/deep/é.png", "test/10/c.jpeg", *clutter)
    layout = open_layout("image", tmp_path)
    assert paths_and_labels(layout, "train") == [("10/a b.JPG", 1), ("9/deep/é.png", 0)]
    assert paths_and_labels(layout, "eval") == [("10/c.jpeg", 1)]


def test_an_evaluation_class_that_training_lacks_is_refused(tmp_path):
    layout = open_layout("image", make_files(tmp_path, *CATS_AND_DOGS, "val/fox/4.jpg"))
    with pytest.raises(InputError, match="classes that the training split lacks: fox"):
        paths_and_labels(layout, "eval")


def test_a_missing_data_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="gone, which does not exist"):
        root_for(data__root=tmp_path / "gone")


@pytest.mark.parametrize("task", ["video", "image", "reid"])
def test_an_empty_data_folder_is_named(tmp_path, task):
    with pytest.raises(InputError, match=f"{tmp_path.name} is empty"):
        open_layout(task, tmp_path).listing("train")


def test_data_train_names_a_folder_in_place_of_the_usual_one(tmp_path):
    make_files(tmp_path, *CATS_AND_DOGS, "2025/ant/4.jpg", "2025/cat/5.jpg")
    layout = open_layout("image", tmp_path, data__train="2025")
    assert paths_and_labels(layout, "train") == [("ant/4.jpg", 0), ("cat/5.jpg", 1)]
    assert paths_and_labels(layout, "eval") == [("cat/3.jpg", 1)]


def test_data_train_and_data_eval_may_name_one_list_with_a_split_column(tmp_path):
    text = "path,label,split\n1.jpg,cat,train\n2.jpg,dog,val\n3.jpg,dog,train\n"
    make_files(tmp_path, "1.jpg", "2.jpg", "3.jpg", **{"all.csv": text})
    layout = open_layout("image", tmp_path, data__train="all.csv", data__eval="all.csv")
    assert paths_and_labels(layout, "train") == [("1.jpg", 0), ("3.jpg", 1)]
    assert paths_and_labels(layout, "eval") == [("2.jpg", 1)]


def test_data_train_needs_no_root_if_it_is_a_whole_path(tmp_path):
    make_files(tmp_path, *CATS_AND_DOGS)
    assert root_for(data__train=tmp_path / "train") == tmp_path


def test_data_train_must_exist(tmp_path):
    layout = open_layout("image", make_files(tmp_path, *CATS_AND_DOGS), data__train="gone.csv")
    with pytest.raises(InputError, match=r"data.train is gone.csv, which .* does not hold"):
        layout.listing("train")
    with pytest.raises(InputError, match=r"gone.csv does not exist"):
        root_for(data__train="gone.csv")


def test_data_classes_fixes_the_order_and_may_name_classes_with_no_example(tmp_path):
    make_files(tmp_path, *CATS_AND_DOGS, **{"names.txt": "dog\r\nfox\r\n\r\n cat \r\n"})
    layout = open_layout("image", tmp_path, data__classes="names.txt")
    assert layout.classes() == ["dog", "fox", "cat"]
    assert paths_and_labels(layout, "train") == [("cat/1.jpg", 2), ("dog/2.jpg", 0)]


def test_with_data_classes_a_label_may_be_an_index(tmp_path):
    texts = {"names.txt": "dog\ncat\n", "train.txt": "a.jpg 1\nb.jpg 0\n", "val.txt": "a.jpg cat\n"}
    make_files(tmp_path, "a.jpg", "b.jpg", **texts)
    layout = open_layout("image", tmp_path, data__classes="names.txt")
    assert paths_and_labels(layout, "train") == [("a.jpg", 1), ("b.jpg", 0)]
    assert paths_and_labels(layout, "eval") == [("a.jpg", 1)]


@pytest.mark.parametrize(
    ("names", "message"),
    [("cat\ndog\ncat\n", "names cat twice"), ("cat\ndogs\n", r"dog\. Did you mean dogs")],
)
def test_data_classes_must_name_each_class_once(tmp_path, names, message):
    make_files(tmp_path, *CATS_AND_DOGS, **{"names.txt": names})
    layout = open_layout("image", tmp_path, data__classes="names.txt")
    with pytest.raises(InputError, match=message):
        paths_and_labels(layout, "train")


def test_data_with_no_split_holds_out_a_fifth_of_each_class(tmp_path, capsys):
    make_unequal_classes(tmp_path)
    make_files(tmp_path, **{"labels.txt": "a\nb\n"})  # It names the classes, and lists no files.
    layout = open_layout("video", tmp_path)
    training = paths_and_labels(layout, "train")
    held_out = paths_and_labels(layout, "eval")
    assert class_counts(training) == {0: 16, 1: 4}
    assert class_counts(held_out) == {0: 4, 1: 1}
    assert len(set(training + held_out)) == 25
    assert "There is no evaluation split, so 5 of the 25 examples" in capsys.readouterr().out


def test_what_is_held_out_follows_the_split_seed_and_not_the_runs(tmp_path):
    make_unequal_classes(tmp_path)

    def held_out(**keys):
        return paths_and_labels(open_layout("video", tmp_path, **keys), "eval")

    assert held_out(seed=5) == held_out()
    assert held_out(data__split_seed=5) != held_out()


@pytest.mark.parametrize(
    ("share", "counts"), [(0.4, {0: 8, 1: 2}), (0.01, {0: 1, 1: 1}), (0.99, {0: 19, 1: 4})]
)
def test_data_hold_out_cuts_both_splits_from_the_training_one(tmp_path, capsys, share, counts):
    make_unequal_classes(tmp_path / "train")
    make_files(tmp_path, "val/a/unseen.mp4")
    layout = open_layout("video", tmp_path, data__hold_out=share)
    training = paths_and_labels(layout, "train")
    held_out = paths_and_labels(layout, "eval")
    assert class_counts(held_out) == counts
    whole = paths_and_labels(open_layout("video", tmp_path), "train")
    assert sorted(training + held_out) == sorted(whole)
    assert "data.hold_out is set" in capsys.readouterr().out


def test_classes_of_one_example_leave_nothing_to_hold_out(tmp_path):
    layout = open_layout("image", make_files(tmp_path, *CATS_AND_DOGS), data__hold_out=0.5)
    with pytest.raises(InputError, match="too few examples to hold some out"):
        layout.listing("train")


def test_groups_are_held_out_whole():
    clips = [f"video{video}/{clip}" for video in range(10) for clip in range(3)]

    def video_of(clip):
        return clip.partition("/")[0]

    data = make_config("video/small", data__hold_out=0.3).data
    splits = hold_out_groups(clips, video_of, data, "videos")
    assert sorted(splits["train"] + splits["eval"]) == clips
    assert len(splits["eval"]) == 9
    assert len({video_of(clip) for clip in splits["eval"]}) == 3
