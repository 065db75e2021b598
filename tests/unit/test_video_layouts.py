"""Folders of frames, and UCF101, HMDB51 and Kinetics as they are downloaded."""

import tarfile

import pytest

from tests.files import make_files
from tests.layouts import open_layout, paths_and_labels
from tftrain import InputError
from tftrain.data.labels.tables import read_table
from tftrain.data.videos.listing import unlabelled_clips
from tftrain.tasks.video.layouts import read_hmdb51, read_kinetics, read_ucf101

KINETICS_HEADER = "label,youtube_id,time_start,time_end,split\n"


def test_folders_of_frames_are_clips(tmp_path):
    make_files(tmp_path, "train/a/one/1.jpg", "train/b/two/frames.db", "train/b/cover.jpg")
    layout = open_layout("video", make_files(tmp_path, "val/a/x.avi"))
    assert paths_and_labels(layout, "train") == [("a/one", 0), ("b/two", 1)]


def test_frames_that_were_extracted_beside_their_video_are_not_a_second_clip(tmp_path):
    make_files(tmp_path, "one.mp4", "one/1.jpg", "two/1.jpg")
    assert [item.path for item in unlabelled_clips(tmp_path).items] == ["one.mp4", "two"]


def test_ucf101_takes_the_folds_lists_and_its_own_order_of_classes(tmp_path):
    lists = {
        "classInd.txt": "1 Run\r\n2 Jump\r\n",
        "trainlist02.txt": "Jump/j.avi 2\r\n",
        "testlist02.txt": "Run/r.avi\r\n",
    }
    make_files(tmp_path / "ucfTrainTestlist", **lists)
    make_files(tmp_path, "UCF-101/Jump/j.avi", "UCF-101/Run/r.avi")
    layout = open_layout("video", tmp_path, data__fold=2)
    assert paths_and_labels(layout, "train") == [("UCF-101/Jump/j.avi", 1)]
    assert paths_and_labels(layout, "eval") == [("UCF-101/Run/r.avi", 0)]


def test_hmdb51_skips_unused_clips_and_takes_each_from_its_own_class(tmp_path):
    lists = {
        "eat_test_split1.txt": "e [1].avi 1 \nh.avi 0 \n",
        "hit_test_split1.txt": "h.avi 2 \n",
    }
    make_files(tmp_path / "splits", **lists)
    make_files(tmp_path, "org/eat/e [1].avi", "org/eat/h.avi", "org/hit/h.avi")
    layout = open_layout("video", tmp_path)
    assert paths_and_labels(layout, "train") == [("org/eat/e [1].avi", 0)]
    assert paths_and_labels(layout, "eval") == [("org/hit/h.avi", 1)]


def test_kinetics_finds_clips_under_any_downloaders_names_and_counts_the_missing(tmp_path, capsys):
    lists = {
        "kinetics-400_train.csv": KINETICS_HEADER + '"a, b",-x,0,10,train\nc,gone,5,15,train\n',
        "annotations/validate.csv": KINETICS_HEADER + "c,y,7,17,val\nc,z,7.0,17.0,val\n",
    }
    make_files(tmp_path, "train/a, b/-x_000000_000010.mp4", **lists)
    make_files(tmp_path, "val/y_000007_000017.mkv", "val/z.webm")
    layout = open_layout("video", tmp_path)
    assert paths_and_labels(layout, "train") == [("train/a, b/-x_000000_000010.mp4", 0)]
    assert paths_and_labels(layout, "eval") == [("val/y_000007_000017.mkv", 1), ("val/z.webm", 1)]
    assert "1 of the 2 clips" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"classInd.txt": "1 Run", "testlist01.txt": "Hop/h.avi"}, "line 1: expected CLASS/FILE"),
        ({"eat_test_split1.txt": "e.avi 3"}, "line 1: expected a file name, then 1"),
        ({"eat_test_split2.txt": "e.avi 1"}, "Check data.fold"),
        ({"val.csv": KINETICS_HEADER + "c,y,7.5,17,val"}, "line 2: expected whole seconds"),
        ({"val.csv": KINETICS_HEADER + "c,y,7,17,val"}, "None of the 1 clips"),
    ],
)
def test_a_bad_list_is_refused_with_the_reason(tmp_path, lists, message):
    with pytest.raises(InputError, match=message):
        open_layout("video", make_files(tmp_path, **lists)).listing("eval")


def test_the_published_lists_parse_to_their_counts(real_data, tmp_path):
    with tarfile.open(real_data / "lists.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    lists = tmp_path / "lists"

    def counts(listed):
        return len(listed.items), len(listed.classes)

    ucf101 = lists / "ucf101/ucfTrainTestlist"
    for fold, training, testing in [(1, 9537, 3783), (2, 9586, 3734), (3, 9624, 3696)]:
        assert counts(read_ucf101(ucf101, "train", fold)) == (training, 101)
        assert counts(read_ucf101(ucf101, "eval", fold)) == (testing, 101)
        assert counts(read_hmdb51(lists / "hmdb51", "train", fold)) == (3570, 51)
        assert counts(read_hmdb51(lists / "hmdb51", "eval", fold)) == (1530, 51)
    kinetics = read_kinetics(read_table(lists / "kinetics/kinetics-400_val.csv"))
    assert counts(kinetics) == (19906, 400)
    assert kinetics.items[0].path == "abseiling/0wR5jVB-WPk_000417_000427.mp4"
