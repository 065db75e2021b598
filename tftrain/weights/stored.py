"""Fetches the weights that `init.weights` names in an object store."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tftrain.data.store_paths import find_in_store
from tftrain.errors import InputError
from tftrain.rundir import files
from tftrain.rundir.backup.fetched import open_run
from tftrain.rundir.checkpoint import DamagedCheckpointError
from tftrain.rundir.run import META_FILE, RunDir
from tftrain.rundir.store import CheckpointStore
from tftrain.weights import hub

_KEY = "init.weights"


@contextlib.contextmanager
def fetched(url: str) -> Iterator[Path]:
    """Yields a temporary copy of a weights file, a checkpoint, or a run's latest checkpoint."""
    source = find_in_store(url, _KEY)
    if not source.exists():
        raise InputError(f"The weights {source} do not exist. Name a run, a checkpoint or a file.")
    if source.is_dir() and not (source / META_FILE).is_file():
        run = open_run(url, _KEY)
        yield run.checkpoint_folder(_latest_step(run))
        return
    with tempfile.TemporaryDirectory(prefix="tftrain-weights-") as scratch:
        copy = Path(scratch, source.name)
        if source.is_dir():
            copies = {copy / path.name: path for path in source.iterdir()}
        else:
            names = (source.name, *hub.SETTINGS_FILES)
            copies = {copy.with_name(name): source.parent / name for name in names}
        for target, path in copies.items():
            if path.is_file():
                with files.writing(target):
                    target.parent.mkdir(exist_ok=True)
                    with target.open("wb") as file:
                        path.copy_to(file)  # type: ignore[attr-defined]
        yield copy


def _latest_step(run: RunDir) -> int:
    """Reading it fetches it, and passes over any that is damaged."""
    try:
        return CheckpointStore(run).read().step
    except DamagedCheckpointError as error:
        raise InputError(f"The weights cannot be loaded: {error}") from None
