"""Sliding over a recording, and from its clips' scores to events."""

from unittest import mock

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.configs import make_config
from tests.numbered_videos import number_in, write_numbered
from tests.peak_memory import with_peak_memory
from tftrain.data.videos import decode
from tftrain.data.videos.listing import unlabelled_clips
from tftrain.tasks.video.sliding import SlidingClips
from tftrain.tasks.video.timeline import Scores, events_in, smoothed

KEYS = {"data__resize": "16,32", "data__crop": "16,32", "data__frames": 4, "data__stride": 2}


def sliding(path, **keys):
    return SlidingClips(unlabelled_clips(path), make_config("video/small", **KEYS | keys))


def numbers_of(split, indices):
    clips = (split.load(index, None)["views"][0] for index in indices)
    return [[number_in(frame) for frame in clip] for clip in clips]


@pytest.mark.parametrize(("hop", "step"), [(0.01, 2), (0.5, 4), (2, 14)])
def test_clips_slide_over_a_recording_in_one_pass(tmp_path, monkeypatch, hop, step):
    split = sliding(write_numbered(tmp_path / "a.mp4", 40), timeline__hop=hop)
    opening = mock.Mock(wraps=decode.open_video)
    monkeypatch.setattr(decode, "open_video", opening)
    expected = [list(range(start, start + 8, 2)) for start in range(0, 34, step)]
    assert numbers_of(split, range(len(split))) == expected
    opening.assert_called_once()
    assert numbers_of(split, [2, 0]) == [expected[2], expected[0]]


def test_a_clips_time_is_that_of_its_frames_and_not_of_the_frame_rate(tmp_path):
    paused = [*range(20), *range(70, 90)]  # The camera stood still for two seconds.
    (recording,) = sliding(write_numbered(tmp_path / "a.mp4", timestamps=paused)).recordings
    assert_allclose(recording.middles[[0, -1]], [3.5 / 25, 85.5 / 25])


def test_a_recording_shorter_than_a_clip_loops(tmp_path):
    split = sliding(write_numbered(tmp_path / "a.mp4", 5))
    assert numbers_of(split, range(len(split))) == [[0, 2, 4, 1]]


def test_memory_does_not_grow_with_the_recording(tmp_path):
    split = sliding(write_numbered(tmp_path / "a.mp4", 1000), data__resize=64, data__crop=64)
    _, peak = with_peak_memory(lambda: [split.load(i, None) and 0 for i in range(len(split))])
    assert peak < 30 * 64 * 128 * 3


def test_a_score_is_averaged_with_those_within_half_of_the_window():
    scores = np.array([[0.0], [3], [6], [12]])
    assert smoothed(scores, np.array([0, 0.5, 1, 9]), 1)[:, 0].tolist() == [1.5, 3, 4.5, 12]
    assert_allclose(smoothed(scores, np.arange(4), 0), scores)


RECORDING = Scores("a", np.arange(5), np.array([[0.9, 0.1], [0.7, 0.6], [0.2, 0.4], [0.8, 0.2]]))


@pytest.mark.parametrize(
    ("threshold", "multi_label", "expected"),
    [
        (0, False, [(0, 2, 0, 0.8), (2, 3, 1, 0.4), (3, 4, 0, 0.8)]),
        (0.5, False, [(0, 2, 0, 0.8), (3, 4, 0, 0.8)]),
        (0.5, True, [(0, 2, 0, 0.8), (1, 2, 1, 0.6), (3, 4, 0, 0.8)]),
    ],
)
def test_an_event_is_a_run_of_clips(threshold, multi_label, expected):
    assert_allclose(events_in(RECORDING, threshold, multi_label=multi_label), expected)


def test_lost_frames_do_not_shift_the_times_after_them(tmp_path, caplog):
    path = write_numbered(tmp_path / "a.mp4", 40)
    with av.open(path) as container:
        start = [packet.pos for packet in container.demux() if packet.is_keyframe][1]
    data = path.read_bytes()
    path.write_bytes(data[:start] + b"\xff" * 8 + data[start + 8 :])
    split = sliding(path)
    assert numbers_of(split, range(len(split)))[-1] == [32, 34, 36, 38]
    assert "damaged at 0." in caplog.text
