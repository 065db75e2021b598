"""One way to read a video file, a folder of frames, or a folder with an SQLite file of frames."""

import contextlib
import functools
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tftrain.data.cache import modified
from tftrain.data.images.decode import IMAGE_SUFFIXES, read_image
from tftrain.data.labels import folders
from tftrain.data.labels.listing import Item, Listing, normal_name
from tftrain.data.timing import reads_files
from tftrain.data.videos import decode as video_file
from tftrain.data.videos.decode import Transform
from tftrain.errors import UnreadableError

VIDEO_SUFFIXES = frozenset(
    ("3gp", "avi", "flv", "m4v", "mkv", "mov", "mp4", "mpeg", "mpg", "ogv", "ts", "webm", "wmv")
)

_DATABASE = "frames.db"


@reads_files
def count_frames(path: Path) -> int:
    return (
        len(_frame_names(path, modified(path))) if path.is_dir() else video_file.count_frames(path)
    )


def duration(path: Path, folder_rate: float, exact: bool) -> float:
    return count_frames(path) / folder_rate if path.is_dir() else video_file.duration(path, exact)


def frame_at(path: Path, second: float, folder_rate: float) -> int:
    return round(second * folder_rate) if path.is_dir() else video_file.frame_at(path, second)


@reads_files
def read_frames(path: Path, numbers: Sequence[int], transform: Transform) -> list[np.ndarray]:
    """Returns upright RGB frames by their number, from 0, each through `transform`."""
    if not path.is_dir():
        return video_file.read_frames(path, numbers, transform)
    names = _frame_names(path, modified(path))
    found = {}
    if (path / _DATABASE).exists():
        with _database(path) as database:
            for number in set(numbers):
                query = database.execute(
                    "SELECT frames FROM Images WHERE ObjId = ?", [names[number]]
                )
                image = read_image(
                    bytes(query.fetchone()[0] or b""), f"{path / _DATABASE}, {names[number]}"
                )
                found[number] = transform(image)
    else:
        found = {number: transform(read_image(path / names[number])) for number in set(numbers)}
    return [found[number] for number in numbers]


@functools.lru_cache(maxsize=1024)
def _frame_names(folder: Path, _modified: int) -> list[str]:
    """The database's rows are counted, since the n_frames file beside it can be stale."""
    if (folder / _DATABASE).exists():
        with _database(folder) as database:
            names = [str(row[0]) for row in database.execute("SELECT ObjId FROM Images")]
    else:
        names = [
            x.name for x in folders.entries(folder) if folders.suffix_of(x.name) in IMAGE_SUFFIXES
        ]
    if not names:
        raise UnreadableError(f"{folder}: it has no frames")
    return sorted(names, key=folders.natural_order)


@contextlib.contextmanager
def _database(folder: Path) -> Iterator[sqlite3.Connection]:
    path = (folder / _DATABASE).absolute()
    try:
        # Immutable, so that it opens on a read-only disk and takes no locks.
        with contextlib.closing(
            sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)
        ) as database:
            yield database
    except sqlite3.Error as error:
        raise UnreadableError(f"{path}: not a table Images(ObjId, frames) ({error})") from None


def clips_below(folder: Path, depth: int = 2) -> list[str]:
    """Relative paths of video files, and of folders of frames that are at least `depth` down."""
    videos, frame_folders = [], []
    for prefix, names in folders.walk(folder):
        found = [prefix + name for name in names if folders.suffix_of(name) in VIDEO_SUFFIXES]
        videos += found
        has_frames = "frames.db" in names or any(
            folders.suffix_of(x) in IMAGE_SUFFIXES for x in names
        )
        if has_frames and not found and prefix.count("/") >= depth:
            frame_folders.append(prefix[:-1])
    # Frames that were extracted beside their video are the same clip.
    stems = {path.rpartition(".")[0] for path in videos}
    return sorted(
        [*videos, *(path for path in frame_folders if path not in stems)], key=normal_name
    )


def unlabelled_clips(path: Path) -> Listing:
    clips = clips_below(path, depth=0) if path.is_dir() else []
    if clips == [""]:  # It is itself a folder of frames.
        return Listing(path, path.parent, [Item(path.name, "0")])
    return folders.unlabelled(path, VIDEO_SUFFIXES, [clip for clip in clips if clip])
