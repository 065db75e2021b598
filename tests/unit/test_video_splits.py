"""Which frames and pixels of a video make a training clip, and which make the evaluation views."""

import numpy as np
import pytest

from tests.configs import make_config
from tests.numbered_videos import number_in, write_numbered
from tftrain.data.labels.listing import Item, Listing
from tftrain.data.videos.augment import augment_clip
from tftrain.tasks.video.splits import EvaluationClips, TrainingClips, frame_numbers

# The whole frame, unmirrored, so that its number can be read.
WHOLE_FRAMES = {"data__resize": "16,32", "data__crop": "16,32", "data__flip": False}
LABELS = np.array([0])


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    """One video of 20 frames."""
    folder = tmp_path_factory.mktemp("video")
    write_numbered(folder / "a.mp4", count=20)
    return Listing(folder, folder, [Item("a.mp4", "cat")])


def training_clips(listing, **keys):
    return TrainingClips(listing, LABELS, make_config("video/small", **WHOLE_FRAMES | keys).data)


def numbers_in(clip):
    return [number_in(frame) for frame in clip]


def strides_drawn(split):
    strides = set()
    for seed in range(30):
        clip = split.load(0, np.random.default_rng(seed))["clip"]
        (stride,) = set(np.diff(numbers_in(clip)).tolist())
        strides.add(stride)
    return strides


def test_positions_reach_from_the_start_of_a_video_to_its_end():
    assert frame_numbers(total=10, frames=3, stride=2, position=0) == [0, 2, 4]
    assert frame_numbers(total=10, frames=3, stride=2, position=1) == [5, 7, 9]


def test_a_short_video_loops():
    assert frame_numbers(total=5, frames=4, stride=2, position=0.7) == [0, 2, 4, 1]


def test_check_hears_of_a_video_that_is_shorter_than_a_clip(listing):
    assert not training_clips(listing, data__frames=20, data__stride=1).inspect(0)
    (remark,) = training_clips(listing, data__frames=11, data__stride=2).inspect(0)
    assert "has 20 frames and a clip spans 21" in remark


def test_a_training_clip_takes_one_of_the_strides(listing):
    assert strides_drawn(training_clips(listing, data__frames=4, data__stride="1,3")) == {1, 3}


def test_a_clip_with_half_the_frames_takes_up_to_twice_the_stride(listing):
    split = training_clips(listing, data__frames=4, data__stride=2)
    assert strides_drawn(split.reshaped(frames=2, crop=(16, 32))) == {2, 3, 4}


@pytest.mark.parametrize(("may_zoom", "least"), [(False, 32), (True, 16)])
def test_a_smaller_crop_shows_the_whole_scene_or_zooms_up_to_full_scale(may_zoom, least):
    data = make_config("video/small", data__resize=32, data__crop=32).data
    frames = [np.zeros((32, 32, 3), np.uint8)]
    rng = np.random.default_rng(0)
    clips = [augment_clip(frames, (16, 16), data, rng, may_zoom=may_zoom) for _ in range(200)]
    assert {clip.pixels.shape for clip in clips} == {(1, 16, 16, 3)}
    sides = [clip.window_size[0] for clip in clips]
    assert min(sides) == least
    assert max(sides) >= 31


def test_evaluation_clips_are_evenly_spaced_and_cycle_through_their_strides(listing):
    keys = WHOLE_FRAMES | {"data__frames": 2, "eval__clips": 3, "eval__stride": "1,3"}
    split = EvaluationClips(listing, LABELS, make_config("video/small", **keys))
    views = split.load(0, rng=None)["views"]
    assert [numbers_in(view) for view in views] == [[0, 1], [8, 11], [18, 19]]
