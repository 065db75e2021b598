"""Copies a run's new files to its backup, in an order that a kill may cut anywhere.

A store replaces one file at once, and never several. So a checkpoint counts only once its
meta.json is there, and that goes after everything which a resume from that step relies on.
"""

import contextlib
import hashlib
import json
import os
from pathlib import Path

from tftrain.console import log
from tftrain.errors import RunError
from tftrain.rundir import checkpoint, locks
from tftrain.rundir.backup import identity
from tftrain.rundir.backup.progress import lead_of_backup
from tftrain.rundir.backup.remote import (
    Listing,
    RemoteRun,
    checkpoint_of,
    is_events,
    names_in,
    whole_steps,
)
from tftrain.rundir.backup.snapshot import (
    OpenCheckpoint,
    Snapshot,
    loose_files,
    open_checkpoint,
    take_snapshot,
)
from tftrain.rundir.checkpoint import DamagedCheckpointError
from tftrain.rundir.run import META_FILE, RunDir


class Mirror:
    """Keeps the backup of one run. Several processes may each have one, and they take turns."""

    def __init__(self, run: RunDir, remote: RemoteRun) -> None:
        self._run = run
        self._remote = remote
        self._listing: Listing = {}  # As it was when this turn began.
        self._sent: dict[str, object] = {}  # What each file or checkpoint was like when it went.
        self._stored_milestones: set[int] = set()
        self._damaged: set[bytes] = set()  # The fingerprints of local checkpoints.

    def update(self) -> int:
        """Brings the backup up to date, and returns the newest step that it then has, or 0.

        Raises:
            StoreError: The store is away. What has been copied stays, and another call goes on.
            InputError: The URL now holds another run.
            RunError: The run has come further elsewhere, and the backup is left as it is.
        """
        run = self._run
        with locks.backup_lock(run.path):
            self._claim()
            self._listing = self._remote.listing()
            if lead := lead_of_backup(run, self._remote, self._listing):
                raise RunError(
                    f"{self._remote.url} has {lead}, which {run} lacks. To go on from there, start "
                    "the trainer again."
                )
            with take_snapshot(run) as snapshot:
                for name, path in loose_files(run).items():
                    self._send_if_changed(name, path)
                self._send_snapshot(snapshot)
            self._send_older(snapshot)
            self._listing = self._remote.listing()
            self._prune(snapshot)
        return max(whole_steps(self._listing), default=0)

    def _claim(self) -> None:
        stored_id = identity.remote_id(self._remote)
        identity.require_same_run(self._run, self._remote, stored_id)
        if stored_id is None:
            self._remote.upload(identity.FILE, (self._run.path / identity.FILE).read_bytes())

    def _send_if_changed(self, name: str, path: Path) -> None:
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            status = os.fstat(file.fileno())
            stamp = (status.st_size, status.st_mtime_ns)
            stored_size = self._listing.get(name, -1)
            if is_events(name) and stored_size >= status.st_size:
                return
            if name not in self._listing or self._sent.get(name) != stamp:
                self._remote.upload(name, file)
                self._sent[name] = stamp

    def _send_snapshot(self, snapshot: Snapshot) -> None:
        """The large files go first, so that the few which make them count follow each other fast.

        Milestones, and checkpoints that an evaluator awaits, go with the newest step: no resume
        from that would make them again.
        """
        run = self._run
        numbered = []
        for step in snapshot.spared:
            with open_checkpoint(run, run.checkpoint_folder(step)) as spared:
                if spared and self._send_bundle(spared):
                    numbered.append(spared)
        if snapshot.newest and self._send_bundle(snapshot.newest):
            numbered.append(snapshot.newest)
        bests = [best for best in snapshot.bests if self._send_bundle(best)]

        for best in bests:
            self._vouch_for(best)
        for name, records in snapshot.evaluations.items():
            if name not in self._listing or self._sent.get(name) != records:
                self._remote.upload(name, records)
                self._sent[name] = records
        for each in numbered:
            self._vouch_for(each)

    def _send_older(self, snapshot: Snapshot) -> None:
        run = self._run
        for step in reversed(snapshot.steps[:-1]):
            if run.saved_steps()[-1:] != snapshot.steps[-1:]:
                return  # A new one is worth more.
            with open_checkpoint(run, run.checkpoint_folder(step)) as older:
                if older and self._send_bundle(older):
                    self._vouch_for(older)

    def _send_bundle(self, local: OpenCheckpoint) -> bool:
        """Copies a checkpoint's values if the store lacks them, and says whether it did."""
        if self._is_stored(local) or self._is_damaged(local):
            return False
        is_vouched_for = local.meta_name in self._listing
        if is_vouched_for and self._stored_meta(local.folder).get("prefix") == local.prefix:
            # These names stand for other values there, as after --allow_changes.
            self._remote.remove(local.meta_name)
        for name, file in local.bundle.items():
            self._remote.upload(name, file)
        return True

    def _vouch_for(self, local: OpenCheckpoint) -> None:
        for name, contents in local.vouchers.items():
            self._remote.upload(name, contents)
        self._sent[local.folder] = _fingerprint(local.meta, local.index)
        self._listing.update(local.listing)

    def _is_stored(self, local: OpenCheckpoint) -> bool:
        """Compares meta.json, and the bundle's index, which has a checksum of every value."""
        if any(self._listing.get(name) != size for name, size in local.listing.items()):
            return False
        fingerprint = _fingerprint(local.meta, local.index)
        if self._sent.get(local.folder) != fingerprint:
            stored = map(self._remote.read, (local.meta_name, local.index_name))
            self._sent[local.folder] = _fingerprint(*stored)
        return self._sent[local.folder] == fingerprint

    def _is_damaged(self, local: OpenCheckpoint) -> bool:
        """In the store, it would take the place of an intact one."""
        fingerprint = _fingerprint(local.meta, local.index)
        folder = self._run.path / local.folder
        if fingerprint not in self._damaged:
            try:
                checkpoint.verify(folder)
            except DamagedCheckpointError as error:
                if folder.exists():  # Or else retention has taken it, but not our open files.
                    log.warning(f"Not backed up: {error}")
                    self._damaged.add(fingerprint)
        return fingerprint in self._damaged

    def _prune(self, snapshot: Snapshot) -> None:
        """Goes by the rules of retention, so that what a user removes from the disk stays here."""
        run = self._run
        keep = run.read().values["checkpoint.keep"]
        stored_steps = whole_steps(self._listing)
        for step in stored_steps[:-keep] if keep else []:
            if step not in snapshot.steps and not self._is_stored_milestone(step):
                self._remove(run.name_of(run.checkpoint_folder(step)))
        for folder in set(map(checkpoint_of, self._listing)):
            if folder and f"{folder}/{META_FILE}" not in self._listing:  # A kill has left it.
                self._remove(folder)
        for best in snapshot.bests:
            if self._sent.get(best.folder) == _fingerprint(best.meta, best.index):
                for name in set(names_in(best.folder, self._listing)) - best.listing.keys():
                    self._remote.remove(name)

    def _is_stored_milestone(self, step: int) -> bool:
        folder = self._run.name_of(self._run.checkpoint_folder(step))
        if step not in self._stored_milestones and self._stored_meta(folder).get("milestone"):
            self._stored_milestones.add(step)
        return step in self._stored_milestones

    def _stored_meta(self, folder: str) -> dict[str, object]:
        try:
            return dict(json.loads(self._remote.read(f"{folder}/{META_FILE}")))
        except (TypeError, ValueError):
            return {}

    def _remove(self, folder: str) -> None:
        for name in reversed(names_in(folder, self._listing)):
            self._remote.remove(name)
        self._sent.pop(folder, None)


def _fingerprint(meta: bytes, index: bytes) -> bytes:
    return hashlib.sha256(meta + index).digest()
