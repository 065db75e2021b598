"""Opens a video file, and finds the streams in it that could be the video."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO, cast

import av
from av.container import InputContainer
from av.stream import Disposition

from tftrain.data.packed import MediaFile, PackedFile
from tftrain.errors import UnreadableError

_PICTURE = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image


@contextlib.contextmanager
def open_video(path: MediaFile, *, probe: bool = True) -> Iterator[InputContainer]:
    """Opens a file that has a video stream. FFmpeg's errors in the block become our own."""
    try:
        source = _source_of(path)
        # The list keeps a playlist from reaching out to the network.
        options = {"protocol_whitelist": "file"}
        if not probe:  # FFmpeg would decode the first frame, only to learn what the header says.
            options["codec_whitelist"] = "none"
        with av.open(source, "r", metadata_errors="ignore", options=options) as container:
            if not container.streams.video:
                raise UnreadableError(f"{path}: it has no video stream")
            streams = video_streams(container)
            if not streams:
                raise UnreadableError(f"{path}: it has no video stream, only a cover picture")
            for stream in streams:
                if stream.codec_context is not None:
                    stream.codec_context.options = {}  # Those above are not for the decoder.
                    stream.thread_count = 1  # Files are decoded in parallel instead.
            yield container
    except FileNotFoundError:
        raise UnreadableError(f"{path}: the file is missing") from None
    except av.FFmpegError as error:
        raise UnreadableError(
            f"{path}: cut off, damaged or not a video ({error.strerror})"
        ) from None


def _source_of(path: MediaFile) -> str | BinaryIO:
    """Returns what FFmpeg opens. Of a file in a store, that is a local copy."""
    size = len(path.read_bytes()) if isinstance(path, PackedFile) else path.stat().st_size
    if not size:
        raise UnreadableError(f"{path}: the file is empty")
    # "file:" keeps a name with a colon from being read as a protocol.
    return path.open() if isinstance(path, PackedFile) else f"file:{os.fspath(path)}"


def video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Returns the video streams that are not marked as a cover or as thumbnails."""
    return [stream for stream in container.streams.video if not stream.disposition & _PICTURE]


def stream_at(container: InputContainer, place: int) -> av.VideoStream:
    """Returns the video stream that has this place among all streams of the file."""
    return cast(av.VideoStream, container.streams[place])
