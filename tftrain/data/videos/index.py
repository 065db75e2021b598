"""Lists a video's frames from its packets, once per file. Headers lie about counts and rates."""

import contextlib
import dataclasses
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from tftrain.data.images.decode import MAX_PIXELS
from tftrain.data.packed import MediaFile
from tftrain.data.videos.containers import open_video, stream_at, video_streams
from tftrain.data.videos.memo import Memo
from tftrain.errors import UnreadableError

_DEFAULT_FRAME_RATE = 25
_PROGRESSIVE = 1  # FFmpeg's field orders above this one are interlaced.
_MAX_FIELD_SPACING = 0.75  # In frames. The two fields of a frame are half a frame apart.


@dataclasses.dataclass(frozen=True, slots=True)
class Index:
    """What a file's packets say of its frames. Timestamps count ticks."""

    stream: int  # Its place among all streams of the file.
    other_streams: int  # How many more hold a video.
    frame_count: int
    seconds_per_tick: float
    frame_rate: float  # As the header has it.
    pixel_aspect: float  # A pixel's width over its height.
    has_field_packets: bool  # Whether a frame may take two packets.
    # The rest is set only if the timestamps can be trusted.
    packed_timestamps: bytes = b""
    packed_keyframes: bytes = b""
    seek_margin: int = 0  # How far before a keyframe's timestamp a seek must aim.
    needs_probe: bool = True  # False if the header alone sets up the decoder.

    @property
    def can_seek(self) -> bool:
        """Whether the timestamps can be trusted."""
        return bool(self.packed_timestamps)

    def timestamps(self) -> np.ndarray:
        """Returns the timestamp of each frame, in display order."""
        return _unpack(self.packed_timestamps)

    def keyframes(self) -> np.ndarray:
        """Returns the timestamps of the keyframes, rising."""
        return _unpack(self.packed_keyframes)


class _Packets(NamedTuple):
    """The timestamps of one stream's packets, in the order of the file."""

    shown: list[int | None]
    keyframes: list[int]
    keyframe_delays: set[int]  # From a keyframe's decoding to its display.


def index_of(path: MediaFile) -> Index:
    """Returns a file's index, from memory unless the file is new or has changed."""
    try:
        status = path.stat()
    except FileNotFoundError:
        raise UnreadableError(f"{path}: the file is missing") from None
    return _indices.get(path, version=(status.st_size, status.st_mtime_ns))


def _build_index(path: MediaFile) -> Index:
    with open_video(path) as container:
        packets_by_stream = _list_packets(container)
        # A cover that is not marked as one is a stream with a single packet.
        moving = [number for number, packets in packets_by_stream.items() if len(packets.shown) > 1]
        stream = stream_at(container, (moving or list(packets_by_stream))[0])
        _check_stream(path, stream, container.size or 0)
        packets = packets_by_stream[stream.index]
        index = Index(
            stream=stream.index,
            other_streams=max(len(moving) - 1, 0),
            frame_count=len(packets.shown),
            seconds_per_tick=float(stream.time_base or 1),
            frame_rate=float(stream.guessed_rate or stream.average_rate or _DEFAULT_FRAME_RATE),
            pixel_aspect=float(stream.sample_aspect_ratio or 1),
            has_field_packets=_has_field_packets(stream, packets.shown),
        )
        # AVI and raw streams store no display times, so FFmpeg guesses them.
        are_guessed = container.format.name == "avi" and stream.codec_context.has_b_frames
        is_h264_mp4 = "mp4" in container.format.name and stream.codec_context.name == "h264"
        seeks_by_decoding_time = container.format.name in ("mpeg", "mpegts")
    shown = _decodable(path, index, packets)
    if not shown:
        raise UnreadableError(f"{path}: its video stream has no frames")
    index = dataclasses.replace(index, frame_count=len(shown))
    timestamps = {timestamp for timestamp in shown if timestamp is not None}
    if are_guessed or len(timestamps) < len(shown) or not packets.keyframes:
        return index
    return dataclasses.replace(
        index,
        packed_timestamps=_pack(sorted(timestamps)),
        packed_keyframes=_pack(sorted(packets.keyframes)),
        seek_margin=max(packets.keyframe_delays, default=0) if seeks_by_decoding_time else 0,
        needs_probe=not is_h264_mp4,
    )


def _list_packets(container: InputContainer) -> dict[int, _Packets]:
    """Returns the packets of each video stream, by the stream's place in the file."""
    streams = video_streams(container)
    packets_by_stream = {stream.index: _Packets([], [], set()) for stream in streams}
    for packet in container.demux(streams):
        packets = packets_by_stream[packet.stream.index]
        if packet.is_keyframe and packet.pts is not None:
            packets.keyframes.append(packet.pts)
            if packet.dts is not None:
                packets.keyframe_delays.add(packet.pts - packet.dts)
        if packet.size and not packet.is_discard:
            packets.shown.append(packet.pts)
    return packets_by_stream


def _check_stream(path: MediaFile, stream: av.VideoStream, file_bytes: int) -> None:
    if stream.codec_context is None:
        raise UnreadableError(f"{path}: there is no decoder for its video stream")
    if stream.width * stream.height > MAX_PIXELS:
        raise UnreadableError(
            f"{path}: a frame has more than {MAX_PIXELS:,} pixels, which is the limit"
        )
    entries = stream.index_entries  # The container's own index.
    if len(entries):
        last = entries[len(entries) - 1]
        if last.pos + last.size > file_bytes:
            raise UnreadableError(f"{path}: the file is cut off")


def _has_field_packets(stream: av.VideoStream, shown: list[int | None]) -> bool:
    """Whether it may be H.264 with a packet for each half of a frame, as camcorders write it."""
    codec = stream.codec_context
    if codec.name != "h264" or codec.field_order <= _PROGRESSIVE or len(shown) < 2:
        return False
    if None in shown or not codec.framerate or not stream.time_base:
        return True
    closest = int(np.diff(np.sort(np.array(shown))).min())
    return closest * stream.time_base * codec.framerate < _MAX_FIELD_SPACING


def _decodable(path: MediaFile, index: Index, packets: _Packets) -> list[int | None]:
    """Returns the timestamps of the frames. Where packets may not be frames, the decoder says."""
    if index.has_field_packets:
        with open_video(path) as container:
            return [frame.pts for frame in container.decode(stream_at(container, index.stream))]
    timestamps = [timestamp for timestamp in packets.shown if timestamp is not None]
    is_timed = len(timestamps) == len(packets.shown) and timestamps and packets.keyframes
    if not is_timed or min(timestamps) >= packets.keyframes[0]:
        return packets.shown
    # A recording that was cut at any byte begins with frames that depend on lost ones.
    first = None
    with open_video(path) as container, contextlib.suppress(av.FFmpegError):
        first = next(container.decode(stream_at(container, index.stream)), None)
    if first is None or first.pts is None:
        return packets.shown
    start = min(first.pts, packets.keyframes[0])
    return [timestamp for timestamp in timestamps if timestamp >= start]


def _pack(timestamps: Sequence[int]) -> bytes:
    """The steps between timestamps repeat, so they compress to next to nothing."""
    return zlib.compress(np.diff(np.array(timestamps, np.int64), prepend=0).tobytes())


def _unpack(packed: bytes) -> np.ndarray:
    return np.frombuffer(zlib.decompress(packed), np.int64).cumsum()


_indices = Memo(_build_index, lambda index: len(index.packed_timestamps + index.packed_keyframes))
