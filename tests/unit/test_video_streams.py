"""Which stream of a file is read, in what shape, and what is remembered of it."""

import fractions
import io
import pickle
import struct
import weakref

import av
import numpy as np
import pytest
from PIL import Image

from tests.field_coded_video import write_field_coded
from tests.numbered_videos import RATE, number_in, numbered_frame, write_numbered
from tftrain import UnreadableError
from tftrain.data.transforms import resize
from tftrain.data.videos import decode, index, memo
from tftrain.data.videos.frame_cache import FrameCache

LOPSIDED = numbered_frame(3)
LOPSIDED[:8] = 0  # So that top and bottom differ, as left and right do.


def add_stream(output, codec="libx264", pixel_format="yuv420p"):
    options = {"threads": "1", "preset": "ultrafast"} if codec == "libx264" else {"threads": "1"}
    return output.add_stream(codec, RATE, options, width=64, height=32, pix_fmt=pixel_format)


def encode(output, stream, numbers):
    for number in numbers:
        output.mux(stream.encode(av.VideoFrame.from_ndarray(numbered_frame(number), "rgb24")))
    output.mux(stream.encode())


def with_cover_first(path):
    """Puts cover art before the tracks of an MP4 file, as taggers do."""

    def box(kind, content):
        return struct.pack(">I4s", len(content) + 8, kind) + content

    jpeg = io.BytesIO()
    Image.fromarray(numbered_frame(200)).save(jpeg, "jpeg")
    cover = box(b"covr", box(b"data", struct.pack(">II", 13, 0) + jpeg.getvalue()))
    handler = box(b"hdlr", bytes(8) + b"mdirappl" + bytes(9))
    tags = box(b"udta", box(b"meta", bytes(4) + handler + box(b"ilst", cover)))
    data = path.read_bytes()
    start = data.rindex(b"moov")
    path.write_bytes(data[: start - 4] + box(b"moov", tags + data[start + 4 :]))
    return path


def test_cover_art_is_passed_over(tmp_path):
    path = with_cover_first(write_numbered(tmp_path / "a.mp4", count=20))
    assert decode.count_frames(path) == 20
    assert decode.read_frames(path, [19, 0], number_in) == [19, 0]
    assert decode.duration(path, exact=True) == pytest.approx(20 / RATE)
    assert decode.frame_at(path, 10 / RATE) == 10


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_the_first_stream_that_moves_is_read(tmp_path, name):
    with av.open(tmp_path / name, "w") as output:
        streams = [add_stream(output, "mjpeg", "yuvj420p"), add_stream(output), add_stream(output)]
        for stream, numbers in zip(streams, ([200], range(5), range(50, 58)), strict=True):
            encode(output, stream, numbers)
    assert decode.count_frames(tmp_path / name) == 5
    assert decode.read_frames(tmp_path / name, [4, 0], number_in) == [4, 0]
    assert index.index_of(tmp_path / name).other_streams == 1


def test_sound_with_a_cover_is_no_video(tmp_path):
    with av.open(tmp_path / "song.mp4", "w") as output:
        stream = output.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 1024), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        output.mux(stream.encode(silence) + stream.encode())
    with pytest.raises(UnreadableError, match="only a cover picture"):
        decode.duration(with_cover_first(tmp_path / "song.mp4"), exact=False)


def write_shaped(path, pixel_aspect=1, degrees=0, mirrored=False):
    with av.open(path, "w") as output:
        stream = add_stream(output)
        stream.codec_context.sample_aspect_ratio = fractions.Fraction(pixel_aspect)
        if degrees or mirrored:
            stream.set_display_rotation(degrees, hflip=mirrored)
        output.mux(stream.encode(av.VideoFrame.from_ndarray(LOPSIDED, "rgb24")))
        output.mux(stream.encode())
    return path


def read_at(path, size):
    (frame,) = FrameCache(path.parent, size, gigabytes=0).read(path, [0])
    return frame


