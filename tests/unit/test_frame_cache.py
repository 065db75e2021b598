"""The disk cache of decoded frames."""

import contextlib
import io
import os
import sqlite3

import av
import numpy as np
import pytest
from PIL import Image

from tests.numbered_videos import number_in, numbered_frame, write_numbered
from tftrain.data.videos.frame_cache import FrameCache

BUDGET = 80_000  # Room for two videos, which take 30,720 bytes each.


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TFTRAIN_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    return [write_numbered(folder / f"{number}.mp4", count=20) for number in range(4)]


def open_cache(data_folder, budget=BUDGET):
    return FrameCache(data_folder, size=[16], gigabytes=budget / 1e9)


def entries(tmp_path):
    return set(tmp_path.glob("cache/*/*.npy"))


def test_the_pixels_are_the_same_with_the_cache_as_without(tmp_path, videos):
    cached = open_cache(tmp_path)
    uncached = open_cache(tmp_path, budget=0)
    for path in videos + videos:
        np.testing.assert_array_equal(cached.read(path, [19, 2]), uncached.read(path, [19, 2]))
    assert len(entries(tmp_path)) == 2


def test_a_cached_video_is_not_opened_again(tmp_path, videos, monkeypatch):
    open_cache(tmp_path).count(videos[0])
    monkeypatch.delattr(av, "open")
    (frame,) = open_cache(tmp_path).read(videos[0], [7])
    assert number_in(frame) == 7


def test_a_changed_video_is_decoded_again(tmp_path):
    for count in (20, 9):
        path = write_numbered(tmp_path / "a.mp4", count)
        assert open_cache(tmp_path).count(path) == count


def test_a_changed_database_is_read_again_though_its_folder_looks_the_same(tmp_path):
    clip = tmp_path / "clip"
    clip.mkdir()
    for number in (3, 5):
        encoded = io.BytesIO()
        Image.fromarray(numbered_frame(number)).save(encoded, "png")
        with contextlib.closing(sqlite3.connect(clip / "frames.db")) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS Images (ObjId PRIMARY KEY, frames)")
            database.execute("REPLACE INTO Images VALUES ('1', ?)", [encoded.getvalue()])
        os.utime(clip, (0, 0))
        os.utime(clip / "frames.db", (number, number))
        (frame,) = open_cache(tmp_path).read(clip, [0])
        assert number_in(frame) == number


def test_a_full_cache_makes_room_for_another_data_set_within_its_budget(tmp_path, videos):
    for path in videos:
        open_cache(tmp_path).count(path)
    before = entries(tmp_path)
    open_cache(tmp_path / "other").count(videos[3])
    after = entries(tmp_path)
    assert len(after - before) == 1
    assert sum(path.stat().st_size for path in after) <= BUDGET
