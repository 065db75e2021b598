"""Writes videos whose frames show their own number, and reads the numbers back."""

import fractions

import av
import numpy as np

RATE = 25
_BITS = 8


def numbered_frame(number):
    """Returns uint8 [32, 64, 3] with eight upright bars that spell the number in binary."""
    bits = (number >> np.arange(_BITS)) & 1
    frame = np.zeros((32, 64, 3), np.uint8)
    frame[:, bits.repeat(64 // _BITS) == 1] = 255
    return frame


def number_in(frame):
    """Reads the bars of a frame, which may have been resized."""
    height, width, _ = frame.shape
    bar_centres = ((np.arange(_BITS) + 0.5) * width / _BITS).astype(int)
    bits = frame[height // 2, bar_centres, 0] > 128
    return int(bits @ 2 ** np.arange(_BITS))


def write_numbered(
    path,
    count=60,
    *,
    codec="libx264",
    pixel_format="yuv420p",
    size=(32, 64),
    timestamps=None,
    container=None,
    muxer_options=None,
    codec_options=None,
):
    """Writes a video with a keyframe every 12 frames and B-frames between, and returns its path."""
    with av.open(f"file:{path}", "w", format=container, options=muxer_options or {}) as output:
        options = {"g": "12", "bf": "3", "threads": "1"} | (codec_options or {})
        stream = output.add_stream(codec, RATE, options)
        stream.height, stream.width = size
        stream.pix_fmt = pixel_format
        for number, timestamp in enumerate(timestamps or range(count)):
            frame = av.VideoFrame.from_ndarray(numbered_frame(number), "rgb24")
            frame.pts = timestamp
            frame.time_base = fractions.Fraction(1, RATE)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return path
