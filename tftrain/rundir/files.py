"""Writes that survive a kill or a power cut, and JSON files with a format version."""

import contextlib
import glob
import json
import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tftrain.config.rules import local_path
from tftrain.errors import InputError, RunError

FORMAT_VERSION = 1

_END_BYTES = 2**18


def check_writable(folder: Path, flag: str) -> None:
    """Refuses a folder that can be neither written nor made. `flag` is what named it."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that you can write. Change {flag}.")


def output_path(text: str, flag: str, *, is_folder: bool) -> Path:
    """Returns the path that a flag names, or refuses it now if it could not be written later."""
    if not text:
        kind = "folder" if is_folder else "file"
        raise InputError(f"{flag} is missing. Name the {kind} to write.")
    path = local_path(text, flag)
    if path.is_dir() and not is_folder:
        raise InputError(f"{flag} is {path}, which is a folder. Name a file.")
    check_writable(path if is_folder else path.parent, flag)
    return path


def sync(path: Path) -> None:
    """Flushes a file's contents, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_text(path: Path, text: str) -> None:
    """Writes a file so that readers see the old text or the new. The caller holds a lock."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    sync(partial)
    partial.replace(path)
    sync(path.parent)


def read_end(path: Path) -> bytes:
    """Returns the last part of a file that may be long, or nothing if there is no such file."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - _END_BYTES))
            return file.read()
    except FileNotFoundError:
        return b""


def to_json(value: Any, indent: int | None = None) -> str:
    """Returns strict JSON, in which a non-finite number is null."""
    return json.dumps(_with_nulls(value), indent=indent, allow_nan=False)


def _with_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_nulls(item) for name, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def write_versioned(path: Path, fields: dict[str, Any]) -> None:
    """Replaces a JSON file with these fields, led by the format version."""
    versioned = {"format_version": FORMAT_VERSION} | fields
    replace_text(path, to_json(versioned, indent=2) + "\n")


def read_versioned(path: Path) -> dict[str, Any]:
    """Returns the fields of a JSON file, without the format version.

    Raises:
        OSError, ValueError: the file is missing or damaged.
        InputError: it has a newer format.
    """
    fields = json.loads(path.read_text(encoding="utf-8-sig"))
    if not isinstance(fields, dict) or not isinstance(fields.get("format_version"), int):
        raise ValueError("it has no format_version")
    version = fields.pop("format_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this tftrain reads up to "
            f"{FORMAT_VERSION}. Upgrade tftrain."
        )
    return fields


@contextlib.contextmanager
def writing(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Turns an OSError, such as that of a full disk, or one of `errors` into one message."""
    failures: tuple[type[Exception], ...] = (OSError, *errors)
    try:
        yield
    except failures as error:
        raise RunError(
            f"Could not write {path}: {reason_of(error)}. Earlier checkpoints are intact: "
            "free some space or fix the disk, then run the same command again."
        ) from error


def reason_of(error: Exception) -> str:
    """Returns why a write failed, from an OSError or an error of TensorFlow."""
    return str(getattr(error, "strerror", None) or getattr(error, "message", error))


@contextlib.contextmanager
def without_wildcards(folder: Path) -> Iterator[Path]:
    """Yields a path to the folder for TensorFlow, which takes one with [a] in it as a pattern."""
    if glob.escape(str(folder)) == str(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch) / "link"
        link.symlink_to(folder.absolute())
        yield link
