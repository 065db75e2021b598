"""Decoding, on clips whose frames show their own number, and on awkward real files."""

import csv
import fractions
import io
import sqlite3
import wave

import av
import numpy as np
import pytest
from PIL import Image

from tftrain import UnreadableError
from tftrain.data.videos import decode as video_file
from tftrain.data.videos import frames as video_frames
from tftrain.data.videos.frame_cache import FrameCache
from tftrain.tasks.video.splits import frame_numbers


def numbered(number):
    """Eight bars that spell the number in binary."""
    bits = (number >> np.arange(8) & 1).astype(np.uint8)
    return np.broadcast_to((bits.repeat(8) * 255)[None, :, None], (32, 64, 3)).copy()


def number_in(frame):
    return int(
        (frame[frame.shape[0] // 2, frame.shape[1] // 16 :: frame.shape[1] // 8, 0] > 128)
        @ 2 ** np.arange(8)
    )


def write(path, count=60, codec="libx264", times=None, container=None, muxer=None, **options):
    with av.open(f"file:{path}", "w", format=container, options=muxer or {}) as output:
        stream = output.add_stream(codec, 25, {"g": "12", "bf": "3"} | options)
        stream.width, stream.height = 64, 32
        for number in range(count):
            frame = av.VideoFrame.from_ndarray(numbered(number), "rgb24")
            frame.pts, frame.time_base = (
                (times[number] if times else number),
                fractions.Fraction(1, 25),
            )
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return path


def read_numbers(path, wanted):
    return video_frames.read_frames(path, wanted, number_in)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("b_frames.mp4", {}),
        ("open_gop.mp4", {"x264-params": "open-gop=1:scenecut=0:b-adapt=0"}),
        ("variable.mkv", {"times": np.cumsum([1, 1, 7] * 20).tolist()}),
        ("late.mp4", {"times": list(range(500, 560))}),
        ("bare.mp4", {"container": "h264"}),
        ("xvid.avi", {"codec": "mpeg4"}),
        ("h264.avi", {}),
        ("stream.ts", {}),
        ("with: colon é.MOV", {}),
    ],
)
def test_the_frames_are_those_asked_for(tmp_path, name, settings):
    path = write(tmp_path / name, **settings)
    assert video_frames.count_frames(path) == 60
    for wanted in ([59], [0], [11, 12, 13], [47, 3, 3, 58, 23], [35], list(range(60))):
        assert read_numbers(path, wanted) == wanted


def test_a_false_header_and_metadata_that_is_not_utf8(tmp_path):
    data = bytearray(write(tmp_path / "a.avi", codec="mpeg4", bf="0").read_bytes())
    for tag, offset in ((b"avih", 24), (b"strh", 40)):
        assert data[data.index(tag) + offset] == 60
        data[data.index(tag) + offset] = 61
    (tmp_path / "b.avi").write_bytes(data.replace(b"Lavf", b"\xff\xfe\xe9\xe9"))
    assert video_frames.count_frames(tmp_path / "b.avi") == 60
    assert read_numbers(tmp_path / "b.avi", [30, 59]) == [30, 59]


