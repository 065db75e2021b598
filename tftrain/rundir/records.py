"""A step's record of named values: as a line of metrics.jsonl, and as a line of the log."""

import contextlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tftrain.config.task_spec import spec_of
from tftrain.rundir import files
from tftrain.rundir.run import RunManifest

Record = dict[str, Any]

# The fields of an evaluation's record that say what was scored, and not how well.
_NOT_METRICS = ("step", "epoch", "examples", "unreadable", "unreadable_examples")
_TOP5 = re.compile(r"(.*/|clip_)?top5")


class Records:
    """The metrics.jsonl of one folder: one JSON object a line, and each step once.

    The caller makes sure that it has one writer at a time.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / "metrics.jsonl"

    def read(self) -> dict[int, Record]:
        """Returns the records by step, without a line that a kill cut short."""
        with contextlib.suppress(FileNotFoundError), self.path.open("rb") as file:
            return parse_records(file)
        return {}

    def read_last(self, count: int) -> list[Record]:
        """Returns up to this many of the newest records, without reading a long file through."""
        return list(parse_records(files.read_end(self.path).splitlines()).values())[-count:]

    def append(self, record: Record) -> None:
        """Adds a record, after dropping a last line that a kill cut short."""
        with files.writing(self.path):
            self.path.parent.mkdir(exist_ok=True)
            if self._ends_mid_line():
                self._rewrite(list(self.read().values()))
            with self.path.open("a", encoding="utf-8") as file:
                file.write(files.to_json(record) + "\n")
            # A checkpoint must never reach the disk before the records that lead up to it.
            files.sync(self.path)

    def drop_after(self, step: int) -> None:
        """Forgets the steps that a resumed run is about to take again."""
        records = self.read()
        kept = [record for record in records.values() if record["step"] <= step]
        if len(kept) < len(records):
            with files.writing(self.path):
                self._rewrite(kept)

    def _rewrite(self, records: list[Record]) -> None:
        files.replace_text(self.path, "".join(files.to_json(record) + "\n" for record in records))

    def _ends_mid_line(self) -> bool:
        if not self.path.exists() or not self.path.stat().st_size:
            return False
        with self.path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read(1) != b"\n"


def parse_records(lines: Iterable[bytes]) -> dict[int, Record]:
    """Returns the records of these lines by step, without any line that is not one."""
    records = {}
    for line in lines:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            record = json.loads(line)
            records[record["step"]] = record
    return records


def metrics_of(record: Record) -> dict[str, Any]:
    """Returns an evaluation's own metrics, without its counts and the best values so far."""
    return {
        name: value
        for name, value in record.items()
        if name not in _NOT_METRICS and not name.startswith("best/")
    }


def describe_evaluation(record: Record, run: RunManifest, *, with_table: bool = True) -> str:
    """Returns an evaluation's step and metrics, for the log."""
    metrics = describe_metrics(record, run.task, len(run.classes), with_table=with_table)
    return f"eval at step {record['step']}: {metrics}"


def describe_metrics(
    record: Record, task: str, class_count: int, *, with_table: bool = True
) -> str:
    """Returns a line of metrics. If the task has a table for them, the line has only the score."""
    metrics = metrics_of(record)
    if 0 < class_count <= 5:  # Top-5 is then always 1.
        metrics = {name: value for name, value in metrics.items() if not _TOP5.fullmatch(name)}
    result_table = spec_of(task).result_table
    table = result_table(metrics) if result_table else ""
    others = {name: value for name, value in metrics.items() if name != "score"}
    if table:
        shown = {"score": metrics["score"]}
    elif others and metrics["score"] in others.values():
        shown = others  # The score only repeats one of them.
    else:
        shown = metrics
    counts = f"{record['examples']} examples"
    if record.get("unreadable"):
        counts += f", {record['unreadable']} unreadable"
    line = f"{format_metrics(shown)} ({counts})"
    return f"{line}\n{table}" if table and with_table else line


def format_metrics(values: Record) -> str:
    """Returns text such as "loss 0.6931, top1 0.5". None is how JSON holds a NaN."""
    texts = []
    for name, value in values.items():
        number = "nan" if value is None else f"{value:.4g}"
        texts.append(f"{name.removeprefix('metric/')} {number}")
    return ", ".join(texts)
