"""Reads a clip from a folder that holds its frames, as image files or in an SQLite file."""

import contextlib
import functools
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tftrain.data.images.decode import IMAGE_SUFFIXES, read_image
from tftrain.data.labels import folders
from tftrain.data.videos.decode import Transform
from tftrain.errors import UnreadableError

_DATABASE = "frames.db"
_LISTED_FOLDERS = 1024


def holds_frames(file_names: Iterable[str]) -> bool:
    """Whether a folder with these files could be a clip."""
    return any(name == _DATABASE or _is_image(name) for name in file_names)


def modified(folder: Path) -> int:
    """Returns when the database, or else the folder's list of files, last changed."""
    database = folder / _DATABASE
    source = database if database.exists() else folder
    return source.stat().st_mtime_ns


def count_frames(folder: Path) -> int:
    """Counts the images or the database's rows. The n_frames file beside it can be stale."""
    return len(_frame_names(folder, modified(folder)))


def read_frames(folder: Path, numbers: Sequence[int], transform: Transform) -> list[np.ndarray]:
    """Returns upright RGB frames by their number, from 0, each through `transform`."""
    names = _frame_names(folder, modified(folder))
    database = folder / _DATABASE
    decoded = {}
    if database.exists():
        with _connect(database) as connection:
            for number in set(numbers):
                name = names[number]
                image = read_image(_encoded_frame(connection, name), f"{database}, {name}")
                decoded[number] = transform(image)
    else:
        for number in set(numbers):
            decoded[number] = transform(read_image(folder / names[number]))
    return [decoded[number] for number in numbers]


def _is_image(name: str) -> bool:
    return folders.suffix_of(name) in IMAGE_SUFFIXES


@functools.lru_cache(maxsize=_LISTED_FOLDERS)
def _frame_names(folder: Path, _modified: int) -> list[str]:
    database = folder / _DATABASE
    if database.exists():
        with _connect(database) as connection:
            names = [str(name) for (name,) in connection.execute("SELECT ObjId FROM Images")]
    else:
        names = [path.name for path in folders.entries(folder) if _is_image(path.name)]
    if not names:
        raise UnreadableError(f"{folder}: it has no frames")
    return sorted(names, key=folders.natural_order)


def _encoded_frame(connection: sqlite3.Connection, name: str) -> bytes:
    (blob,) = connection.execute("SELECT frames FROM Images WHERE ObjId = ?", [name]).fetchone()
    return bytes(blob or b"")


@contextlib.contextmanager
def _connect(database: Path) -> Iterator[sqlite3.Connection]:
    path = database.absolute()
    # Immutable, so that it opens on a read-only disk and takes no locks.
    uri = f"{path.as_uri()}?immutable=1"
    try:
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as connection:
            yield connection
    except sqlite3.Error as error:
        raise UnreadableError(f"{path}: not a table Images(ObjId, frames) ({error})") from None
