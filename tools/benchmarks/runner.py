"""Runs contenders in turn, each in a process of its own."""

import dataclasses
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.workloads import Result
from tftrain.data.cache import cache_root

_TORCH = ("torch==2.13.0", "numpy", "opencv-python-headless")
_PATIENCE = 1.5  # A peer's setting is given up when it takes this much longer than its best.


@dataclasses.dataclass(frozen=True)
class Entry:
    """A function of one of the contenders' files, with its arguments."""

    side: str  # "", "keras_" or "torch_".
    function: str
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    environment: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def command(self) -> list[str]:
        python = _torch_python() if self.side == "torch_" else sys.executable
        module = {"": "ours", "keras_": "stock_keras", "torch_": "pytorch"}[self.side]
        return [
            python,
            "-m",
            f"benchmarks.contenders.{module}",
            self.function,
            json.dumps(self.arguments, default=str),
        ]

    def run(self, timeout: float | None = None) -> Result:
        environment = {
            **os.environ,
            **self.environment,
            "PYTHONPATH": str(Path(__file__).parents[1]),
        }
        process = subprocess.run(
            self.command(), capture_output=True, text=True, env=environment, timeout=timeout
        )
        if process.returncode:
            sys.exit(f"{self} failed:\n{process.stderr}")
        print(self, process.stdout.splitlines()[-1], file=sys.stderr)
        return json.loads(process.stdout.splitlines()[-1])


def race(sides: Mapping[str, Sequence[Entry]], rounds: int) -> dict[str, Result]:
    """The first round tries each side's settings, and the later ones use its fastest."""
    chosen = {name: _fastest(entries) for name, entries in sides.items()}
    results = {name: [first] for name, (_, first, _) in chosen.items()}
    for _ in range(rounds - 1):
        for name, (entry, _, _) in chosen.items():
            results[name].append(entry.run())
    return {name: _summary(results[name]) | {"tried": chosen[name][2]} for name in sides}


def _fastest(entries: Sequence[Entry]) -> tuple[Entry, Result, list[Result]]:
    entries[0].command()  # Any installing happens before the clock starts.
    finished, tried, timeout = [], [], None
    for entry in entries:
        started, settings = time.monotonic(), {**entry.arguments, **entry.environment}
        try:
            result = entry.run(timeout)
        except subprocess.TimeoutExpired:
            tried.append(settings | {"given_up_after_seconds": timeout})
            continue
        timeout = min(_PATIENCE * (time.monotonic() - started), timeout or float("inf"))
        finished.append((entry, result))
        tried.append(settings | {"median": statistics.median(result["seconds"])})
    return *min(finished, key=lambda pair: statistics.median(pair[1]["seconds"])), tried


def _summary(results: Sequence[Result]) -> Result:
    seconds = [x for result in results for x in result["seconds"]]
    megabytes = statistics.median(result["megabytes"] for result in results)
    spread = {"median": statistics.median(seconds), "least": min(seconds), "most": max(seconds)}
    return results[0] | {"seconds": seconds, "megabytes": megabytes} | spread


def _torch_python() -> str:
    folder = cache_root() / "benchmark-torch"
    python = str(folder / "bin" / "python")
    if not (folder / "installed").exists():
        print(f"Installing PyTorch into {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *_TORCH], check=True)
        (folder / "installed").touch()
    return python
