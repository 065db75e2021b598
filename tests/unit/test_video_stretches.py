"""Label files whose rows are stretches of long recordings, with one label each or several."""

import numpy as np
import pytest

from tests.configs import make_config
from tests.layouts import open_layout
from tests.numbered_videos import number_in, write_numbered
from tftrain import InputError
from tftrain.config.loading import stored_values
from tftrain.tasks.video.splits import EvaluationClips, TrainingClips
from tftrain.tasks.video.stretches import seconds_in

WHOLE_FRAMES = {"data__resize": "16,32", "data__crop": "16,32", "data__flip": False}
HEADER = "path,start,end,label\n"


@pytest.fixture(scope="module")
def listing_of(tmp_path_factory):
    """Reads a label file beside a.mp4, which has 250 numbered frames in 10 seconds."""
    root = tmp_path_factory.mktemp("recordings")
    write_numbered(root / "a.mp4", count=250)

    def read(text, **keys):
        for name in ("train.csv", "val.csv"):
            (root / name).write_text(text)
        return open_layout("video", root, **keys).listing("eval")

    return read


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        ("75.5", 75.5),
        ("1:15.5", 75.5),
        ("0:01:15,500", 75.5),
        ("2:00:01", 7201),
        ("90:00", 5400),
        ("1:75", None),
        ("-1", None),
        ("1:2:3:4", None),
    ],
)
def test_a_time_is_in_seconds_or_as_on_a_clock(cell, seconds):
    assert seconds_in(cell) == seconds


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "a.mp4,0,2,walk\na.mp4,2.4,4,run\n",
        "Label;End time;Start time;Video\nwalk;2;0;a.mp4\nrun;4;2,4;a.mp4\n",
        "video,Start time (s),End time (s),label\na.mp4,0,2,walk\na.mp4,2.4,4,run\n",
        "video,start (mm:ss),end (mm:ss),label\na.mp4,0:00,0:02,walk\na.mp4,0:02.4,0:04,run\n",
        "a.mp4 0:00:00 0:00:02 walk\na.mp4 0:00:02.4 0:00:04 run\n",
    ],
)
def test_each_row_is_a_stretch(listing_of, text):
    rows = [(item.name, item.label) for item in listing_of(text).items]
    assert rows == [("a.mp4#t=0,2", "walk"), ("a.mp4#t=2.4,4", "run")]


def test_clips_come_from_all_of_their_stretch_and_from_nowhere_else(listing_of):
    listing = listing_of(HEADER + "a.mp4,2.4,2.8,run\n")
    keys = WHOLE_FRAMES | {"data__frames": 2, "data__stride": 3, "eval__clips": 2}
    config = make_config("video/small", **keys)
    training = TrainingClips(listing, np.array([0]), config.data)
    clips = [training.load(0, np.random.default_rng(seed))["clip"] for seed in range(40)]
    assert {number_in(frame) for clip in clips for frame in clip} == set(range(60, 70))
    views = EvaluationClips(listing, np.array([0]), config).load(0, None)["views"]
    assert [[number_in(frame) for frame in view] for view in views] == [[60, 63], [66, 69]]


@pytest.mark.parametrize(
    ("times", "fix"),
    [
        ("4,3", "an end after the start"),
        ("3,3", "an end after the start"),
        ("8,12", r"past the end of a\.mp4, at 10\.00 s"),
        ('3,"4,000"', "no thousands separator"),
        ("3,", "a start and an end"),
        ("3,soon", "seconds, m:ss or h:mm:ss"),
    ],
)
def test_bad_times_are_named_with_their_line_and_fix(listing_of, times, fix):
    with pytest.raises(InputError, match=rf"val\.csv, line 3.*{fix}"):
        listing_of(f"{HEADER}a.mp4,0,2,walk\na.mp4,{times},run\n")


def test_with_several_labels_a_stretch_learns_from_those_that_overlap_it(listing_of):
    rows = "a.mp4,0,8,rain\na.mp4,1,2,walk\na.mp4,8,9,walk;run\n"
    listing = listing_of("path,start,end,labels\n" + rows)
    # It rains all through the first walk, and somebody walks in only a part of the rain.
    assert listing.labels(["rain", "run", "walk"]).tolist() == [[1, 0, -1], [1, 0, 1], [0, 1, 1]]


def test_a_run_from_before_times_were_read_goes_on_with_whole_videos(listing_of):
    older = stored_values({"task": "video", "data": {"frames": 8}})
    listing = listing_of(HEADER + "a.mp4,2,4,run\n", data__times=older["data.times"])
    assert [item.name for item in listing.items] == ["a.mp4"]


def test_times_under_unknown_names_get_a_warning(listing_of, caplog):
    listing_of("video,Anfang,Ende,label\na.mp4,2,4,run\n")
    assert "If Anfang and Ende are times, name them start and end" in caplog.text


def test_the_label_of_a_stretch_may_have_spaces(listing_of):
    listing = listing_of(
        HEADER + "a.mp4,0,3,door open\na.mp4,2,4,no fight\n", data__multi_label=True
    )
    assert list(listing.classes()) == ["door open", "no fight"]


def test_a_start_of_only_zeros_is_no_class(listing_of):
    listing = listing_of("video,start,end,x,y\na.mp4,0,3,1,1\na.mp4,0,5,1,0\n")
    assert list(listing.classes()) == ["x", "y"]
