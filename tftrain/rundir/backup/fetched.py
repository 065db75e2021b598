"""A run in an object store as a run directory, for the commands that only read one."""

import contextlib
import shutil
import tempfile
import weakref
from pathlib import Path

from typing_extensions import override

from tftrain import stores
from tftrain.errors import InputError, RunError
from tftrain.rundir.backup.remote import (
    CONFIG_FILE,
    Listing,
    RemoteRun,
    checkpoint_of,
    is_events,
    names_in,
    whole_steps,
)
from tftrain.rundir.run import META_FILE, RunDir

_TRIES = 3
_HISTORY = ("train/", "log.txt")


def open_run(text: str | Path, flag: str = "--workdir") -> RunDir:
    """Returns the run in a folder, or at a URL. `flag` is what named it."""
    if not stores.is_url(str(text)):
        return RunDir(text, flag)
    remote = RemoteRun(str(text), flag)
    if CONFIG_FILE not in remote.entries():
        raise InputError(f"{remote.url} holds no run: it has no config.json. Check the URL.")
    return FetchedRun(remote, remote.listing())


class FetchedRun(RunDir):
    """A temporary copy, which goes when this object does.

    It starts with the config and the records. Weights are fetched only when `at_hand` asks.

    Args:
        remote: The run.
        listing: Its files.
        with_history: Whether to fetch the training records and the log, which may be large.
    """

    is_copy = True

    def __init__(self, remote: RemoteRun, listing: Listing, *, with_history: bool = True) -> None:
        super().__init__(tempfile.mkdtemp(prefix="tftrain-run-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
        self.remote = remote
        self.listing = listing
        self._fetched: set[Path] = set()
        for name in filter(_is_fetched_at_once, listing):
            if with_history or not name.startswith(_HISTORY):
                remote.download(name, listing[name], self.path / name)
        for step in whole_steps(listing):
            self.checkpoint_folder(step).mkdir(parents=True)

    @override
    def __str__(self) -> str:
        return self.remote.url

    @override
    def at_hand(self, folder: Path) -> Path:
        if folder not in self._fetched:
            self._fetch(self.name_of(folder))
            self._fetched.add(folder)
        return folder

    def _fetch(self, folder: str) -> None:
        """A live run replaces its best/, and removes its old checkpoints."""
        was_listed = bool(names_in(folder, self.listing))
        meta = f"{folder}/{META_FILE}"
        for _ in range(_TRIES):
            with contextlib.suppress(FileNotFoundError):
                vouched = self.remote.read(meta) if meta in self.listing else b""
                listing = self.remote.listing()
                names = names_in(folder, listing)
                for name in names:
                    self.remote.download(name, listing[name], self.path / name)
                is_whole = not vouched or (self.path / meta).read_bytes() == vouched
                if is_whole and (names or not was_listed):
                    return
        raise RunError(f"{self}/{folder} was replaced or removed by its trainer. Try again.")


def _is_fetched_at_once(name: str) -> bool:
    folder = checkpoint_of(name)
    if folder:
        return folder.endswith("best") and name.endswith(META_FILE)
    return not is_events(name) and not name.startswith("definition/")
