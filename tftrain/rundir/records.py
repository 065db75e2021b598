"""metrics.jsonl: one JSON object per line, and each step once."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from tftrain.config.task_spec import spec_of
from tftrain.rundir import files

Record = dict[str, Any]


class Records:
    """The metrics file of one folder. The caller makes sure that it has one writer at a time."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "metrics.jsonl"

    def read(self) -> dict[int, Record]:
        """Returns the records by step, without a line that a kill cut short."""
        records = {}
        with contextlib.suppress(FileNotFoundError), self.path.open("rb") as file:
            for line in file:
                with contextlib.suppress(ValueError, KeyError, TypeError):
                    record = json.loads(line)
                    records[record["step"]] = record
        return records

    def append(self, record: Record) -> None:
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
        if any(recorded > step for recorded in records):
            with files.writing(self.path):
                self._rewrite([record for record in records.values() if record["step"] <= step])

    def _rewrite(self, records: list[Record]) -> None:
        files.replace_text(self.path, "".join(files.to_json(record) + "\n" for record in records))

    def _ends_mid_line(self) -> bool:
        if not self.path.exists() or not self.path.stat().st_size:
            return False
        with self.path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read(1) != b"\n"


_COUNTS = ("step", "epoch", "examples", "unreadable", "unreadable_examples")


def metrics_of(record: Record) -> dict[str, Any]:
    return {k: v for k, v in record.items() if k not in _COUNTS and not k.startswith("best/")}


def describe_evaluation(record: Record, task: str, *, with_table: bool = True) -> str:
    return f"eval at step {record['step']}: {describe_metrics(record, task, with_table=with_table)}"


def describe_metrics(record: Record, task: str, *, with_table: bool = True) -> str:
    metrics = metrics_of(record)
    result_table = spec_of(task).result_table
    table = result_table(metrics) if result_table else ""
    if table:
        metrics = {"score": metrics["score"]}
    elif len(metrics) > 1 and metrics["score"] in list(metrics.values())[1:]:
        del metrics["score"]  # It repeats another.
    unreadable = f", {record['unreadable']} unreadable" if record.get("unreadable") else ""
    line = f"{format_metrics(metrics)} ({record['examples']} examples{unreadable})"
    return f"{line}\n{table}" if table and with_table else line


def format_metrics(values: Record) -> str:
    return ", ".join(
        f"{name.removeprefix('metric/')} {'nan' if value is None else format(value, '.4g')}"
        for name, value in values.items()
    )
