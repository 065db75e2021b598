"""Records as lines for people."""

from typing import Any

from tftrain.metrics.kitti import kitti_table
from tftrain.rundir.records import Record

_COUNTS = ("step", "epoch", "examples", "unreadable", "unreadable_examples")


def metrics_of(record: Record) -> dict[str, Any]:
    return {k: v for k, v in record.items() if k not in _COUNTS and not k.startswith("best/")}


def describe_evaluation(record: Record, with_table: bool = True) -> str:
    return f"eval at step {record['step']}: {describe_metrics(record, with_table)}"


def describe_metrics(record: Record, with_table: bool = True) -> str:
    metrics = metrics_of(record)
    if table := kitti_table(metrics):
        metrics = {"score": metrics["score"]}
    elif len(metrics) > 1 and metrics["score"] in list(metrics.values())[1:]:
        del metrics["score"]  # It repeats another.
    unreadable = f", {record['unreadable']} unreadable" if record.get("unreadable") else ""
    line = f"{pairs(metrics)} ({record['examples']} examples{unreadable})"
    return f"{line}\n{table}" if table and with_table else line


def pairs(values: Record) -> str:
    return ", ".join(
        f"{name.removeprefix('metric/')} {'nan' if value is None else format(value, '.4g')}"
        for name, value in values.items()
    )
