"""Decoding, on clips whose frames show their own number, and on awkward real files."""

import contextlib
import csv
import io
import itertools
import sqlite3
import wave

import av
import numpy as np
import pytest
from PIL import Image

from tests.numbered_videos import RATE, number_in, numbered_frame, write_numbered
from tftrain import UnreadableError
from tftrain.data.videos import decode
from tftrain.data.videos.frames import count_frames, duration, frame_at, read_frames

UNEVEN_TIMESTAMPS = list(itertools.accumulate([1, 1, 7] * 20))
FAST_VPX = {"deadline": "realtime", "cpu-used": "8"}
AWKWARD_VIDEOS = {
    "b_frames.mp4": {},
    "open_gop.mp4": {"codec_options": {"x264-params": "open-gop=1:scenecut=0:b-adapt=0"}},
    "variable_rate.mkv": {"timestamps": UNEVEN_TIMESTAMPS},
    "late_start.mp4": {"timestamps": range(500, 560)},
    "raw_stream.mp4": {"container": "h264"},
    "xvid.avi": {"codec": "mpeg4"},
    "h264.avi": {},
    "stream.ts": {},
    "with: colon é.MOV": {},
    "ten_bits.mp4": {"pixel_format": "yuv420p10le"},
    "odd_sides.mp4": {"pixel_format": "yuv444p", "size": (33, 65)},
    "vp8.webm": {"codec": "libvpx", "codec_options": FAST_VPX},
    "vp9_odd_sides.mp4": {"codec": "libvpx-vp9", "codec_options": FAST_VPX, "size": (33, 65)},
    "h265.mp4": {
        "codec": "libx265",
        "codec_options": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
    },
}


def read_numbers(path, wanted):
    return read_frames(path, wanted, number_in)


@pytest.mark.parametrize("name", AWKWARD_VIDEOS)
def test_the_frames_are_those_asked_for(tmp_path, name):
    settings = AWKWARD_VIDEOS[name]
    path = write_numbered(tmp_path / name, **settings)
    assert count_frames(path) == 60
    for wanted in ([59], [0], [11, 12, 13], [47, 3, 3, 58, 23], [35], list(range(60))):
        assert read_numbers(path, wanted) == wanted
    (frame,) = decode.read_frames(path, [0])
    assert frame.shape == (*settings.get("size", (32, 64)), 3)
    assert frame.dtype == np.uint8


def test_frames_that_an_edit_list_hides_do_not_count(tmp_path):
    # The first keyframe is among the five hidden frames, and the others depend on it.
    path = write_numbered(tmp_path / "trimmed.mp4", timestamps=range(-5, 25))
    assert count_frames(path) == 25
    assert read_numbers(path, [0, 1, 24]) == [5, 6, 29]


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuvj420p"])
def test_limited_and_full_range_give_the_same_grey(tmp_path, pixel_format):
    with av.open(tmp_path / "grey.mp4", "w") as output:
        stream = output.add_stream("libx264", RATE, width=16, height=16, pix_fmt=pixel_format)
        dark_grey = av.VideoFrame.from_ndarray(np.full((16, 16, 3), 30, np.uint8), "rgb24")
        output.mux(stream.encode(dark_grey))
        output.mux(stream.encode())
    (frame,) = decode.read_frames(tmp_path / "grey.mp4", [0])
    np.testing.assert_allclose(frame.astype(int), 30, atol=3)


def test_a_false_header_and_metadata_that_is_not_utf8_do_no_harm(tmp_path):
    original = write_numbered(tmp_path / "a.avi", codec="mpeg4", codec_options={"bf": "0"})
    data = bytearray(original.read_bytes())
    for frame_count_at in (data.index(b"avih") + 24, data.index(b"strh") + 40):
        assert data[frame_count_at] == 60
        data[frame_count_at] = 61
    path = tmp_path / "b.avi"
    path.write_bytes(data.replace(b"Lavf", b"\xff\xfe\xe9\xe9"))
    assert count_frames(path) == 60
    assert read_numbers(path, [30, 59]) == [30, 59]


def test_times_follow_the_timestamps_of_a_video_with_a_variable_rate(tmp_path):
    path = write_numbered(tmp_path / "a.mkv", timestamps=[50, 51, 60, 61])
    seconds = np.array([0, 1, 9, 10, 11]) / RATE
    assert [frame_at(path, second, folder_rate=1) for second in seconds] == [0, 1, 1, 2, 3]
    assert duration(path, folder_rate=1, exact=True) == pytest.approx(12 / RATE)


class CountingContainer:
    """Wraps an open video, and notes each packet or frame that is taken from it."""

    def __init__(self, container, taken):
        self._container = container
        self._taken = taken

    def __getattr__(self, name):
        return getattr(self._container, name)

    def decode(self, *args, **options):
        return self._noted(self._container.decode(*args, **options))

    def demux(self, *args, **options):
        return self._noted(self._container.demux(*args, **options))

    def _noted(self, items):
        for item in items:
            self._taken.append(item.pts)
            yield item


