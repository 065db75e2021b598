"""The folder best/. The records say which step is the best, and this keeps best/ true to them."""

import dataclasses
import shlex
import uuid
from collections.abc import Mapping
from pathlib import Path

from tftrain.console import log
from tftrain.rundir import checkpoint, files
from tftrain.rundir.checkpoint import PRECISE, Checkpoint, DamagedCheckpointError
from tftrain.rundir.ranking import Ranking
from tftrain.rundir.records import Record, Records
from tftrain.rundir.run import RunDir

# Among records, it says that they were scored with statistics that numbered checkpoints lack.
_PRECISE_MARKER = ".precise_bn"


@dataclasses.dataclass(frozen=True)
class _Contents:
    """What best/ holds."""

    intact: Checkpoint | None
    description: str  # Such as "RUN/best holds step 200".


class BestCheckpoint:
    """The checkpoint of the best evaluation in one folder of records.

    Args:
        run: the work directory.
        records_folder: its eval/, or an eval-NAME/.
        ranking: says which record is the best.

    Attributes:
        folder: the run's best/, or that of the eval-NAME/.
    """

    def __init__(self, run: RunDir, records_folder: Path, ranking: Ranking) -> None:
        self.folder = run.best_folder(records_folder)
        self._run = run
        self._records = Records(records_folder)
        self._precise_marker = records_folder / _PRECISE_MARKER
        self._ranking = ranking
        self._last_warning = ""

    def read(self) -> Checkpoint:
        """Reads best/, or the checkpoint that belongs in it. It writes nothing.

        Raises:
            DamagedCheckpointError: best/ is damaged or gone, and cannot be restored.
        """
        # The records first: a writer adds one only after best/ has followed it.
        records = self._records.read()
        contents = self._look()
        ranked = self._ranked(records, contents)
        if not ranked:
            if contents.intact:
                return contents.intact
            raise DamagedCheckpointError(f"{contents.description}. Use --checkpoint=latest.")
        found = self._first_at_hand(ranked if contents.intact else ranked[:1], contents)
        if found is None:
            raise DamagedCheckpointError(self._describe_loss(ranked, contents))
        if found.step != ranked[0]["step"]:
            self._warn(f"{self._describe_loss(ranked, contents)} Step {found.step} stands in.")
        elif found is not contents.intact:
            best = self._ranking.describe_record(ranked[0])
            self._warn(f"{contents.description}. The best is {best}, so its checkpoint is used.")
        return found

    def update(self, records: Mapping[int, Record], scored: Checkpoint | None = None) -> None:
        """Puts the best step into best/, unless it is there. The caller holds the records' lock.

        If that step's checkpoint is gone, the best one that is left stands in, with a warning. It
        never replaces a damaged best/, which may still be mended.

        Args:
            records: all records by step, with any that is about to be added.
            scored: the checkpoint that has just been scored, if one has.
        """
        if scored and scored.section(PRECISE):
            with files.writing(self._precise_marker):
                self._precise_marker.touch()
        contents = self._look()
        ranked = self._ranked(records, contents)
        if not ranked:
            return
        is_damaged = self.folder.exists() and not contents.intact
        found = self._first_at_hand(ranked[:1] if is_damaged else ranked, contents, scored)
        if found and found is not contents.intact:
            meta = found.meta | {"record": records[found.step]}
            checkpoint.write(self.folder, dataclasses.replace(found, meta=meta))
            if is_damaged or found is not scored:
                self._warn(f"{contents.description}. Restored step {found.step} in its place.")
        if found is None:
            self._warn(self._describe_loss(ranked, contents))
        elif found.step != ranked[0]["step"]:
            best = self._ranking.describe_record(ranked[0])
            self._warn(
                f"The best is {best}, but {self._describe_absence(ranked[0])} "
                f"Meanwhile {self.folder} holds the best checkpoint that is left."
            )

    def awaits(self, step: int) -> bool:
        """Whether the step belongs in best/, and only scoring it again can put it there."""
        best = self._ranking.best(list(self._records.read().values()))
        if best is None or best["step"] != step or not self._needs_precise_statistics():
            return False
        held = self._look().intact
        return held is None or held.step != step

    def _look(self) -> _Contents:
        if not self._run.at_hand(self.folder).exists():
            return _Contents(None, f"{self.folder} is missing")
        try:
            held = checkpoint.read(self.folder)
        except DamagedCheckpointError as error:
            return _Contents(None, str(error).rstrip("."))
        return _Contents(held, f"{self.folder} holds step {held.step}")

    def _ranked(self, records: Mapping[int, Record], contents: _Contents) -> list[Record]:
        """Returns the records, the best first, with that of best/ if a kill kept it from them."""
        candidates = list(records.values())
        held = contents.intact
        if held and held.step not in records and "record" in held.meta:
            # A step that the run has not reached is left from before a resume.
            last_step = max(self._run.saved_steps(), default=held.step)
            if held.step <= last_step:
                candidates.insert(0, held.meta["record"])
        return self._ranking.best_first(candidates)

    def _first_at_hand(
        self,
        ranked: list[Record],
        contents: _Contents,
        scored: Checkpoint | None = None,
    ) -> Checkpoint | None:
        """Returns the weights of the first of these records whose weights still exist."""
        metric = self._ranking.metric
        held = contents.intact
        for record in ranked:
            step = record["step"]
            if held and held.step == step:
                # After a resume with changes, the same step has other weights and another score.
                held_value = held.meta.get("record", record).get(metric)
                if held_value == record[metric]:
                    return held
            if scored and scored.step == step:
                return scored
            stored = self._read_saved(step)
            if stored:
                return stored
        return None

    def _read_saved(self, step: int) -> Checkpoint | None:
        """Reads a numbered checkpoint, if it is intact and is all that was scored."""
        folder = self._run.checkpoint_folder(step)
        if not folder.exists() or self._needs_precise_statistics():
            return None
        try:
            return checkpoint.read(self._run.at_hand(folder))
        except DamagedCheckpointError:
            return None

    def _needs_precise_statistics(self) -> bool:
        if self._precise_marker.exists():
            return True
        # A run of an earlier release has no marker.
        return self._run.exists() and bool(self._run.read().values.get("bn.precise_batches"))

    def _describe_loss(self, ranked: list[Record], contents: _Contents) -> str:
        best = self._ranking.describe_record(ranked[0])
        text = (
            f"{contents.description}. The best is {best}, but {self._describe_absence(ranked[0])}"
        )
        if contents.intact:
            return text
        saved_steps = self._run.saved_steps()
        left = next((record for record in ranked[1:] if record["step"] in saved_steps), None)
        if left:
            next_best = self._ranking.describe_record(left)
            return f"{text} The next best that is left is {next_best}: --checkpoint={left['step']}."
        return f"{text} To do without it, use --checkpoint=latest."

    def _describe_absence(self, best: Record) -> str:
        """Says why the best step cannot be put into best/, and what to do."""
        step = best["step"]
        if self._run.checkpoint_folder(step).exists() and self._needs_precise_statistics():
            workdir = shlex.quote(str(self._run.path))
            return (
                "its checkpoint lacks the precise statistics that were scored. To restore it, run "
                f"`tftrain evaluate --workdir={workdir} --checkpoint={step}`."
            )
        return f"its checkpoint is gone or damaged. Restore {self.folder} from a copy if you can."

    def _warn(self, text: str) -> None:
        """A loss lasts, and is named once and not at every evaluation."""
        if text != self._last_warning:
            log.warning("%s", text)
        self._last_warning = text


def set_aside_after(folder: Path, step: int) -> None:
    """Renames a best/ that holds a later step than the one that the run goes back to."""
    try:
        held_step = checkpoint.read_meta(folder)["step"]
    except DamagedCheckpointError:
        return
    if held_step > step:
        aside = folder.with_name(f"{folder.name}.abandoned-{held_step}-{uuid.uuid4().hex[:8]}")
        with files.writing(aside):
            folder.rename(aside)
        log.warning(f"{folder} held the later step {held_step}, and was renamed to {aside.name}.")
