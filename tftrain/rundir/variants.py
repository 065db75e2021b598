"""The eval-NAME/ folders, which keep scores under other settings apart from the run's own."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path

from tftrain.errors import InputError
from tftrain.rundir import callbacks, files, locks
from tftrain.rundir.backup.remote import BACKUP_KEY
from tftrain.rundir.records import Records
from tftrain.rundir.run import RunDir

_OVERRIDES_FILE = "overrides.json"
_MAX_READABLE_LENGTH = 60  # Of a name that is made from the overrides.


def folder_for(run: RunDir, name: str, overrides: Mapping[str, str]) -> Path:
    """Returns the folder for evaluations with these overrides, without making it."""
    overrides = _bearing_on_scores(overrides)
    if not name and not overrides:
        return run.eval
    if name and not re.fullmatch(r"[\w.=,+-]{1,100}", name):
        raise InputError(f"--name={name} must be up to 100 letters, digits and _.=,+- only.")
    folder = run.path / f"eval-{name or _name_from(overrides)}"
    overrides_file = folder / _OVERRIDES_FILE
    if Records(folder).path.exists() and overrides_file.exists():
        earlier = json.loads(overrides_file.read_text(encoding="utf-8"))
        if earlier != overrides:
            raise InputError(f"{folder} holds scores with the overrides {earlier}. Change --name.")
    return folder


def claim(run: RunDir, folder: Path, overrides: Mapping[str, str]) -> None:
    """Makes the folder, and notes what its scores were computed with."""
    with files.writing(folder), locks.records_lock(folder):
        if folder != run.eval:
            text = json.dumps(_bearing_on_scores(overrides), indent=2)
            files.replace_text(folder / _OVERRIDES_FILE, text + "\n")


def is_writable(folder: Path) -> bool:
    """Whether permissions allow records to be stored in this folder, which need not exist."""
    try:
        files.check_writable(folder, "--workdir")
    except InputError:
        return False
    return True


def _bearing_on_scores(overrides: Mapping[str, str]) -> dict[str, str]:
    """An evaluator with another callback or backup, or none, still makes the run's own records."""
    beside_scores = (callbacks.KEY, BACKUP_KEY)
    return {key: value for key, value in overrides.items() if key not in beside_scores}


def _name_from(overrides: Mapping[str, str]) -> str:
    """Spells the overrides out. If that has to be altered or cut, a digest keeps it unique."""
    text = ",".join(f"{key}={value}" for key, value in sorted(overrides.items()))
    readable = re.sub(r"[^A-Za-z0-9_.=,-]+", "_", text)[:_MAX_READABLE_LENGTH]
    if readable == text:
        return text
    digest = hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:8]
    return f"{readable}-{digest}"