def test_a_late_clip_is_reached_by_seeking(tmp_path, monkeypatch):
    path = write_numbered(tmp_path / "long.mp4", count=250)
    count_frames(path)  # Builds the index, which does read every packet.
    taken = []
    real_open = av.open

    @contextlib.contextmanager
    def counting_open(*args, **options):
        with real_open(*args, **options) as container:
            yield CountingContainer(container, taken)

    monkeypatch.setattr(av, "open", counting_open)
    two_keyframe_intervals = 24
    across_keyframes = [[first, first + 2, first + 3] for first in range(200, 224)]
    for wanted in ([100, 240], *across_keyframes):
        taken.clear()
        assert read_numbers(path, wanted) == wanted
        assert len(wanted) <= len(taken) <= two_keyframe_intervals


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotation_tags_are_followed(tmp_path, degrees):
    data = write_numbered(tmp_path / "a.mp4", count=4).read_bytes()
    # The track's matrix, in fixed point, rotates the picture clockwise when it is shown.
    cos = round(np.cos(np.radians(degrees))) << 16
    sin = round(np.sin(np.radians(degrees))) << 16
    matrix = np.array([cos, sin, 0, -sin, cos, 0, 0, 0, 1 << 30], ">i4").tobytes()
    start = data.index(b"tkhd") + 44
    (tmp_path / "b.mp4").write_bytes(data[:start] + matrix + data[start + len(matrix) :])
    (frame,) = decode.read_frames(tmp_path / "b.mp4", [3])
    upright = np.rot90(numbered_frame(3), -degrees // 90)
    assert np.abs(frame.astype(int) - upright).mean() < 5


def write_without_index(path):
    data = write_numbered(path).read_bytes()
    path.write_bytes(data[: len(data) // 3])


def write_without_last_frames(path):
    data = write_numbered(path, muxer_options={"movflags": "faststart"}).read_bytes()
    path.write_bytes(data[:-500])


def write_sound_only(path):
    with wave.open(str(path), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (lambda path: None, "missing"),
        (lambda path: path.touch(), "is empty"),
        (write_without_index, "cut off"),
        (write_without_last_frames, "cut off"),
        (write_sound_only, "no video stream"),
    ],
)
def test_a_bad_file_is_named_with_the_reason(tmp_path, write, reason):
    write(tmp_path / "bad.mp4")
    with pytest.raises(UnreadableError, match=f"bad.mp4: .*{reason}"):
        read_numbers(tmp_path / "bad.mp4", [0])


def test_a_folder_of_frames_is_read_in_natural_order(tmp_path):
    for number in range(12):
        Image.fromarray(numbered_frame(number)).save(tmp_path / f"img_{number + 1}.JPG")
    (tmp_path / "Thumbs.db").touch()
    assert count_frames(tmp_path) == 12
    assert read_numbers(tmp_path, [11, 1, 9]) == [11, 1, 9]


def write_database(folder, rows):
    with contextlib.closing(sqlite3.connect(folder / "frames.db")) as database, database:
        database.execute("CREATE TABLE Images (ObjId, frames, size)")
        database.executemany("INSERT INTO Images VALUES (?, ?, 0)", rows)


@pytest.mark.parametrize("name_of", ["clip/frame_{:05d}".format, int], ids=["text", "numbers"])
def test_an_sqlite_file_of_frames_is_read_in_order_of_their_names(tmp_path, name_of):
    folder = tmp_path / "data base#"
    folder.mkdir()
    rows = []
    for number in reversed(range(12)):
        encoded = io.BytesIO()
        Image.fromarray(numbered_frame(number)).save(encoded, "jpeg")
        rows.append((name_of(number + 1), encoded.getvalue()))
    write_database(folder, rows)
    assert count_frames(folder) == 12
    assert read_numbers(folder, [11, 1, 9]) == [11, 1, 9]


@pytest.mark.parametrize(
    ("row", "reason"),
    [((None, b"x"), "each ObjId must be"), (("a", "1.jpg"), "not an image"), (("a", -1), "not an")],
)
def test_an_sqlite_file_with_values_of_other_types_is_named(tmp_path, row, reason):
    write_database(tmp_path, [row])
    with pytest.raises(UnreadableError, match=rf"frames\.db.*{reason}"):
        read_numbers(tmp_path, [0])


def test_every_awkward_real_file_gives_its_frames_upright(real_data):
    with (real_data / "videos/expected.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 18
    for row in rows:
        path = real_data / "videos" / row["file"]
        count = int(row["frames"])
        assert count_frames(path) == count, path
        middle, last = decode.read_frames(path, [count // 2, count - 1])
        assert last.shape == (int(row["upright_height"]), int(row["upright_width"]), 3), path
        with av.open(str(path)) as container:
            from_start = list(itertools.islice(container.decode(video=0), count // 2 + 1))
        pixels = from_start[-1].to_ndarray(format="rgb24")
        np.testing.assert_array_equal(middle, np.rot90(pixels, from_start[0].rotation // 90), path)
