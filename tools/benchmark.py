"""Measures speed and memory. Run nothing else meanwhile; docs/benchmarks.md has the method.

Usage: python tools/benchmark.py [--only=step,checkpoint,...] [--output=FILE.json]
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import contenders
import psutil
import runs

from tftrain.data.synthetic_video import write_moving_shapes

Result = dict[str, Any]  # Under "ratios", higher is better.

# Twelve headings 16 degrees apart, which a short run cannot tell apart for certain.
_CLOSE_MOTIONS = {
    f"{degrees:03d}": (math.sin(math.radians(degrees)), math.cos(math.radians(degrees)))
    for degrees in range(2, 180, 16)
}


def measure(contender: str) -> Any:
    result = subprocess.run(
        [sys.executable, contenders.__file__, contender], capture_output=True, text=True
    )
    if result.returncode:
        sys.exit(f"{contender} failed:\n{result.stderr}")
    return json.loads(result.stdout.splitlines()[-1])


def step(rounds: int) -> Result:
    seconds: dict[str, list[float]] = {"tftrain_step": [], "keras_step": []}
    for _ in range(rounds):
        for name, times in seconds.items():
            times += measure(name)
    ours, theirs = (statistics.median(times) for times in seconds.values())
    return {"seconds": seconds, "ratios": {"video_step_vs_keras": theirs / ours}}


def checkpoint(_rounds: int) -> Result:
    seconds = measure("checkpoint_stall")
    stall = seconds["background_call"] + max(seconds["next_step_delay"], 0)
    return {
        "seconds": seconds,
        "ratios": {"blocking_save_vs_stall": seconds["blocking_save"] / stall},
    }


def memory(_rounds: int) -> Result:
    """Each epoch decodes 64 clips anew, saves and evaluates."""
    resident = {}
    with tempfile.TemporaryDirectory() as scratch:
        data, run = Path(scratch) / "data", Path(scratch) / "run"
        write_moving_shapes(data, counts=(16, 4))
        keys = {"data.root": data, "data.cache_gb": 0, "train.epochs": 52, "eval.every": 2}
        trainer = runs.train(
            run, "--config=video/small", *(f"--config.{k}={v}" for k, v in keys.items())
        )
        for epoch in (5, 50):
            runs.wait_for_records(trainer, run, epoch, "eval")
            resident[epoch] = psutil.Process(trainer.pid).memory_info().rss / 1e6
        runs.finish(trainer)
    return {
        "megabytes_by_epoch": resident,
        "ratios": {"memory_5th_vs_50th_epoch": resident[5] / resident[50]},
    }


def retrieval(_rounds: int) -> Result:
    return {**measure("retrieval_memory"), "ratios": {}}


def multigrid(_rounds: int) -> Result:
    """Three seeds each. Wall time is the whole command's, start-up and evaluation included."""
    results: Result = {name: {"seconds": [], "top1": []} for name in ("plain", "multigrid")}
    with tempfile.TemporaryDirectory() as scratch:
        write_moving_shapes(data := Path(scratch) / "data", _CLOSE_MOTIONS, counts=(40, 30))
        keys = {
            "data.root": data,
            "train.batch_size": 8,
            "train.steps": 1500,
            "bn.precise_batches": 40,
        }
        keys |= {
            "model.name": "r3d",
            "model.motion_gain": 0,
            "eval.every": 10**6,
            "checkpoint.every": 0,
        }
        keys |= {"optimizer.name": "sgd", "optimizer.lr": 0.02, "optimizer.weight_decay": 1e-4}
        for seed in range(3):
            for name, result in results.items():
                cycles = dict.fromkeys(
                    ("multigrid.long_cycle", "multigrid.short_cycle"), name != "plain"
                )
                flags = [f"--config.{k}={v}" for k, v in (keys | cycles | {"seed": seed}).items()]
                run, started = Path(scratch) / f"{name}{seed}", time.perf_counter()
                runs.finish(runs.train(run, "--config=video/small", *flags))
                result["seconds"].append(time.perf_counter() - started)
                result["top1"].append(runs.records(run, "eval")[-1]["top1"])
                print(name, result, file=sys.stderr)
    plain, cycled = (statistics.median(result["seconds"]) for result in results.values())
    return results | {"ratios": {"multigrid_vs_plain": plain / cycled}}


def main() -> None:
    benchmarks = {each.__name__: each for each in (step, checkpoint, memory, retrieval, multigrid)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", default="step,checkpoint,memory,retrieval", help=f"any of {', '.join(benchmarks)}"
    )
    parser.add_argument(
        "--rounds", type=int, default=2, help="turns that each side of `step` takes"
    )
    parser.add_argument("--output", type=Path)
    options = parser.parse_args()
    names = options.only.split(",")
    if not set(names) <= set(benchmarks):
        parser.error(f"--only takes any of {', '.join(benchmarks)}")
    report: Result = {"ratios": {}}
    for name in names:
        report[name] = benchmarks[name](options.rounds)
        report["ratios"] |= report[name].pop("ratios")
    print(text := json.dumps(report, indent=2))
    if options.output:
        options.output.write_text(text + "\n")


if __name__ == "__main__":
    main()
