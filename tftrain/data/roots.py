"""Finds the folder of a data set, on a disk or in a store."""

from collections.abc import Callable
from pathlib import Path

from ml_collections import ConfigDict

from tftrain import stores
from tftrain.data.cache import synthetic_data
from tftrain.data.store_paths import find_in_store
from tftrain.errors import InputError


def data_root(data: ConfigDict, generated: str, write: Callable[[Path], None]) -> Path:
    """Returns the folder that the keys name, or with `data.synthetic` and no such key, a new one.

    That holds the set that `write` generates, which the cache calls `generated`.
    """
    if data.synthetic and not (data.root or data.train or data.eval):
        return synthetic_data(generated, write)
    return named_root(data)


def named_root(data: ConfigDict) -> Path:
    """Returns `data.root`, or else the folder that holds `data.train` or `data.eval`."""
    if data.root:
        is_url = stores.is_url(data.root)
        root = find_in_store(data.root, "data.root") if is_url else Path(data.root)
        if not root.is_dir():
            problem = "is not a folder" if root.exists() else "does not exist"
            raise InputError(f"data.root is {root}, which {problem}. Name the data set's folder.")
        return root
    named = data.train or data.eval
    if not named:
        raise InputError("data.root is empty. Pass --config.data.root=FOLDER.")
    path = Path(named)
    if not path.is_absolute() or not path.exists():
        raise InputError(
            f"{named} does not exist. Check data.train and data.eval, or set data.root."
        )
    return path.parent
