"""One way to read a clip, whether it is a video file or a folder of frames."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeGuard

import numpy as np

from tftrain.data.images.decode import OnMisfit
from tftrain.data.packed import MediaFile
from tftrain.data.timing import reads_files
from tftrain.data.videos import decode, frame_folders
from tftrain.data.videos.decode import Transform


def is_folder(path: MediaFile) -> TypeGuard[Path]:
    """Whether a clip is a folder of frames."""
    return isinstance(path, Path) and path.is_dir()


@reads_files
def count_frames(path: MediaFile) -> int:
    """Returns the number of frames."""
    if is_folder(path):
        return frame_folders.count_frames(path)
    return decode.count_frames(path)


def duration(path: MediaFile, folder_rate: float, *, exact: bool) -> float:
    """Returns the length in seconds.

    Args:
        path: The clip.
        folder_rate: The frames per second of a folder, which has no clock of its own.
        exact: Whether to go by a file's packets, where its header would be quicker.
    """
    if is_folder(path):
        return count_frames(path) / folder_rate
    return decode.duration(path, exact=exact)


def frame_at(path: MediaFile, second: float, folder_rate: float) -> int:
    """Returns the number of the frame at this time. A folder has `folder_rate` frames a second."""
    if is_folder(path):
        return round(second * folder_rate)
    return decode.frame_at(path, second)


@reads_files
def read_frames(
    path: MediaFile,
    numbers: Sequence[int],
    transform: Transform,
    *,
    square_pixels: bool = False,
    on_misfit: OnMisfit = lambda misfit: None,
) -> list[np.ndarray]:
    """Returns upright RGB frames by their number, from 0, each through `transform`.

    Args:
        path: The clip.
        numbers: The frames, in any order and with repeats.
        transform: Runs on each frame as soon as it is decoded.
        square_pixels: Whether a file's frames get the shape that a player shows.
        on_misfit: Hears of a folder's images whose values do not fit their type.
    """
    if is_folder(path):
        return frame_folders.read_frames(path, numbers, transform, on_misfit)
    return decode.read_frames(path, numbers, transform, square_pixels=square_pixels)


def modified(path: MediaFile) -> int:
    """Returns when the clip last changed, in nanoseconds."""
    if is_folder(path):
        return frame_folders.modified(path)
    return path.stat().st_mtime_ns
