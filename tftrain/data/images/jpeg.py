"""Decodes an ordinary JPEG to Pillow's very pixels, in half the time and without Python's lock."""

import numpy as np
import simplejpeg

SIGNATURE = b"\xff\xd8\xff"

_ORDINARY_COLOUR_SPACES = ("Gray", "YCbCr")
_ORIENTATION_MARKS = (b"Exif\0\0", b"tiff:Orientation")


def decode_if_ordinary(data: bytes, max_pixels: int) -> np.ndarray | None:
    """Returns uint8 [height, width, 3], or None for a file that needs Pillow's judgement.

    That is one which may have to be turned, or is of unusual colours, damaged or too large.
    """
    if any(mark in data for mark in _ORIENTATION_MARKS):
        return None
    try:
        height, width, colour_space, _ = simplejpeg.decode_jpeg_header(data)
        if colour_space not in _ORDINARY_COLOUR_SPACES or height * width > max_pixels:
            return None
        return simplejpeg.decode_jpeg(data, fastdct=False, fastupsample=False, strict=True)
    except (KeyError, ValueError):  # It has no name for some kinds of subsampling.
        return None
