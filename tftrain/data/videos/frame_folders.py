"""Reads a clip from a folder that holds its frames, as image files or in an SQLite file."""

import contextlib
import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tftrain.data.images.decode import IMAGE_SUFFIXES, OnMisfit, read_image
from tftrain.data.labels import folders
from tftrain.data.videos.decode import Transform
from tftrain.data.videos.memo import Memo
from tftrain.errors import UnreadableError

DATABASE = "frames.db"

_Name = str | int  # Of a frame. To SQLite, the number 1 is not the text "1".


def holds_frames(file_names: Iterable[str]) -> bool:
    """Whether a folder with these files could be a clip."""
    return any(name == DATABASE or _is_image(name) for name in file_names)


def image_names(folder: Path) -> list[str]:
    """Returns the names of the images that lie directly in a folder."""
    return [path.name for path in folders.entries(folder) if _is_image(path.name)]


def modified(folder: Path) -> int:
    """Returns when the database, or else the folder's list of files, last changed."""
    database = folder / DATABASE
    source = database if database.exists() else folder
    return source.stat().st_mtime_ns


def count_frames(folder: Path) -> int:
    """Counts the images or the database's rows. The n_frames file beside it can be stale."""
    return len(_frame_names(folder))


def read_frames(
    folder: Path, numbers: Sequence[int], transform: Transform, on_misfit: OnMisfit
) -> list[np.ndarray]:
    """Returns upright RGB frames by their number, from 0, each through `transform`."""
    names = _frame_names(folder)
    database = folder / DATABASE
    decoded = {}
    if database.exists():
        with _connect(database) as connection:
            for number in set(numbers):
                name = names[number]
                encoded = _encoded_frame(connection, name)
                image = read_image(encoded, f"{database}, {name}", on_misfit)
                decoded[number] = transform(image)
    else:
        for number in set(numbers):
            image = read_image(folder / str(names[number]), on_misfit=on_misfit)
            decoded[number] = transform(image)
    return [decoded[number] for number in numbers]


def _is_image(name: str) -> bool:
    return folders.suffix_of(name) in IMAGE_SUFFIXES


def _frame_names(folder: Path) -> list[_Name]:
    packed = _packed_names.get(folder, version=modified(folder))
    names: list[_Name] = json.loads(zlib.decompress(packed))
    return names


def _list_and_pack(folder: Path) -> bytes:
    database = folder / DATABASE
    names = _stored_names(database) if database.exists() else image_names(folder)
    if not names:
        raise UnreadableError(f"{folder}: it has no frames")
    ordered = sorted(names, key=lambda name: folders.natural_order(str(name)))
    return zlib.compress(json.dumps(ordered).encode())


_packed_names = Memo(_list_and_pack, len)


def _stored_names(database: Path) -> Sequence[_Name]:
    with _connect(database) as connection:
        names = [name for (name,) in connection.execute("SELECT ObjId FROM Images")]
    if not all(isinstance(name, _Name) for name in names):
        raise UnreadableError(f"{database}: each ObjId must be text or a whole number")
    return names


def _encoded_frame(connection: sqlite3.Connection, name: _Name) -> bytes:
    query = "SELECT CAST(frames AS BLOB) FROM Images WHERE ObjId = ?"
    (blob,) = connection.execute(query, [name]).fetchone()
    return blob or b""


@contextlib.contextmanager
def _connect(database: Path) -> Iterator[sqlite3.Connection]:
    path = database.absolute()
    # Immutable, so that it opens on a read-only disk and takes no locks.
    uri = f"{Path(os.fspath(path)).as_uri()}?immutable=1"  # Of a file in a store, a local copy.
    try:
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as connection:
            yield connection
    except sqlite3.Error as error:
        raise UnreadableError(f"{path}: not a table Images(ObjId, frames) ({error})") from None
