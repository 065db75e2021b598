"""Decodes chosen frames of a video file, seeking where its timestamps can be trusted."""

import bisect
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from tftrain import runtime
from tftrain.errors import UnreadableError

Transform = Callable[[np.ndarray], np.ndarray]

_INDEXED_FILES = 4096
_DEFAULT_FRAME_RATE = 25
_TIME_TOLERANCE = 1e-3  # In seconds. Some containers round times to milliseconds.
# Some encoders end a stream with a packet or two that hold no picture.
_EMPTY_LAST_PACKETS = 2


@dataclasses.dataclass(frozen=True)
class _Index:
    """What a file's packets say of its frames. Timestamps count ticks."""

    frame_count: int
    seconds_per_tick: float
    frame_rate: float  # As the header has it.
    timestamps: np.ndarray | None = None  # Of each frame, in display order, if they can be trusted.
    keyframes: Sequence[int] = ()  # Their timestamps, rising.
    needs_probe: bool = True  # False if the header alone sets up the decoder.

    def keyframe_for(self, timestamp: int) -> int:
        """Returns the last keyframe that is not after the timestamp, or else the first one."""
        following = bisect.bisect_right(self.keyframes, timestamp)
        return self.keyframes[max(following - 1, 0)]


def count_frames(path: Path) -> int:
    """Returns the number of frames, by the file's packets and not by its header."""
    return _index(path).frame_count


def duration(path: Path, *, exact: bool) -> float:
    """Returns the length in seconds. Without `exact` the header's will do, which saves a pass."""
    if not exact:
        with _open(path) as container:
            if container.duration:
                return container.duration / av.time_base
    index = _index(path)
    if index.timestamps is None:
        return index.frame_count / index.frame_rate
    last_frame_start = float(index.timestamps[-1] - index.timestamps[0]) * index.seconds_per_tick
    return last_frame_start + 1 / index.frame_rate


def frame_at(path: Path, second: float) -> int:
    """Returns the number of the frame that is on the screen, this long after the first one."""
    index = _index(path)
    second = second + _TIME_TOLERANCE
    if index.timestamps is None:
        return int(second * index.frame_rate)
    timestamp = index.timestamps[0] + int(second / index.seconds_per_tick)
    return int(np.searchsorted(index.timestamps, timestamp, "right")) - 1


def read_frames(
    path: Path, numbers: Sequence[int], transform: Transform = lambda frame: frame
) -> list[np.ndarray]:
    """Returns upright RGB frames by their number, from 0, in any order and with repeats.

    `transform` runs on each as soon as it is decoded, so full-size frames never pile up.

    Raises:
        UnreadableError: The file is missing, damaged or not a video.
    """
    runtime.keep_decoder_buffers()
    index = _index(path)
    wanted = sorted(set(numbers))
    converter = VideoReformatter()  # It keeps its tables from frame to frame.

    def convert(frame: av.VideoFrame) -> np.ndarray:
        pixels: np.ndarray = converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
        quarter_rotations = round(frame.rotation / 90) % 4
        if quarter_rotations:
            pixels = np.ascontiguousarray(np.rot90(pixels, quarter_rotations))
        return transform(pixels)

    decoded = {}
    if index.timestamps is not None:
        with _open(path, probe=index.needs_probe) as container, contextlib.suppress(av.FFmpegError):
            for number, frame in _by_seeking(container, index, wanted):
                decoded[number] = convert(frame)
    if len(decoded) < len(wanted):
        with _open(path) as container:
            for number, frame in _by_counting(path, container, index, wanted):
                decoded[number] = convert(frame)
    return [decoded[number] for number in numbers]


@contextlib.contextmanager
def _open(path: Path, *, probe: bool = True) -> Iterator[InputContainer]:
    """Opens a file that has a video stream. FFmpeg's errors in the block become our own."""
    try:
        if not path.stat().st_size:
            raise UnreadableError(f"{path}: the file is empty")
        # "file:" keeps a name with a colon from being read as a protocol, and the list keeps a
        # playlist from reaching out to the network.
        options = {"protocol_whitelist": "file"}
        if not probe:  # FFmpeg would decode the first frame, only to learn what the header says.
            options["codec_whitelist"] = "none"
        with av.open(f"file:{path}", metadata_errors="ignore", options=options) as container:
            if not container.streams.video:
                raise UnreadableError(f"{path}: it has no video stream")
            stream = container.streams.video[0]
            if stream.codec_context is None:
                raise UnreadableError(f"{path}: there is no decoder for its video stream")
            stream.codec_context.options = {}  # The options above are not for the decoder.
            stream.thread_count = 1  # Files are decoded in parallel instead.
            yield container
    except FileNotFoundError:
        raise UnreadableError(f"{path}: the file is missing") from None
    except av.FFmpegError as error:
        raise UnreadableError(
            f"{path}: cut off, damaged or not a video ({error.strerror})"
        ) from None


