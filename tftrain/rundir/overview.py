"""How far a run has come, read from its files alone. Nothing is written, and no task is loaded."""

import dataclasses
import re
import statistics
from pathlib import Path

from tftrain.config import Flat
from tftrain.config.engine_keys import ENGINE_KEYS
from tftrain.config.task_spec import spec_of
from tftrain.errors import InputError
from tftrain.references import is_reference
from tftrain.rundir import files, locks
from tftrain.rundir.early_stopping import final_step
from tftrain.rundir.ranking import Ranking
from tftrain.rundir.records import Record, Records
from tftrain.rundir.run import RunDir

_TIMED_RECORDS = 9  # The median of these leaves out the slow first steps after a start.
# How `console.LogFile` opens an entry, whose message may have further lines.
_LOG_LEVEL = re.compile(rb"^\d{4}-\d\d-\d\d [\d:,]+ ([A-Z]+) ", re.MULTILINE)


@dataclasses.dataclass(frozen=True)
class Overview:
    """A run at a glance.

    Attributes:
        state: "training", "stopped", "failed", "finished" or "ended early"; or "locked" where the
            file system cannot tell whether the lock's holder is alive; or "unfinished" for a
            backup, which cannot tell that either.
        step: the last that a live trainer has logged, or else the one that a resume starts from.
        steps: the run's length.
        best: the best evaluation, such as "step 200 (top1 0.93)", or nothing.
        seconds_left: the time that the remaining steps take, if there are any and it is known.
        values: the config, with the default of each key that is newer than the run.
    """

    state: str
    step: int
    steps: int
    best: str
    seconds_left: float | None
    values: Flat


def read_overview(run: RunDir) -> Overview:
    """Looks at a run, which may be live. Raises `InputError` if there is none that can be read."""
    try:
        return _read(run)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{run} cannot be read as a run: {error!r}") from None


def _read(run: RunDir) -> Overview:
    manifest = run.read()
    values = _defaults(manifest.task) | manifest.values
    # The lock comes first: a trainer that ends meanwhile must not be taken for a stopped one.
    is_training = locks.peek_at_trainer(run.path)
    saved_steps = run.saved_steps()
    evaluations = Records(run.eval).read()
    recent = Records(run.train).read_last(_TIMED_RECORDS)

    final = final_step(run, saved_steps)
    has_ended = final in saved_steps and (final in evaluations or not values["eval.every"])
    step = max(saved_steps, default=0)
    if is_training or is_training is None:
        state = "training" if is_training else "locked"
        step = max([step, *(record["step"] for record in recent)])
    elif has_ended:
        state = "finished" if final == manifest.steps else "ended early"
    elif run.is_copy:
        state = "unfinished"
    else:
        state = "failed" if _ends_with_error(run.log) else "stopped"

    ranking = Ranking(values["eval.metric"], values["eval.mode"])
    best = ranking.best(list(evaluations.values()))
    return Overview(
        state=state,
        step=step,
        steps=manifest.steps,
        best=ranking.describe_record(best) if best else "",
        seconds_left=None if has_ended else _seconds_for(final - step, recent, values),
        values=values,
    )


def _defaults(task: str) -> Flat:
    """The keys of a user's task are left out, since only its own code could tell them."""
    task_keys = () if is_reference(task) else spec_of(task).keys
    return {key.name: key.default for key in (*ENGINE_KEYS, *task_keys)}


def _ends_with_error(log_file: Path) -> bool:
    """A trainer's last entry in its log is the error that ended it. A kill leaves none."""
    return _LOG_LEVEL.findall(files.read_end(log_file))[-1:] == [b"ERROR"]


def _seconds_for(steps: int, recent: list[Record], values: Flat) -> float | None:
    seconds_per_step = [
        record.get("batch_size", values["train.batch_size"]) / record["examples_per_second"]
        for record in recent
        if record.get("examples_per_second")
    ]
    return steps * statistics.median(seconds_per_step) if seconds_per_step else None