@pytest.mark.parametrize(
    ("name", "pixel_aspect", "degrees", "shape"),
    [
        ("a.mp4", "2", 0, (32, 128)),
        ("a.ts", "1/2", 0, (32, 32)),
        ("a.mkv", "3/2", 0, (32, 96)),
        ("a.mov", "2", 90, (128, 32)),
        ("a.mp4", "129/128", 0, (32, 64)),
    ],
)
def test_a_frame_has_the_shape_that_a_player_shows(tmp_path, name, pixel_aspect, degrees, shape):
    frame = read_at(write_shaped(tmp_path / name, pixel_aspect, degrees), [32])
    assert frame.shape[:2] == shape
    assert number_in(np.rot90(frame, -degrees // 90)) == 3


def test_the_containers_pixel_aspect_ratio_wins_over_the_streams(tmp_path):
    path = write_shaped(tmp_path / "a.mp4", pixel_aspect=2)
    before, after = (b"pasp" + struct.pack(">II", width, 1) for width in (2, 3))
    path.write_bytes(path.read_bytes().replace(before, after))
    assert read_at(path, [32]).shape == (32, 192, 3)


def test_an_absurd_pixel_aspect_ratio_is_refused_only_where_it_counts(tmp_path):
    path = write_shaped(tmp_path / "a.mp4", pixel_aspect=16)
    with pytest.raises(UnreadableError, match=r"a\.mp4: its pixel aspect ratio is 16"):
        read_at(path, [32])
    (stored,) = decode.read_frames(path, [0])
    np.testing.assert_array_equal(read_at(path, [20, 20]), resize(stored, 20, 20))


@pytest.mark.parametrize("degrees", [0, 90, 180])
def test_a_mirrored_video_is_shown_mirrored(tmp_path, degrees):
    frame = read_at(write_shaped(tmp_path / "a.mp4", degrees=degrees, mirrored=True), [32])
    shown = np.rot90(LOPSIDED, degrees // 90)[:, ::-1]
    assert np.abs(frame.astype(int) - shown).mean() < 5


def test_a_frame_of_too_many_pixels_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "MAX_PIXELS", 2000)
    with pytest.raises(UnreadableError, match="more than 2,000 pixels"):
        decode.count_frames(write_shaped(tmp_path / "a.mp4"))


def test_a_gif_that_stores_only_what_changes_is_read_frame_for_frame(tmp_path):
    first, *rest = [Image.fromarray(numbered_frame(number)) for number in range(9)]
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=[40, 0, 300] * 3)
    assert decode.count_frames(tmp_path / "a.gif") == 9
    for number in (8, 3, 0):
        (frame,) = decode.read_frames(tmp_path / "a.gif", [number])
        np.testing.assert_array_equal(frame, numbered_frame(number))


def test_the_two_fields_of_a_camcorders_frame_are_one_frame(tmp_path):
    path = write_field_coded(tmp_path / "00001.MTS", count=10)
    assert decode.count_frames(path) == 10
    assert decode.frame_at(path, 6 / RATE) == 6
    for number in (9, 4, 0):
        (frame,) = decode.read_frames(path, [number])
        assert np.abs(frame.astype(int) - numbered_frame(number)).max() < 5


def test_a_recording_that_was_cut_starts_at_its_first_whole_frame(tmp_path, monkeypatch):
    settings = {"x264-params": "scenecut=0"}
    path = write_numbered(tmp_path / "a.m2ts", count=36, codec_options=settings)
    with av.open(path) as container:
        cut = [packet.pos for packet in container.demux()][5]
    path.write_bytes(path.read_bytes()[cut:])
    monkeypatch.delattr(decode, "_by_counting")  # It would hide a seek that lands too late.
    assert decode.count_frames(path) == 24
    for number in (0, 12, 23):
        assert decode.read_frames(path, [number], number_in) == [12 + number]


def test_no_array_of_a_frame_outlives_the_next_frame(tmp_path):
    # Small arrays that stay among the decoder's large ones fragment the heap.
    alive = []

    def shrink(frame):
        assert sum(reference() is not None for reference in alive) <= 1
        small = frame[::4, ::4].copy()
        alive.append(weakref.ref(small))
        return small

    frames = decode.read_frames(write_numbered(tmp_path / "a.mp4", count=6), range(6), shrink)
    assert [number_in(frame) for frame in frames] == list(range(6))


def test_frames_may_change_their_size_midway(tmp_path):
    small = write_numbered(tmp_path / "a.h264", count=2).read_bytes()
    large = write_numbered(tmp_path / "b.h264", count=2, size=(64, 64)).read_bytes()
    (tmp_path / "both.h264").write_bytes(small + large)
    frames = decode.read_frames(tmp_path / "both.h264", range(4))
    assert [frame.shape[0] for frame in frames] == [32, 32, 64, 64]


def test_each_of_many_clips_is_listed_once(tmp_path):
    listed = []
    paths = [tmp_path / f"{number}.mp4" for number in range(5000)]
    known = memo.Memo(listed.append, packed_bytes=lambda value: 100)
    for path in paths + paths:
        known.get(path, version=0)
    assert listed == paths


def test_past_the_bound_the_clip_that_was_used_longest_ago_is_forgotten(monkeypatch):
    monkeypatch.setattr(memo, "MAX_BYTES", 25_000)
    listed = []
    known = memo.Memo(listed.append, packed_bytes=lambda value: 10_000)
    for name in "abacab":
        known.get(name, version=0)
    assert listed == list("abcb")


def test_an_index_takes_under_a_kilobyte(tmp_path):
    path = write_numbered(tmp_path / "a.mp4", count=300, codec="mpeg4", size=(16, 16))
    found = index.index_of(path)
    assert len(found.timestamps()) == 300
    assert len(pickle.dumps(found)) < 1000
