"""Writes that survive a kill or a power cut, and JSON files with a format version."""

import contextlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tftrain.config.rules import local_path
from tftrain.errors import InputError, RunError

FORMAT_VERSION = 1


def check_writable(folder: Path, what: str) -> None:
    """The folder need not exist yet."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that you can write. Change {what}.")


def output_path(text: str, what: str, is_folder: bool) -> Path:
    """Refuses, before any slow work, a place that could not be written."""
    if not text:
        raise InputError(
            f"{what} is missing. Name the {'folder' if is_folder else 'file'} to write."
        )
    path = local_path(text, what)
    if path.is_dir() and not is_folder:
        raise InputError(f"{what} is {path}, which is a folder. Name a file.")
    check_writable(path if is_folder else path.parent, what)
    return path


def sync(path: Path) -> None:
    """Flushes a file's contents, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_text(path: Path, text: str) -> None:
    """Readers see the old contents or the new, never a part. The caller holds a lock."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    sync(partial)
    partial.replace(path)
    sync(path.parent)


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which a non-finite number is null."""
    return json.dumps(_finite(value), indent=indent, allow_nan=False)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_versioned(path: Path, fields: dict[str, Any]) -> None:
    replace_text(path, to_json({"format_version": FORMAT_VERSION} | fields, indent=2) + "\n")


def read_versioned(path: Path) -> dict[str, Any]:
    """Raises OSError or ValueError for a damaged file, and InputError for a newer format."""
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
    """Turns a failed write, such as one to a full disk, into one message."""
    failures: tuple[type[Exception], ...] = (OSError, *errors)
    try:
        yield
    except failures as error:
        reason = getattr(error, "strerror", None) or getattr(error, "message", error)
        raise RunError(
            f"Could not write {path}: {reason}. Earlier checkpoints are intact: "
            "free some space or mend the disk, then run the same command again."
        ) from error
