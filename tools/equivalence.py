"""Trains one config in several ways, and compares every step's loss and the final state.

Usage: python tools/equivalence.py [--steps=200] [--picture=FILE.png] [flags of tftrain.train]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import launch_workers
import numpy as np

from support import runs

TOLERANCE = 1e-6
REFERENCE = "1 device"  # Its name sorts first.


def train_in_every_way(folder: Path, flags: list[str], steps: int) -> list[int]:
    """Trains each way into a folder of its name. Returns the steps at which the kills came."""
    for name, count in ((REFERENCE, 1), ("2 devices", 2), ("4 devices", 4)):
        runs.finish(runs.train(folder / name, *flags, f"--devices=cpu:{count}"))
    launcher = [launch_workers.__file__, "--workers=2", *flags]
    runs.finish(runs.start(launcher, folder / "2 workers"))

    killed = folder / "killed on 2, 2 and 4 devices, finished on 1"
    kills = []
    for quarter, count in enumerate((2, 2, 4), 1):
        process = runs.train(killed, *flags, f"--devices=cpu:{count}")
        # A few steps past a checkpoint, so that there is work to lose.
        runs.wait_for_records(process, killed, quarter * steps // 4 + 3)
        process.kill()
        process.wait()
        kills.append(len(runs.records(killed)))
    runs.finish(runs.train(killed, *flags, "--devices=cpu:1"))
    return kills


def report_difference(run: Path, reference: Path) -> float:
    """Prints how two runs differ, and returns the largest relative difference in a loss."""
    error = np.abs(np.divide(runs.losses(run), runs.losses(reference)) - 1).max()
    state = "bit-identical" if runs.same_final_state(reference, run) else "not bit-identical"
    print(f"{run.name}: losses differ by at most {error:.1e}; the final state is {state}")
    return float(error)


def main() -> int:
    """Prints how each way differs from one device, and returns 1 if a loss differs too much."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--picture", type=Path, help="a .png file for the curves and predictions")
    options, train_flags = parser.parse_known_args()
    keys = {
        "train.steps": options.steps,
        "log.every": 1,
        "checkpoint.every": 10,
        "eval.every": options.steps if options.picture else 0,
    }
    flags = ["--config=video/small", *runs.as_flags(keys), *train_flags]
    with tempfile.TemporaryDirectory() as scratch:
        kills = train_in_every_way(Path(scratch), flags, options.steps)
        reference, *others = sorted(Path(scratch).glob("*/"))
        errors = [report_difference(run, reference) for run in others]
        if options.picture:
            from support.picture import draw_runs  # Only this needs matplotlib.

            draw_runs([reference, *others], kills, options.picture)
    return 0 if all(error <= TOLERANCE for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
