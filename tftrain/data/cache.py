"""Files that tftrain makes once and shares between runs, outside any data folder."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import filelock

from tftrain.console import log
from tftrain.errors import InputError


def cache_root() -> Path:
    """Returns $TFTRAIN_CACHE, or else tftrain's folder in the user's cache."""
    return Path(cache_location())


def cache_location() -> str:
    """Returns `cache_root` as text, which is quick enough to ask for with each example."""
    chosen = os.environ.get("TFTRAIN_CACHE")
    if chosen:
        return chosen
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return f"{user_cache}/tftrain"


def digest(value: object) -> str:
    """Returns a short hash of the value's `repr`. Stored runs and cache names depend on it."""
    return hashlib.sha256(os.fsencode(repr(value))).hexdigest()[:16]


def synthetic_data(name: str, write: Callable[[Path], None]) -> Path:
    """Returns the folder of a generated data set, and tells the user that the run takes it."""
    log.info(f"No data.root was given, so this run uses synthetic data, in {cache_root() / name}")
    return made_once(name, write)


def made_once(name: str, write: Callable[[Path], None]) -> Path:
    """Returns the folder that `write` makes. A trainer and its evaluator may ask at once."""
    folder = cache_root() / name
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{folder}.lock"):
            if not folder.exists():
                partial = folder.with_name(f"{folder.name}.partial")
                shutil.rmtree(partial, ignore_errors=True)
                write(partial)
                partial.rename(folder)
    except OSError as error:
        raise InputError(
            f"Cannot write {folder}: {error}. Set TFTRAIN_CACHE to a folder that you can write."
        ) from None
    return folder
