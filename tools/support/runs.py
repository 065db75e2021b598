"""Starts tftrain's commands and reads their results, for the other tools."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tftrain import runtime
from tftrain.rundir.run import RunDir


def as_flags(keys: Mapping[str, object]) -> list[str]:
    """Returns a --config.KEY=VALUE flag for each key."""
    return [f"--config.{name}={value}" for name, value in keys.items()]


def start(arguments: Sequence[str], workdir: Path) -> subprocess.Popen[bytes]:
    """Runs `python ARGUMENTS --workdir=...`, with its output in a file beside the folder."""
    workdir.parent.mkdir(parents=True, exist_ok=True)
    with workdir.with_name(f"{workdir.name}.txt").open("ab") as output:
        command = [sys.executable, *arguments, f"--workdir={workdir}"]
        return subprocess.Popen(command, stdout=output, stderr=output)


def train(workdir: Path, *flags: str) -> subprocess.Popen[bytes]:
    """Starts the trainer."""
    return start(["-m", "tftrain.train", *flags], workdir)


def finish(process: subprocess.Popen[bytes]) -> None:
    """Waits for a process, and exits if it failed."""
    if process.wait():
        sys.exit(f"Exit status {process.returncode} from {process.args!r}")


def wait_for(
    process: subprocess.Popen[bytes], condition: Callable[[], object], pause: float = 0.05
) -> bool:
    """Returns whether the condition held before the process ended."""
    while process.poll() is None:
        if condition():
            return True
        time.sleep(pause)
    return False


def wait_for_records(
    process: subprocess.Popen[bytes], workdir: Path, count: int, folder: str = "train"
) -> None:
    """Waits until the run has this many records, and exits if the process ends before that."""
    if not wait_for(process, lambda: len(records(workdir, folder)) >= count):
        sys.exit(f"It ended too early, with status {process.returncode}: {process.args!r}")


def records(workdir: Path, folder: str = "train") -> list[dict[str, Any]]:
    """Returns every whole line of metrics.jsonl, so that a step that was written twice shows."""
    path = workdir / folder / "metrics.jsonl"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def losses(workdir: Path) -> list[float]:
    """Returns the loss of each training record."""
    return [record["loss"] for record in records(workdir)]


def same_final_state(first: Path, second: Path) -> bool:
    """Whether the latest checkpoints of two runs are bit-identical."""
    runtime.import_tensorflow()
    from tftrain.rundir.store import CheckpointStore

    ours = CheckpointStore(RunDir(first)).read().values
    theirs = CheckpointStore(RunDir(second)).read().values
    if ours.keys() != theirs.keys():
        return False
    return all(ours[name].tobytes() == theirs[name].tobytes() for name in ours)


def report_claims(claims: Mapping[str, bool]) -> int:
    """Prints whether each claim holds, and returns the exit status: 1 if any does not."""
    for claim, holds in claims.items():
        print(f"{'yes' if holds else 'NO '} {claim}")
    return 0 if all(claims.values()) else 1