def test_a_late_clip_is_reached_by_seeking(tmp_path, monkeypatch):
    path = write(tmp_path / "long.mp4", count=250)
    video_frames.count_frames(path)
    decoded, original = [], av.open

    class Counting:
        def __init__(self, *args, **options):
            self.container = original(*args, **options)

        def __getattr__(self, name):
            return getattr(self.container, name)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.container.close()

        def decode(self, *args, **options):
            return (decoded.append(1) or frame for frame in self.container.decode(*args, **options))

        def demux(self, *args, **options):
            return (decoded.append(1) or each for each in self.container.demux(*args, **options))

    monkeypatch.setattr(av, "open", Counting)
    assert read_numbers(path, [100, 240]) == [100, 240]
    assert 2 <= len(decoded) <= 24
    for first in range(200, 224):  # Across a keyframe at every offset, with no start from the top.
        decoded.clear()
        assert read_numbers(path, [first, first + 2, first + 3]) == [first, first + 2, first + 3]
        assert len(decoded) <= 24


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotation_tags_are_followed(tmp_path, degrees):
    data = write(tmp_path / "a.mp4", count=4).read_bytes()
    # The track's matrix turns the picture clockwise by this angle when it is shown.
    cos, sin = (round(f(np.radians(degrees))) << 16 for f in (np.cos, np.sin))
    matrix = np.array([cos, sin, 0, -sin, cos, 0, 0, 0, 1 << 30], ">i4").tobytes()
    start = data.index(b"tkhd") + 44
    (tmp_path / "b.mp4").write_bytes(data[:start] + matrix + data[start + 36 :])
    (frame,) = video_file.read_frames(tmp_path / "b.mp4", [3])
    assert np.abs(frame.astype(int) - np.rot90(numbered(3), -degrees // 90)).mean() < 5


def test_bad_files_are_named_with_the_reason(tmp_path):
    (tmp_path / "empty.mp4").touch()
    for name, muxer in (("cut.mp4", {}), ("cut_fast.mp4", {"movflags": "faststart"})):
        data = write(tmp_path / name, muxer=muxer).read_bytes()
        (tmp_path / name).write_bytes(data[:-500] if muxer else data[: len(data) // 3])
    with wave.open(str(tmp_path / "sound.mp4"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    reasons = {"empty": "is empty", "cut": "cut off", "cut_fast": "cut off", "gone": "missing"}
    for name, reason in (reasons | {"sound": "no video stream"}).items():
        with pytest.raises(UnreadableError, match=f"{name}.mp4: .*{reason}"):
            read_numbers(tmp_path / f"{name}.mp4", [0])


def test_frame_folders_and_sqlite_frames(tmp_path):
    for name in ("files", "data base#"):
        (tmp_path / name).mkdir()
    with sqlite3.connect(tmp_path / "data base#/frames.db") as database:
        database.execute("CREATE TABLE Images (ObjId TEXT, frames BLOB, size INT)")
        for number in reversed(range(12)):
            Image.fromarray(numbered(number)).save(tmp_path / f"files/img_{number + 1}.JPG")
            Image.fromarray(numbered(number)).save(encoded := io.BytesIO(), "jpeg")
            row = (f"clip/frame_{number + 1:05d}", encoded.getvalue())
            database.execute("INSERT INTO Images VALUES (?, ?, 0)", row)
    (tmp_path / "files/Thumbs.db").touch()
    for name in ("files", "data base#"):
        assert video_frames.count_frames(tmp_path / name) == 12
        assert read_numbers(tmp_path / name, [11, 1, 9]) == [11, 1, 9]


def test_clips_span_their_video_and_short_videos_loop():
    assert frame_numbers(10, 3, 2, 0) == [0, 2, 4]
    assert frame_numbers(10, 3, 2, 1) == [5, 7, 9]
    assert frame_numbers(5, 4, 2, 0.7) == [0, 2, 4, 1]


def test_the_cache_gives_the_same_pixels_follows_changes_and_keeps_its_bound(tmp_path, monkeypatch):
    monkeypatch.setenv("TFTRAIN_CACHE", str(tmp_path / "cache"))
    paths = [write(tmp_path / f"{n}.mp4", count=20) for n in range(4)]

    def cache(folder=tmp_path):
        return FrameCache(folder, [16], gigabytes=8e-5)  # Room for two: each takes 30,720 bytes.

    first, plain = cache(), FrameCache(tmp_path, [16], gigabytes=0)
    for path in paths * 2:
        np.testing.assert_array_equal(first.read(path, [19, 2]), plain.read(path, [19, 2]))
    kept = set(tmp_path.glob("cache/*/*.npy"))
    assert len(kept) == 2
    with monkeypatch.context() as patch:
        patch.setattr(video_frames, "read_frames", None)
        assert number_in(cache().read(paths[0], [7])[0]) == 7
    assert cache().count(write(paths[0], count=9)) == 9
    cache(tmp_path / "other").read(paths[3], [0])
    now = set(tmp_path.glob("cache/*/*.npy"))
    assert now - kept and sum(path.stat().st_size for path in now) <= 80_000


def test_every_awkward_real_file_gives_its_frames_upright(real_data):
    with (real_data / "videos/expected.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 18
    for row in rows:
        path, count = real_data / "videos" / row["file"], int(row["frames"])
        assert video_file.count_frames(path) == count, path
        frames = video_file.read_frames(path, [count // 2, count - 1])
        assert frames[1].shape == (int(row["upright_height"]), int(row["upright_width"]), 3), path
        with av.open(str(path)) as container:
            in_turn = list(container.decode(video=0))
        expected = np.rot90(
            in_turn[count // 2].to_ndarray(format="rgb24"), in_turn[0].rotation // 90
        )
        np.testing.assert_array_equal(frames[0], expected, path)
