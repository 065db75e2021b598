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
from typing import Any, Literal, NamedTuple

from benchmarks.workloads import Result
from tftrain.data.cache import cache_root, digest

_TOOLS = Path(__file__).parents[1]
_TORCH = ("torch==2.13.0", "numpy", "opencv-python-headless", "pillow", "transformers")
_PATIENCE = 1.5  # A peer's setting is given up when it takes this much longer than its best.


@dataclasses.dataclass(frozen=True)
class Entry:
    """A function of one of the modules in contenders/, with its arguments and environment.

    One that `compiles` is never given up, since its process's time says nothing of its steps.
    """

    side: Literal["ours", "stock_keras", "compiled", "pytorch", "probing", "sharded"]
    function: str
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    environment: Mapping[str, str] = dataclasses.field(default_factory=dict)
    compiles: bool = False

    def command(self) -> list[str]:
        """Returns the command that runs it, and installs PyTorch if that is needed."""
        python = _torch_python() if self.side in ("pytorch", "probing") else sys.executable
        arguments = json.dumps(self.arguments, default=str)
        return [python, "-m", f"benchmarks.contenders.{self.side}", self.function, arguments]

    def whole_environment(self) -> dict[str, str]:
        """Returns the environment for that command."""
        search_path = filter(None, [str(_TOOLS), os.environ.get("PYTHONPATH")])
        return {**os.environ, **self.environment, "PYTHONPATH": os.pathsep.join(search_path)}

    def run(self, timeout: float | None = None) -> Result:
        """Runs it in a new process, and returns the function's result."""
        process = subprocess.run(
            self.command(),
            capture_output=True,
            text=True,
            env=self.whole_environment(),
            timeout=timeout,
        )
        if process.returncode:
            sys.exit(f"{self} failed:\n{process.stderr}")
        last_line = process.stdout.splitlines()[-1]
        print(self, last_line, file=sys.stderr)
        return json.loads(last_line)


class _Trial(NamedTuple):
    """A side's first round, in which each of its settings was tried."""

    fastest: Entry
    result: Result
    tried: list[Result]


def race(sides: Mapping[str, Sequence[Entry]], rounds: int) -> dict[str, Result]:
    """Times the sides in turn. The first round tries each side's settings for the fastest."""
    trials = {name: _try_settings(entries) for name, entries in sides.items()}
    results = {name: [trial.result] for name, trial in trials.items()}
    for _ in range(rounds - 1):
        for name, trial in trials.items():
            results[name].append(trial.fastest.run())
    return {name: _summary(results[name]) | {"tried": trials[name].tried} for name in sides}


def _try_settings(entries: Sequence[Entry]) -> _Trial:
    entries[0].command()  # Any installing happens before the clock starts.
    tried: list[Result] = []
    finished: list[_Trial] = []
    timeout = None
    for entry in entries:
        settings = {**entry.arguments, **entry.environment}
        started = time.monotonic()
        try:
            result = entry.run(None if entry.compiles else timeout)
        except subprocess.TimeoutExpired:
            tried.append(settings | {"given_up_after_seconds": timeout})
            continue
        timeout = min(_PATIENCE * (time.monotonic() - started), timeout or float("inf"))
        costs = {key: result[key] for key in ("first_seconds", "megabytes") if key in result}
        tried.append(settings | costs | {"median": statistics.median(result["seconds"])})
        finished.append(_Trial(entry, result, tried))
    return min(finished, key=lambda trial: statistics.median(trial.result["seconds"]))


def _summary(results: Sequence[Result]) -> Result:
    seconds = [each for result in results for each in result["seconds"]]
    megabytes = statistics.median(result["megabytes"] for result in results)
    spread = {"median": statistics.median(seconds), "least": min(seconds), "most": max(seconds)}
    return results[0] | {"seconds": seconds, "megabytes": megabytes} | spread


def _torch_python() -> str:
    folder = cache_root() / "benchmark-torch"
    python = str(folder / "bin" / "python")
    marker = folder / f"installed-{digest(_TORCH)}"
    if not marker.exists():
        print(f"Installing PyTorch into {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *_TORCH], check=True)
        marker.touch()
    return python
