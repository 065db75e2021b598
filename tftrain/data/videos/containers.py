"""Opens a video file, and finds the streams in it that could be the video."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import av
from av.container import InputContainer
from av.stream import Disposition

from tftrain.errors import UnreadableError

_PICTURE = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image


@contextlib.contextmanager
def open_video(path: Path, *, probe: bool = True) -> Iterator[InputContainer]:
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


def video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Returns the video streams that are not marked as a cover or as thumbnails."""
    return [stream for stream in container.streams.video if not stream.disposition & _PICTURE]


def stream_at(container: InputContainer, place: int) -> av.VideoStream:
    """Returns the video stream that has this place among all streams of the file."""
    return cast(av.VideoStream, container.streams[place])
