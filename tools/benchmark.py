"""Measures speed and memory. Run nothing else meanwhile; docs/benchmarks.md has the method.

Usage: python tools/benchmark.py [--only=step,clips,...] [--devices=gpu:0,1] [--output=FILE.json]
"""

import argparse
import json
import os
import re
from pathlib import Path

from benchmarks import multigrid, probes, races, sharding, start_up, studies
from benchmarks.workloads import Result

_RACES = (
    races.step,
    races.bfloat16,
    races.r3d,
    races.image,
    races.vit,
    races.small,
    start_up.first_step,
    races.fit,
    races.clips,
    sharding.shards,
    probes.probe,
    races.scaling,
)
_STUDIES = (
    studies.towers,
    studies.recompute,
    studies.allocator,
    studies.deterministic,
    studies.lock,
    studies.handover,
    studies.lidar,
    studies.seeking,
    studies.listing,
    sharding.records,
    studies.checkpoint,
    studies.memory,
    studies.retrieval,
    studies.segmentation,
    studies.many_classes,
    multigrid.multigrid,
    multigrid.multigrid_ablations,
)
BENCHMARKS = {benchmark.__name__: benchmark for benchmark in (*_RACES, *_STUDIES)}


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = ",".join(race.__name__ for race in _RACES)
    known = ", ".join(BENCHMARKS)
    data = os.environ.get("TFTRAIN_TEST_DATA", Path(__file__).resolve().parents[2] / "shared/data")
    parser.add_argument("--only", default=usual, help=f"any of {known}; the default is {usual}")
    parser.add_argument("--rounds", type=int, default=2, help="turns that each side takes")
    parser.add_argument("--devices", default="cpu", help="races use the first, and scaling all")
    parser.add_argument("--data", type=Path, default=data, help="holds fights/ and kitti/")
    parser.add_argument("--fashion", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--output", type=Path)
    options = parser.parse_args()
    if not set(options.only.split(",")) <= set(BENCHMARKS):
        parser.error(f"--only takes any of {known}")
    if not re.fullmatch(r"cpu(:\d+)?|gpu(:\d+(,\d+)*)?", options.devices) or options.rounds < 1:
        parser.error("write --devices as cpu, cpu:2, gpu or gpu:0,1, and --rounds as 1 or more")
    if options.output and not options.output.parent.is_dir():
        parser.error(f"there is no folder {options.output.parent}")
    return options


def _table(name: str, result: Result) -> str:
    lines = [name]
    for side, figures in result.items():
        if isinstance(figures, dict) and "median" in figures:
            time = f"{figures['median']:8.3g} s ({figures['least']:.3g} to {figures['most']:.3g})"
            lines.append(f"  {side:<15} {time}, {figures['megabytes']:,.0f} MB")
        else:
            lines.append(f"  {side:<15} {json.dumps(figures)}")
    return "\n".join(lines)


def main() -> None:
    """Runs the chosen benchmarks, and prints each one's figures and then all ratios."""
    options = _options()
    report: Result = {"ratios": {}, "devices": options.devices}
    for name in options.only.split(","):
        report[name] = BENCHMARKS[name](options)
        report["ratios"] |= report[name].pop("ratios")
        print(_table(name, report[name]), flush=True)
        if options.output:  # After each part, so that an interruption loses little.
            options.output.write_text(json.dumps(report, indent=2) + "\n")
    print("\n".join(f"{ratio:6.2f}  {name}" for name, ratio in report["ratios"].items()))


if __name__ == "__main__":
    main()
