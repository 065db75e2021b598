"""A live run's files at one moment, held so that retention or a new best cannot take them away."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from tftrain.rundir import checkpoint, locks
from tftrain.rundir.backup import identity
from tftrain.rundir.backup.remote import Listing, checkpoint_of, is_of_run
from tftrain.rundir.checkpoint import DamagedCheckpointError
from tftrain.rundir.records import Records
from tftrain.rundir.run import META_FILE, RunDir
from tftrain.rundir.store import CheckpointStore


@dataclasses.dataclass(frozen=True)
class OpenCheckpoint:
    """The files of a numbered checkpoint or a best/, by their paths from the run's folder.

    Attributes:
        folder: Where it is.
        prefix: That of its bundle.
        bundle: The files of the values. An open file can be read even once it has been removed.
        vouchers: The small files that name the bundle, with meta.json last.
        index: The contents of the bundle's index.
        listing: The sizes of all of them.
    """

    folder: str
    prefix: str
    bundle: Mapping[str, BinaryIO]
    vouchers: dict[str, bytes]
    index: bytes
    listing: Listing

    @property
    def meta_name(self) -> str:
        """The path of meta.json."""
        return f"{self.folder}/{META_FILE}"

    @property
    def index_name(self) -> str:
        """The path of the bundle's index."""
        return f"{self.folder}/{self.prefix}.index"

    @property
    def meta(self) -> bytes:
        """The contents of meta.json."""
        return self.vouchers[self.meta_name]


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """What must reach a backup together, since no score is recorded without its weights.

    Attributes:
        steps: The saved steps, in order.
        spared: Those before the last that retention spares.
        newest: The last, unless there is none or it is damaged.
        bests: The best/ of each folder of records that has one.
        evaluations: The contents of each such folder's metrics.jsonl.
    """

    steps: list[int]
    spared: list[int]
    newest: OpenCheckpoint | None
    bests: list[OpenCheckpoint]
    evaluations: dict[str, bytes]


@contextlib.contextmanager
def take_snapshot(run: RunDir) -> Iterator[Snapshot]:
    """Holds up the run's scoring only while it opens the files, and not for the block."""
    folders = sorted({run.eval, *run.eval_folders()})  # The first evaluation may come at any time.
    with contextlib.ExitStack() as stack:

        def hold(folder: Path) -> OpenCheckpoint | None:
            return stack.enter_context(open_checkpoint(run, folder))

        with contextlib.ExitStack() as held_locks:
            for folder in folders:
                held_locks.enter_context(locks.records_lock(folder))
            while True:
                steps = run.saved_steps()
                newest = hold(run.checkpoint_folder(steps[-1])) if steps else None
                if newest or steps == run.saved_steps():  # Or else retention was faster.
                    break
            bests = [best for best in map(hold, map(run.best_folder, folders)) if best]
            paths = [Records(folder).path for folder in folders]
            evaluations = {run.name_of(path): path.read_bytes() for path in paths if path.exists()}
            spared = CheckpointStore(run).spared(steps[:-1])
        yield Snapshot(steps, spared, newest, bests, evaluations)


@contextlib.contextmanager
def open_checkpoint(run: RunDir, folder: Path) -> Iterator[OpenCheckpoint | None]:
    """Yields a checkpoint's files, or None if it is gone or its meta.json is damaged."""
    with contextlib.ExitStack() as stack:
        try:
            opened = _open(run, folder, stack)
        except (DamagedCheckpointError, FileNotFoundError):
            opened = None
        yield opened


def loose_files(run: RunDir) -> dict[str, Path]:
    """Returns the files that are in no snapshot. A resume cuts back those that are ahead of it."""
    # config.json vouches for the definition, and nothing else counts without it.
    paths = [*run.definition.rglob("*"), run.config_file, *run.path.glob("*")]
    paths += run.train.rglob("*")
    for folder in run.eval_folders():
        paths += [path for path in folder.glob("*") if path != Records(folder).path]
    by_name = {run.name_of(path): path for path in paths if path.is_file()}
    return {
        name: path
        for name, path in by_name.items()
        if is_of_run(name) and not checkpoint_of(name) and name != identity.FILE
    }


def _open(run: RunDir, folder: Path, stack: contextlib.ExitStack) -> OpenCheckpoint:
    prefix = checkpoint.read_meta(folder)["prefix"]
    paths = sorted(folder.glob(f"{prefix}.*"))
    bundle = {run.name_of(path): stack.enter_context(path.open("rb")) for path in paths}
    # Last, so that a folder which was removed meanwhile is not taken for a smaller one.
    paths = [*folder.glob(checkpoint.STATE_FILE), folder / META_FILE]
    vouchers = {run.name_of(path): path.read_bytes() for path in paths}
    index = (folder / f"{prefix}.index").read_bytes()
    listing = {name: os.fstat(file.fileno()).st_size for name, file in bundle.items()}
    listing |= {name: len(contents) for name, contents in vouchers.items()}
    return OpenCheckpoint(run.name_of(folder), prefix, bundle, vouchers, index, listing)
