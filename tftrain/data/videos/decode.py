"""Decodes chosen frames of a video file, seeking where its timestamps can be trusted."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import cast

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from tftrain import runtime
from tftrain.console import log
from tftrain.data.packed import MediaFile
from tftrain.data.videos import geometry
from tftrain.data.videos.containers import open_video, stream_at
from tftrain.data.videos.index import Index, index_of
from tftrain.errors import UnreadableError

Transform = Callable[[np.ndarray], np.ndarray]

_TIME_TOLERANCE = 1e-3  # In seconds. Some containers round times to milliseconds.
# Some encoders end a stream with a packet or two that hold no picture.
_EMPTY_LAST_PACKETS = 2


def count_frames(path: MediaFile) -> int:
    """Returns the number of frames, by the file's packets and not by its header."""
    return index_of(path).frame_count


def duration(path: MediaFile, *, exact: bool) -> float:
    """Returns the length in seconds. Without `exact` the header's will do, which saves a pass."""
    if not exact:
        with open_video(path) as container:
            if container.duration:
                return container.duration / av.time_base
    return float(frame_starts(path)[-1])


def frame_at(path: MediaFile, second: float) -> int:
    """Returns the number of the frame that is on the screen, this long after the first one."""
    index = index_of(path)
    second = second + _TIME_TOLERANCE
    if not index.can_seek:
        return int(second * index.frame_rate)
    timestamps = index.timestamps()
    timestamp = timestamps[0] + int(second / index.seconds_per_tick)
    return int(np.searchsorted(timestamps, timestamp, "right")) - 1


def read_frames(
    path: MediaFile,
    numbers: Sequence[int],
    transform: Transform = lambda frame: frame,
    *,
    square_pixels: bool = False,
) -> list[np.ndarray]:
    """Returns upright RGB frames by their number, from 0, in any order and with repeats.

    Args:
        path: The video.
        numbers: The frames.
        transform: Runs on each as soon as it is decoded, so full-size frames never pile up.
        square_pixels: Whether frames get the shape that a player shows, and not the stored one.

    Raises:
        UnreadableError: The file is missing, damaged or not a video.
    """
    runtime.keep_decoder_buffers()
    index = index_of(path)
    convert = _converter(path, index, transform, square_pixels=square_pixels)
    wanted = sorted(set(numbers))
    converted = ((number, convert(frame)) for number, frame in _decode(path, index, wanted))
    try:
        pixels = _gather(wanted, converted)
    except av.FFmpegError as error:
        raise UnreadableError(f"{path}: a frame cannot be converted ({error.strerror})") from None
    return [pixels[number] for number in numbers]


def stream_frames(
    path: MediaFile, wanted: Iterable[int], transform: Transform, *, square_pixels: bool
) -> Generator[np.ndarray, None, None]:
    """Yields what `read_frames` returns, for rising numbers, from one pass that never seeks.

    Where frames do not decode, the next one that does stands in for them, with a warning.
    """
    runtime.keep_decoder_buffers()
    index = index_of(path)
    convert = _converter(path, index, transform, square_pixels=square_pixels)
    with open_video(path) as container:
        walk = _by_timestamps if index.can_seek else _by_counting
        for _, frame in walk(path, container, index, wanted):
            yield convert(frame)


def frame_starts(path: MediaFile) -> np.ndarray:
    """Returns the second at which each frame comes on the screen, and then that of the end."""
    index = index_of(path)
    if not index.can_seek:
        return np.arange(index.frame_count + 1) / index.frame_rate
    timestamps = index.timestamps()
    starts = (timestamps - timestamps[0]) * index.seconds_per_tick
    return np.append(starts, starts[-1] + 1 / index.frame_rate)


def _converter(
    path: MediaFile, index: Index, transform: Transform, *, square_pixels: bool
) -> Callable[[av.VideoFrame], np.ndarray]:
    stretch = geometry.stretch_for(path, index.pixel_aspect) if square_pixels else 1
    reformatter = VideoReformatter()  # It keeps its tables from frame to frame.

    def convert(frame: av.VideoFrame) -> np.ndarray:
        # The pixel aspect ratio is that of the stored frame, so it applies before the rotation.
        width = max(round(frame.width * stretch), 1)
        rgb = reformatter.reformat(frame, width=width, format="rgb24", threads=1)
        return transform(geometry.upright(rgb.to_ndarray(), frame))

    return convert


def _gather(wanted: list[int], frames: Iterable[tuple[int, np.ndarray]]) -> dict[int, np.ndarray]:
    """Copies the frames into one array as they come, and returns its rows by their numbers.

    Keeping each small array would fragment glibc's heap. It would pin the hole that a full-size
    frame has left, which is a few bytes too small for the next frame once that is aligned.
    """
    rows = {number: row for row, number in enumerate(wanted)}
    block = None
    of_other_shapes = {}  # A video may change its size midway.
    for number, frame in frames:
        pixels = np.asarray(frame)
        if block is None:
            block = np.empty((len(wanted), *pixels.shape), pixels.dtype)
        if pixels.shape == block.shape[1:]:
            block[rows[number]] = pixels
        else:
            of_other_shapes[number] = pixels
    if block is None:
        return {}
    return dict(zip(wanted, block, strict=True)) | of_other_shapes


