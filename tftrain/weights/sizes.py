"""Holds the sizes that a weights file claims against its real size, before memory is taken."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from tftrain.errors import InputError

# Compression and tied weights let a file give more than its size, but never much more.
_MAX_GROWTH = 4
_ALLOWANCE = 2**28


def check_claimed_size(path: Path, claimed: int) -> None:
    """Refuses a file that claims to give far more bytes than it has."""
    size = path.stat().st_size
    if claimed > _MAX_GROWTH * size + _ALLOWANCE:
        raise InputError(
            f"{path} has {size:,} bytes, but claims to hold more than {_MAX_GROWTH} times that "
            f"and {_ALLOWANCE // 2**20} MiB. If it is not damaged, save the weights alone, "
            "without compression."
        )


@contextlib.contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Opens an archive whose members fit its size, and raises `BadZipFile` for any damage."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_claimed_size(path, sum(member.file_size for member in archive.infolist()))
            yield archive
    except (EOFError, NotImplementedError, OverflowError, zlib.error) as error:
        raise zipfile.BadZipFile(str(error) or "a member is cut off") from None


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Unpacks a member, and no more of it than the archive's index says."""
    try:
        member = archive.getinfo(name)
    except KeyError:
        raise zipfile.BadZipFile(f"it lacks {name}") from None
    is_encrypted = member.flag_bits & 1
    # Python unpacks the other methods without a bound.
    if is_encrypted or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile(f"{name} is encrypted, or compressed by an unusual method")
    with archive.open(member) as file:
        return file.read(member.file_size)
