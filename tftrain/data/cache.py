"""Files that tftrain makes once and shares between runs, outside any data folder."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import filelock

from tftrain.console import log
from tftrain.errors import InputError

_DATABASE = "frames.db"


def cache_root() -> Path:
    if own := os.environ.get("TFTRAIN_CACHE"):
        return Path(own)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tftrain"


def digest(value: object) -> str:
    return hashlib.sha256(os.fsencode(repr(value))).hexdigest()[:16]


def synthetic_data(name: str, write: Callable[[Path], None]) -> Path:
    log.info(f"No data.root was given, so this run uses synthetic data, in {cache_root() / name}")
    return made_once(name, write)


def made_once(name: str, write: Callable[[Path], None]) -> Path:
    """Returns the folder that `write` makes. A trainer and its evaluator may ask at once."""
    folder = cache_root() / name
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{folder}.lock"):
            if not folder.exists():
                partial = folder.with_name(f"{name}.partial")
                shutil.rmtree(partial, ignore_errors=True)
                write(partial)
                partial.rename(folder)
    except OSError as error:
        raise InputError(
            f"Cannot write {folder}: {error}. Set TFTRAIN_CACHE to a folder that you can write."
        ) from None
    return folder


def modified(path: Path) -> int:
    """When the clip's file, or its folder's list of files, last changed."""
    return (path / _DATABASE if (path / _DATABASE).exists() else path).stat().st_mtime_ns
