"""Which has come further: a work directory, or its backup."""

from tftrain.rundir.backup.remote import Listing, RemoteRun, whole_steps
from tftrain.rundir.records import Records, parse_records
from tftrain.rundir.run import RunDir

RESTORING_MARKER = ".restoring"  # In a work directory that has only a part of its backup.


def lead_of_backup(run: RunDir, remote: RemoteRun, listing: Listing) -> str:
    """Says what the backup has that a copy from the work directory would undo, if anything."""
    stored_step = max(whole_steps(listing), default=0)
    local_step = max(run.saved_steps(), default=0)
    if stored_step < local_step:
        return ""
    if stored_step > local_step or (run.path / RESTORING_MARKER).exists():
        return f"step {stored_step}"
    # An evaluator elsewhere may have scored more of the same checkpoints.
    for records in map(Records, {run.eval, *run.eval_folders()}):
        name = run.name_of(records.path)
        if name in listing:
            stored = parse_records(remote.read(name).splitlines())
            lacking = [step for step in stored.keys() - records.read().keys() if step <= local_step]
            if lacking:
                return f"a score of step {min(lacking)}"
    return ""
