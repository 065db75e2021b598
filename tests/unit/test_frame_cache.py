"""The disk cache of decoded frames."""

import contextlib
import io
import os
import shutil
import sqlite3

import av
import numpy as np
import pytest
from PIL import Image

from tests.numbered_videos import number_in, numbered_frame, write_numbered
from tftrain import default_config
from tftrain.data.labels.listing import Item, Listing
from tftrain.data.videos.frame_cache import FrameCache
from tftrain.tasks.video.splits import EvaluationClips, TrainingClips

BUDGET = 80_000  # Room for two videos, which take 30,720 bytes each.


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TFTRAIN_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    return [write_numbered(folder / f"{number}.mp4", count=20) for number in range(4)]


def open_cache(data_folder, budget=BUDGET, size=(16,), other_sizes=()):
    return FrameCache(data_folder, size, budget / 1e9, other_sizes)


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


def fill(tmp_path, cache, paths):
    for path in paths:
        cache.count(path)
    return aged_entries(tmp_path)


def aged_entries(tmp_path):
    """Returns all entries, dated back as if the run that made them were long over."""
    for entry in entries(tmp_path):
        os.utime(entry, (0, 0))
    return entries(tmp_path)


def test_a_small_budget_leaves_another_data_set_alone(tmp_path, videos):
    large = fill(tmp_path, open_cache(tmp_path / "large", budget=1e6), videos)
    both = fill(tmp_path, open_cache(tmp_path / "small"), videos)
    assert len(large) == 4
    assert large < both
    assert len(both - large) == 2


def test_entries_of_another_size_make_room(tmp_path, videos):
    before = fill(tmp_path, open_cache(tmp_path), videos)
    after = fill(tmp_path, open_cache(tmp_path, size=[15]), videos[::-1])
    assert len(after) == 2
    assert not before & after


def test_a_run_beside_this_one_keeps_its_entries(tmp_path, videos):
    cache = open_cache(tmp_path, size=[15])
    theirs = fill(tmp_path, open_cache(tmp_path), videos)
    for entry in theirs:
        os.utime(entry, (2**32, 2**32))
    assert fill(tmp_path, cache, videos) == theirs


@pytest.mark.parametrize("change", [os.remove, lambda path: os.utime(path, (1, 1))])
def test_the_entry_of_a_changed_or_deleted_file_makes_room_for_another(tmp_path, videos, change):
    copy = tmp_path / "copy.mp4"
    shutil.copy(videos[0], copy)
    kept = fill(tmp_path, open_cache(tmp_path), [videos[1]])
    before = fill(tmp_path, open_cache(tmp_path), [copy])
    change(copy)
    after = fill(tmp_path, open_cache(tmp_path), [videos[2]])
    assert len(after) == 2
    assert before & after == kept


def test_the_splits_share_a_budget_and_do_not_evict_each_other(tmp_path, videos):
    config = default_config("video")
    config.data.update(root=str(tmp_path), resize=(14,), crop=(8,), scale_jitter=1.2, frames=2)
    config.data.cache_gb = 90_000 / 1e9

    def read(name):
        folder = shutil.copytree(videos[0].parent, tmp_path / name, dirs_exist_ok=True)
        listing = Listing(folder, folder, [Item(path.name, "a") for path in videos])
        if name == "train":
            split = TrainingClips(listing, listing.labels(["a"]), config.data)
        else:
            split = EvaluationClips(listing, listing.labels(["a"]), config)
        for index in range(len(split)):
            split.load(index, np.random.default_rng(0))
        return aged_entries(tmp_path)

    trained = read("train")
    both = read("val")
    assert len(trained) == 2
    assert trained <= both
    assert sum(entry.stat().st_size for entry in both) <= 90_000
    assert read("train") == both


def test_the_space_can_be_freed_during_a_run(tmp_path, videos):
    cache = open_cache(tmp_path)
    cache.count(videos[0])
    shutil.rmtree(tmp_path / "cache")
    assert len(fill(tmp_path, cache, videos)) == 2


def test_a_full_disk_leaves_no_partial_entry(tmp_path, videos, monkeypatch):
    def fail(file, array):
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "save", fail)
    (frame,) = open_cache(tmp_path).read(videos[0], [7])
    assert number_in(frame) == 7
    assert not list(tmp_path.glob("cache/*/partial"))


def test_a_damaged_entry_is_made_again(tmp_path, videos):
    (entry,) = fill(tmp_path, open_cache(tmp_path), videos[:1])
    whole = entry.read_bytes()
    entry.write_bytes(whole[:1000])
    assert open_cache(tmp_path).count(videos[0]) == 20
    assert entry.read_bytes() == whole