def _decode(
    path: MediaFile, index: Index, wanted: list[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yields the wanted frames with their numbers. If seeking fails midway, all come again."""
    found = 0
    if index.can_seek:
        with (
            open_video(path, probe=index.needs_probe) as container,
            contextlib.suppress(av.FFmpegError),
        ):
            for number, frame in _by_seeking(container, index, wanted):
                found += 1
                yield number, frame
    if found < len(wanted):
        with open_video(path) as container:
            yield from _by_counting(path, container, index, wanted)


def _by_seeking(
    container: InputContainer, index: Index, wanted: list[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yields the wanted frames, each decoded from its keyframe, with their numbers.

    It stops short if a frame is not where the index has it.
    """
    stream = stream_at(container, index.stream)
    timestamps = index.timestamps()[wanted].tolist()
    keyframes = index.keyframes()
    # The last keyframe that is not after each frame, or else the first one.
    starts = keyframes[(np.searchsorted(keyframes, timestamps, "right") - 1).clip(0)].tolist()
    frames = _decode_towards(container.demux(stream), stream, index, set(timestamps))
    reached = int(keyframes[0])
    for number, timestamp, keyframe in zip(wanted, timestamps, starts, strict=True):
        if keyframe > reached:
            container.seek(keyframe - index.seek_margin, stream=stream)
            # Without a table of keyframes, a seek lands on any packet.
            packets = itertools.dropwhile(
                lambda packet: not packet.is_keyframe, container.demux(stream)
            )
            remaining = {later for later in timestamps if later >= timestamp}
            frames = _decode_towards(packets, stream, index, remaining)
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


def _decode_towards(
    packets: Iterable[av.Packet], stream: av.VideoStream, index: Index, waiting: set[int]
) -> Iterator[av.VideoFrame]:
    """Decodes until the frames with these timestamps are out.

    H.264 marks the frames that no other depends on. Those that are not wanted are skipped.
    """
    codec = stream.codec_context
    for packet in packets:
        if index.has_field_packets:  # A timestamp does not tell which frame a second field is of.
            yield from codec.decode(packet)
            continue
        if codec.name == "h264":
            codec.skip_frame = "DEFAULT" if packet.pts in waiting else "NONREF"
        waiting.discard(packet.pts)
        yield from codec.decode(packet)
        if not waiting and packet.size:
            yield from codec.decode(None)  # It holds frames back until it is told of the end.
            return


def _by_timestamps(
    path: MediaFile, container: InputContainer, index: Index, wanted: Iterable[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Does what `_by_counting` does, but a lost frame does not shift those after it."""
    timestamps = index.timestamps()
    frames = _past_damage(container.demux(stream_at(container, index.stream)))
    count = 0  # Of the frames up to the last one that was decoded, with those that are lost.
    has_warned = False
    frame = None
    for number in wanted:
        while count <= number and (following := next(frames, None)):
            frame = following
            place = count if frame.pts is None else int(np.searchsorted(timestamps, frame.pts))
            if place > count and not has_warned:
                has_warned = True
                second = (timestamps[count] - timestamps[0]) * index.seconds_per_tick
                log.warning("%s", f"{path}: it is damaged at {second:.1f} s, and frames are lost.")
            count = max(count, place + 1)
        yield number, _unless_cut_off(path, index, frame, count, number)


def _past_damage(packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame]:
    for packet in packets:
        with contextlib.suppress(av.InvalidDataError):
            yield from cast(list[av.VideoFrame], packet.decode())


def _by_counting(
    path: MediaFile, container: InputContainer, index: Index, wanted: Iterable[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yields the wanted frames, decoded from the file's start, with their rising numbers."""
    frames = container.decode(stream_at(container, index.stream))
    count = 0
    frame = None
    for number in wanted:
        for frame in itertools.islice(frames, number + 1 - count):  # noqa: B007, as it is yielded.
            count += 1
        yield number, _unless_cut_off(path, index, frame, count, number)


def _unless_cut_off(
    path: MediaFile, index: Index, last: av.VideoFrame | None, count: int, number: int
) -> av.VideoFrame:
    """Returns the last of `count` decoded frames, which stands in for empty packets after it."""
    if last is None or count <= min(number, index.frame_count - _EMPTY_LAST_PACKETS - 1):
        raise UnreadableError(
            f"{path}: cut off or damaged: {count} of {index.frame_count} frames decode"
        )
    return last
