"""Starts tftrain's commands and reads their results, for the other tools."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tftrain import runtime
from tftrain.rundir.run import RunDir


def start(arguments: Sequence[str], workdir: Path) -> subprocess.Popen[bytes]:
    """Runs `python ARGUMENTS --workdir=...`, with its output in a file beside the folder."""
    workdir.parent.mkdir(parents=True, exist_ok=True)
    with workdir.with_name(f"{workdir.name}.txt").open("ab") as output:
        command = [sys.executable, *arguments, f"--workdir={workdir}"]
        return subprocess.Popen(command, stdout=output, stderr=output)


def train(workdir: Path, *flags: str) -> subprocess.Popen[bytes]:
    return start(["-m", "tftrain.train", *flags], workdir)


def finish(process: subprocess.Popen[bytes]) -> None:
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
    if not wait_for(process, lambda: len(records(workdir, folder)) >= count):
        sys.exit(f"It ended too early, with status {process.returncode}: {process.args!r}")


def records(workdir: Path, folder: str = "train") -> list[dict[str, Any]]:
    """Every whole line, so that a step that was written twice shows."""
    path = workdir / folder / "metrics.jsonl"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def same_final_state(first: Path, second: Path) -> bool:
    runtime.import_tensorflow()
    from tftrain.rundir.store import CheckpointStore

    ours, theirs = (CheckpointStore(RunDir(path)).read().values for path in (first, second))
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[k], theirs[k]) for k in ours)
