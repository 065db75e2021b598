"""Brings a work directory up to its backup, where that has come further."""

import dataclasses

from tftrain.console import log
from tftrain.errors import RunError
from tftrain.rundir import checkpoint_folders, files, locks
from tftrain.rundir.backup import identity
from tftrain.rundir.backup.fetched import FetchedRun
from tftrain.rundir.backup.progress import RESTORING_MARKER, lead_of_backup
from tftrain.rundir.backup.remote import (
    BACKUP_KEY,
    CONFIG_FILE,
    RemoteRun,
    checkpoint_of,
    is_events,
    names_in,
    whole_steps,
)
from tftrain.rundir.run import META_FILE, RunDir
from tftrain.stores import StoreError


@dataclasses.dataclass(frozen=True)
class Found:
    """What a run's backup held when the command began.

    Attributes:
        run_id: That of the stored run, if there is one.
        ahead: The stored run, if the work directory has none or has not come as far. It has
            only what it takes to compare the two.
    """

    run_id: str | None = None
    ahead: FetchedRun | None = None


def look_at_backup(run: RunDir, url: str) -> Found:
    """Compares a work directory with the backup at a URL, if there is one. It writes nothing.

    Raises:
        InputError: The URL holds another run or other files, or has no bucket.
        RunError: The store is away, and the work directory has no run to go on with.
    """
    if not url:
        return Found()
    remote = RemoteRun(url)
    try:
        return _compare(run, remote)
    except StoreError as error:
        if run.exists() and not (run.path / RESTORING_MARKER).exists():
            return Found()  # The first copy will fail as well, and report it.
        raise RunError(
            f"{error} Only the store can say whether {run.path} is to resume from it. To start "
            f"without a backup, clear {BACKUP_KEY}."
        ) from None


def stored_run(run: RunDir, url: str) -> RunDir:
    """Returns the run that a command continues: the work directory's, or else its backup."""
    return run if run.exists() else look_at_backup(run, url).ahead or run


def restore(run: RunDir, stored: FetchedRun) -> None:
    """Copies what a backup has and a work directory lacks. The caller holds the trainer's lock."""
    log.info(f"Copying the run from {stored}.")
    listing = stored.listing
    marker = run.path / RESTORING_MARKER
    newest = max(run.saved_steps(), default=0)
    try:
        with locks.backup_lock(run.path):
            with files.writing(marker):
                files.replace_text(marker, "")
            for name in _in_order_of_restoring(list(listing)):
                path = run.path / name
                if not (is_events(name) and path.exists()):
                    stored.remote.download(name, listing[name], path)
            for step in whole_steps(listing):
                if step > newest:
                    _restore_checkpoint(run, stored, step)
            marker.unlink()
    except FileNotFoundError:
        raise RunError(
            f"{stored} changed while it was being copied, so another trainer is running with this "
            "backup. Stop that, and run the same command again."
        ) from None


def _in_order_of_restoring(names: list[str]) -> list[str]:
    """Leaves out the numbered checkpoints, and a best/ that was never copied to its end."""
    definition = names_in("definition", names)  # config.json vouches for it.
    folders = sorted(filter(None, set(map(checkpoint_of, names))))
    bests = [
        name
        for folder in folders
        if folder.endswith("best") and f"{folder}/{META_FILE}" in names
        for name in names_in(folder, names)
    ]
    others = [name for name in names if not checkpoint_of(name) and name != identity.FILE]
    return list(dict.fromkeys([*definition, CONFIG_FILE, *bests, *others]))


def _restore_checkpoint(run: RunDir, stored: FetchedRun, step: int) -> None:
    folder = run.name_of(run.checkpoint_folder(step))
    with checkpoint_folders.adding(run, step) as partial:
        for name in names_in(folder, stored.listing):
            path = partial / name.removeprefix(f"{folder}/")
            stored.remote.download(name, stored.listing[name], path)


def _compare(run: RunDir, remote: RemoteRun) -> Found:
    run_id = identity.remote_id(remote)
    if run_id is None:
        return Found()
    if run.exists():
        identity.require_same_run(run, remote, run_id)
    listing = remote.listing()
    if CONFIG_FILE in listing and (not run.exists() or lead_of_backup(run, remote, listing)):
        return Found(run_id, FetchedRun(remote, listing, with_history=False))
    return Found(run_id)
