"""Finds the files that `init.weights` names: on a disk, on the hub, or in an object store."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tftrain import stores
from tftrain.config.rules import local_path
from tftrain.data.store_paths import StorePath, find_in_store
from tftrain.errors import InputError
from tftrain.rundir import files
from tftrain.rundir.run import META_FILE
from tftrain.weights import hub
from tftrain.weights.hub import ModelFiles
from tftrain.weights.prefixes import SELECTOR

KEY = "init.weights"


def split_selector(source: str) -> tuple[str, str | None]:
    """Splits FILE#PREFIX, unless all of it is the name of a file or folder."""
    file, selector, prefix = source.rpartition(SELECTOR)
    if not selector:
        return source, None
    if stores.is_url(source):
        return file, prefix
    if local_path(source, KEY).exists() or not local_path(file, KEY).exists():
        return source, None
    return file, prefix


def locate(source: str) -> ModelFiles:
    """Returns a source's weights: a file, or the folder of a run or of a checkpoint.

    Those of the hub are downloaded. Those in a store stay there.

    Raises:
        InputError: if there are none.
    """
    if source.startswith(hub.SCHEME):
        return hub.download(source)
    path = find_in_store(source, KEY) if stores.is_url(source) else _local(source)
    if not path.exists():
        raise InputError(
            f"The weights {source} do not exist. "
            "Name a run, a checkpoint, a file or hf://owner/name."
        )
    # A run's folder may hold an export too, of any step.
    if path.is_dir() and not any((path / name).exists() for name in (META_FILE, "checkpoints")):
        saved = (path / name for name in hub.WEIGHT_FILES)
        path = next((file for file in saved if file.is_file()), path)
    return ModelFiles(path, [path.parent / name for name in hub.SETTINGS_FILES])


@contextlib.contextmanager
def on_disk(weights: Path) -> Iterator[Path]:
    """Yields a file with all its parts, or a checkpoint's folder. From a store, it is a copy."""
    if not isinstance(weights, StorePath):
        yield weights
        return
    with tempfile.TemporaryDirectory(prefix="tftrain-weights-") as scratch:
        if weights.is_dir():
            originals = list(weights.iterdir())
        else:
            originals = [weights, *map(weights.with_name, hub.parts_named_in(weights))]
        for original in originals:
            assert isinstance(original, StorePath)
            copy = Path(scratch, original.name)
            if original.is_file():
                with files.writing(copy), copy.open("wb") as file:
                    original.copy_to(file)
        yield Path(scratch) if weights.is_dir() else Path(scratch, weights.name)


def _local(source: str) -> Path:
    """A file keeps its own name, since in the hub's cache it links to one with no suffix."""
    resolved = local_path(source, KEY)
    given = Path(source).expanduser().absolute()
    return given if resolved.is_file() and not resolved.suffix else resolved
