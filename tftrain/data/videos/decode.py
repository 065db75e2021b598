"""Decodes chosen frames of a video file, seeking where its timestamps can be trusted."""

import bisect
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from tftrain import runtime
from tftrain.errors import UnreadableError

Transform = Callable[[np.ndarray], np.ndarray]

_INDEXED_FILES = 4096
# Some encoders end a stream with a packet or two that hold no picture.
_EMPTY_LAST_PACKETS = 2


@dataclasses.dataclass(frozen=True)
class _Index:
    frames: int
    times: np.ndarray | None  # Each frame's timestamp, in display order, if the file has them.
    keyframes: list[int]  # Timestamps, rising.
    tick: float  # Seconds per unit of a timestamp.
    rate: float  # Frames per second, as the header has it.
    needs_probe: bool = True


def count_frames(path: Path) -> int:
    return _index(path).frames


def duration(path: Path, exact: bool) -> float:
    """In seconds. Without `exact`, a header's word will do, which saves a pass over the file."""
    if not exact:
        with _open(path) as container:
            if container.duration:
                return container.duration / av.time_base
    index = _index(path)
    if index.times is None:
        return index.frames / index.rate
    return float(index.times[-1] - index.times[0]) * index.tick + 1 / index.rate


def frame_at(path: Path, second: float) -> int:
    """The number of the frame that is on the screen then, counted from the first frame's time."""
    index, second = _index(path), second + 1e-3  # Some containers round times to milliseconds.
    if index.times is None:
        return int(second * index.rate)
    return int(np.searchsorted(index.times, index.times[0] + int(second / index.tick), "right")) - 1


def read_frames(
    path: Path, numbers: Sequence[int], transform: Transform = lambda frame: frame
) -> list[np.ndarray]:
    """Returns upright RGB frames by their number, from 0, in any order and with repeats.

    `transform` runs on each as soon as it is decoded, so full-size frames never pile up.
    """
    runtime.keep_decoder_buffers()
    index = _index(path)
    wanted = sorted(set(numbers))
    converter = VideoReformatter()  # It keeps its tables from frame to frame.

    def convert(frame: av.VideoFrame) -> np.ndarray:
        pixels = converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
        turns = round(frame.rotation / 90) % 4
        return transform(np.ascontiguousarray(np.rot90(pixels, turns)) if turns else pixels)

    found = {}
    if index.times is not None:
        with _open(path, index.needs_probe) as container, contextlib.suppress(av.FFmpegError):
            for number, frame in _by_seeking(container, index, wanted):
                found[number] = convert(frame)
    if len(found) < len(wanted):
        with _open(path) as container:
            found = {n: convert(frame) for n, frame in _by_counting(path, container, index, wanted)}
    return [found[number] for number in numbers]


@contextlib.contextmanager
def _open(path: Path, probe: bool = True) -> Iterator[InputContainer]:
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
            if container.streams.video[0].codec_context is None:
                raise UnreadableError(f"{path}: there is no decoder for its video stream")
            container.streams.video[0].codec_context.options = {}
            container.streams.video[0].thread_count = 1  # Files are decoded in parallel instead.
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
def _build_index(path: Path, size: int, _modified: int) -> _Index:
    """Lists the packets without decoding them. Headers lie about frame counts and rates."""
    times, keyframes = [], []
    with _open(path) as container:
        stream = container.streams.video[0]
        entries = stream.index_entries
        if len(entries) and entries[len(entries) - 1].pos + entries[len(entries) - 1].size > size:
            raise UnreadableError(f"{path}: the file is cut off")
        for packet in container.demux(stream):
            if packet.is_keyframe and packet.pts is not None:
                keyframes.append(packet.pts)
            if packet.size and not packet.is_discard:
                times.append(packet.pts)
        # AVI and bare streams store no display times, so FFmpeg guesses them.
        guessed = container.format.name == "avi" and stream.codec_context.has_b_frames
        is_described = "mp4" in container.format.name and stream.codec_context.name == "h264"
        clock = (
            float(stream.time_base or 1),
            float(stream.guessed_rate or stream.average_rate or 25),
        )
    if not times:
        raise UnreadableError(f"{path}: its video stream has no frames")
    if guessed or None in times or len(set(times)) < len(times) or not keyframes:
        return _Index(len(times), None, [], *clock)
    return _Index(len(times), np.sort(np.array(times)), sorted(keyframes), *clock, not is_described)


def _by_seeking(
    container: InputContainer, index: _Index, wanted: list[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Stops short if a frame is not where the index has it."""
    assert index.times is not None
    stream = container.streams.video[0]
    times = index.times[wanted].tolist()
    frames = _decode_towards(container, set(times))
    reached = index.keyframes[0]
    for number, time in zip(wanted, times, strict=True):
        keyframe = index.keyframes[max(bisect.bisect_right(index.keyframes, time) - 1, 0)]
        if keyframe > reached:
            container.seek(keyframe, stream=stream)
            frames = _decode_towards(container, {later for later in times if later >= time})
        frame = next((each for each in frames if each.pts is None or each.pts >= time), None)
        if frame is None or frame.pts != time:
            return
        reached = time
        yield number, frame


def _decode_towards(container: InputContainer, waiting: set[int]) -> Iterator[av.VideoFrame]:
    """Decodes until the frames at these times are out.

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
    waiting = wanted[::-1]
    count, frame = 0, None
    for count, frame in enumerate(container.decode(video=0), 1):
        if count - 1 == waiting[-1]:
            yield waiting.pop(), frame
            if not waiting:
                return
    if frame is None or count < index.frames - _EMPTY_LAST_PACKETS:
        raise UnreadableError(
            f"{path}: cut off or damaged: {count} of {index.frames} frames decode"
        )
    for number in waiting:
        yield number, frame


def write_video(path: Path, frames: Iterable[np.ndarray], rate: int = 25) -> None:
    """Encodes RGB frames as H.264, to the same pixels on every run."""
    with av.open(str(path), "w") as container:
        options = {"preset": "veryfast", "crf": "20", "threads": "1"}
        stream = container.add_stream("libx264", rate, options)
        for number, frame in enumerate(frames):
            if not number:
                stream.height, stream.width = frame.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
