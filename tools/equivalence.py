"""Trains one config in several ways, and compares every step's loss and the final state.

Usage: python tools/equivalence.py [--steps=200] [flags of tftrain.train]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import launch_workers
import numpy as np

from support import runs

TOLERANCE = 1e-6


def killed_and_moved(workdir: Path, flags: list[str], steps: int) -> None:
    for quarter, devices in enumerate((2, 2, 4), 1):
        process = runs.train(workdir, *flags, f"--devices=cpu:{devices}")
        runs.wait_for_records(process, workdir, quarter * steps // 4 + 3)
        process.kill()
        process.wait()
    runs.finish(runs.train(workdir, *flags, "--devices=cpu:1"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--steps", type=int, default=200)
    options, more = parser.parse_known_args()
    keys = {"train.steps": options.steps, "log.every": 1, "eval.every": 0, "checkpoint.every": 10}
    flags = ["--config=video/small", *(f"--config.{k}={v}" for k, v in keys.items()), *more]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for count in (1, 2, 4):
            runs.finish(runs.train(folder / f"{count} devices", *flags, f"--devices=cpu:{count}"))
        runs.finish(
            runs.start([launch_workers.__file__, "--workers=2", *flags], folder / "2 workers")
        )
        killed_and_moved(
            folder / "killed on 2, 2 and 4 devices, finished on 1", flags, options.steps
        )
        reference = folder / "1 devices"
        expected = np.array([record["loss"] for record in runs.records(reference)])
        worst = 0.0
        for run in sorted(path for path in folder.glob("*/") if path != reference):
            error = np.abs([record["loss"] for record in runs.records(run)] / expected - 1).max()
            same = "bit-identical" if runs.same_final_state(reference, run) else "not bit-identical"
            print(f"{run.name}: losses differ by at most {error:.1e}; the final state is {same}")
            worst = max(worst, error)
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
