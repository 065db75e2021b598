"""backup.json, which a run and its backup both have, and which tells them from any other run."""

import json
import uuid

from tftrain.errors import InputError, abbreviate
from tftrain.rundir import files
from tftrain.rundir.backup.remote import BACKUP_KEY, RemoteRun
from tftrain.rundir.run import RunDir

FILE = "backup.json"


def local_id(run: RunDir) -> str | None:
    """Returns a run's id, if it has ever had a backup."""
    path = run.path / FILE
    try:
        return str(files.read_versioned(path)["run"])
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{path} is damaged ({error}). Copy it from the backup.") from None


def remote_id(remote: RemoteRun) -> str | None:
    """Returns the id of the run that a URL is the backup of, or None if nothing is there.

    Raises:
        InputError: Something else is there, or there is no such bucket.
    """
    try:
        return str(json.loads(remote.read(FILE))["run"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        entries = remote.entries()
    if entries:
        raise InputError(
            f"{BACKUP_KEY} is {remote.url}, which is not a run's backup and is not empty: it has "
            f"{abbreviate(entries, limit=3)}. Name a new folder."
        )
    return None


def require_same_run(run: RunDir, remote: RemoteRun, stored_id: str | None) -> None:
    """Refuses a backup, which has this id, of another run than the one in a work directory."""
    if stored_id and stored_id != local_id(run):
        raise InputError(
            f"{remote.url} is the backup of another run than the one in {run.path}. Give each run "
            f"its own {BACKUP_KEY}. To continue the stored run, use an empty --workdir."
        )


def give_id(run: RunDir, stored_id: str | None) -> None:
    """Makes sure that a run has an id: that of its backup, or else its own, or else a new one."""
    own_id = local_id(run) if run.exists() else None
    if not own_id:
        with files.writing(run.path / FILE):
            files.write_versioned(run.path / FILE, {"run": stored_id or uuid.uuid4().hex})
