"""Which examples a folder's scores are of. Scores of other examples cannot be compared to them."""

import hashlib
from pathlib import Path
from typing import Any

from tftrain.data.bulk import BulkSplit
from tftrain.errors import InputError
from tftrain.rundir import files, locks
from tftrain.rundir.records import Record, Records
from tftrain.rundir.run import RunDir
from tftrain.task import Split

Summary = dict[str, Any]  # The number of "examples", and their "digest".

_FILE = "scored_examples.json"
_DIGEST_LENGTH = 32  # Hexadecimal digits.


def summarize(split: Split) -> Summary:
    """Returns what is stored of a split, to notice that its examples have changed."""
    digest = hashlib.sha256()
    if isinstance(split, BulkSplit):
        digest.update(split.digest().encode())
    elif isinstance(split, Split) and (whole := split._digest()):
        digest.update(whole.encode())
    else:
        for index in range(len(split)):
            digest.update(split.identity(index).encode(errors="surrogateescape") + b"\0")
    return {"examples": len(split), "digest": digest.hexdigest()[:_DIGEST_LENGTH]}


class ScoredExamples:
    """The evaluation split of the run's eval/, or of an eval-NAME/.

    config.json has its summary if the trainer evaluates. Otherwise a file beside best/ has it,
    since only the trainer may write config.json.
    """

    def __init__(self, run: RunDir, folder: Path) -> None:
        self._run = run
        self._folder = folder
        self._is_runs_own = folder == run.eval
        self._path = run.best_folder(folder).with_name(_FILE)

    def stored(self) -> Summary | None:
        """Returns the summary that new scores must agree with, if there is one."""
        if self._is_runs_own:
            splits = self._run.read().splits if self._run.exists() else {}
            if "eval" in splits:
                return splits["eval"]
        elif not Records(self._folder).read():
            return None
        try:
            fields = files.read_versioned(self._path)
            return {"examples": fields["examples"], "digest": fields["digest"]}
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"{self._path} is damaged ({error}). Remove it.") from None

    def store(self, summary: Summary | None) -> None:
        """Replaces the summary, or with None forgets it."""
        with files.writing(self._path):
            if summary is None:
                self._path.unlink(missing_ok=True)
            else:
                files.write_versioned(self._path, summary)

    def claim(self, summary: Summary) -> None:
        """Stores the summary of the first split that is scored."""
        with files.writing(self._path), locks.records_lock(self._folder):
            if not self.stored():
                self.store(summary)

    def check(self, summary: Summary) -> None:
        """Refuses a split that is not the stored one."""
        stored = self.stored()
        if stored and stored != summary:
            raise self._refusal(stored["examples"], summary["examples"])

    def check_count(self, record: Record) -> None:
        """Refuses a record of another number of examples, where a release stored no summary."""
        earlier = list(Records(self._folder).read().values())
        if earlier and not self.stored() and _listed(earlier[-1]) != _listed(record):
            raise self._refusal(_listed(earlier[-1]), _listed(record))

    def _refusal(self, before: int, now: int) -> InputError:
        name = "--name=NAME" if self._is_runs_own else "another --name=NAME"
        return InputError(
            f"The list of eval examples or their labels has changed ({before} before, {now} now), "
            f"so a score could not be compared with those in {self._folder}. Restore the files, "
            f"or pass {name} to score these examples into eval-NAME/."
        )


def _listed(record: Record) -> int:
    return record["examples"] + record.get("unreadable", 0)