def _index(path: Path) -> _Index:
    try:
        status = path.stat()
    except FileNotFoundError:
        raise UnreadableError(f"{path}: the file is missing") from None
    return _build_index(path, status.st_size, status.st_mtime_ns)


@functools.lru_cache(maxsize=_INDEXED_FILES)
def _build_index(path: Path, file_size: int, _modified: int) -> _Index:
    """Lists the packets without decoding them. Headers lie about frame counts and rates."""
    timestamps = []
    keyframes = []
    with _open(path) as container:
        stream = container.streams.video[0]
        if _promised_size(stream) > file_size:
            raise UnreadableError(f"{path}: the file is cut off")
        for packet in container.demux(stream):
            if packet.is_keyframe and packet.pts is not None:
                keyframes.append(packet.pts)
            if packet.size and not packet.is_discard:
                timestamps.append(packet.pts)
        # AVI and raw streams store no display times, so FFmpeg guesses them.
        are_guessed = container.format.name == "avi" and stream.codec_context.has_b_frames
        is_h264_mp4 = "mp4" in container.format.name and stream.codec_context.name == "h264"
        index = _Index(
            frame_count=len(timestamps),
            seconds_per_tick=float(stream.time_base or 1),
            frame_rate=float(stream.guessed_rate or stream.average_rate or _DEFAULT_FRAME_RATE),
        )
    if not timestamps:
        raise UnreadableError(f"{path}: its video stream has no frames")
    has_repeats = len(set(timestamps)) < len(timestamps)
    if are_guessed or None in timestamps or has_repeats or not keyframes:
        return index
    return dataclasses.replace(
        index,
        timestamps=np.sort(np.array(timestamps)),
        keyframes=sorted(keyframes),
        needs_probe=not is_h264_mp4,
    )


def _promised_size(stream: av.VideoStream) -> int:
    """Returns the byte at which the container's own index has the stream end, or else 0."""
    entries = stream.index_entries
    if not len(entries):
        return 0
    last = entries[len(entries) - 1]
    return last.pos + last.size


def _by_seeking(
    container: InputContainer, index: _Index, wanted: list[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yields the wanted frames, each decoded from its keyframe, with their numbers.

    It stops short if a frame is not where the index has it.
    """
    assert index.timestamps is not None
    stream = container.streams.video[0]
    timestamps = index.timestamps[wanted].tolist()
    frames = _decode_towards(container, set(timestamps))
    reached = index.keyframes[0]
    for number, timestamp in zip(wanted, timestamps, strict=True):
        keyframe = index.keyframe_for(timestamp)
        if keyframe > reached:
            container.seek(keyframe, stream=stream)
            remaining = {later for later in timestamps if later >= timestamp}
            frames = _decode_towards(container, remaining)
        frame = _advance_to(frames, timestamp)
        if frame is None:
            return
        reached = timestamp
        yield number, frame


def _advance_to(frames: Iterator[av.VideoFrame], timestamp: int) -> av.VideoFrame | None:
    """Returns the frame with this timestamp, or None as soon as it cannot come any more."""
    for frame in frames:
        if frame.pts == timestamp:
            return frame
        if frame.pts is None or frame.pts > timestamp:
            break
    return None


def _decode_towards(container: InputContainer, waiting: set[int]) -> Iterator[av.VideoFrame]:
    """Decodes until the frames with these timestamps are out.

    H.264 marks the frames that no other depends on. Those that are not wanted are skipped.
    """
    codec = container.streams.video[0].codec_context
    for packet in container.demux(video=0):
        if codec.name == "h264":
            codec.skip_frame = "DEFAULT" if packet.pts in waiting else "NONREF"
        waiting.discard(packet.pts)
        yield from packet.decode()
        if not waiting and packet.size:
            yield from codec.decode(None)  # It holds frames back until it is told of the end.
            return


def _by_counting(
    path: Path, container: InputContainer, index: _Index, wanted: list[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yields the wanted frames, decoded from the file's start, with their numbers."""
    waiting = wanted[::-1]
    count = 0
    frame = None
    for number, frame in enumerate(container.decode(video=0)):
        count = number + 1
        if number == waiting[-1]:
            yield waiting.pop(), frame
            if not waiting:
                return
    if frame is None or count < index.frame_count - _EMPTY_LAST_PACKETS:
        raise UnreadableError(
            f"{path}: cut off or damaged: {count} of {index.frame_count} frames decode"
        )
    # The last picture stands in for the empty packets after it.
    for number in waiting:
        yield number, frame
