"""The race from a command to the end of its first step, against a script in stock Keras."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks import workloads
from benchmarks.races import first_device, keras_settings
from benchmarks.workloads import Result
from support import runs
from tftrain.tasks.image.synthetic import write_shapes

_STARTS_PER_ROUND = 2


def first_step(options: argparse.Namespace) -> Result:
    """Starts ResNet-18 on a folder of images. Our command also checks it and makes a run folder."""
    device = first_device(options.devices)
    batch_size, side, *_ = workloads.STEPS["resnet"].batch_shape
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "images")
        write_shapes(root, counts=(batch_size, 1))
        keys = {
            "data.root": root,
            "data.crop": side,
            "model.name": "resnet",
            "model.width": workloads.BLOCK_WIDTHS[0],
            "train.batch_size": batch_size,
            "train.tower_size": batch_size,
            "train.steps": 1,
            "train.deterministic": False,
            "eval.every": 0,
        }
        ours = [sys.executable, "-m", "tftrain.train", "--config=image/small", *runs.as_flags(keys)]
        theirs = min(
            keras_settings("first_step", device, root=root),
            key=lambda entry: _seconds_to_step(entry.command(), entry.whole_environment()),
        )
        seconds: dict[str, list[float]] = {"tftrain": [], "keras": []}
        for start in range(_STARTS_PER_ROUND * options.rounds):
            flags = [f"--workdir={scratch}/run{start}", f"--devices={device}"]
            seconds["tftrain"].append(_seconds_to_step([*ours, *flags]))
            seconds["keras"].append(_seconds_to_step(theirs.command(), theirs.whole_environment()))
    ratio = statistics.median(seconds["keras"]) / statistics.median(seconds["tftrain"])
    return {"seconds": seconds, "ratios": {"first_step_vs_keras": ratio}}


def _seconds_to_step(command: Sequence[str], environment: Mapping[str, str] | None = None) -> float:
    started = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment, text=True
    ) as process:
        assert process.stdout
        lines = [(time.perf_counter() - started, line) for line in process.stdout]
    for seconds, line in lines:
        if line.startswith("step 1/1") and not process.returncode:
            return seconds
    sys.exit(f"{command} failed:\n" + "".join(line for _, line in lines))
