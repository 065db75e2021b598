"""Multigrid against a plain run, and against a plain run that is cut to multigrid's time."""

import argparse
import functools
import statistics
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks import workloads
from benchmarks.workloads import Result
from support import runs
from support.picture import draw_accuracy_by_time
from tftrain.data.cache import made_once
from tftrain.data.videos.encode import write_video
from tftrain.tasks.image.idx import read_idx

_HEADINGS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
_CLIPS = {"train": 12_000, "val": 2_000}
_IDX_PREFIXES = {"train": "train", "val": "t10k"}
_SIDE = 44
_FRAMES = 20
_PIXELS_PER_FRAME = (0.2, 0.5)  # The least and the greatest speed.
_MAGNIFICATIONS = (0.6, 1.6)  # As in real video, a thing may be near or far.

_SEEDS = range(3)
_STEPS = 5000
_KEYS = {  # Over video/small. The rate is the plain run's best on held-out training clips.
    "model.name": "r3d",
    "model.motion_gain": 0,
    "model.dropout": 0,
    "data.frames": 16,
    "data.stride": 1,
    "data.resize": _SIDE,
    "data.crop": 40,
    "data.flip": False,
    "train.batch_size": 8,
    "train.steps": _STEPS,
    "train.deterministic": False,
    "train.clip_norm": 0,
    "optimizer.name": "sgd",
    "optimizer.lr": 0.03,
    "optimizer.weight_decay": 1e-4,
    "eval.every": 10**6,  # Only at the end.
    "checkpoint.every": 0,
    "log.every": 200,
}
_LONG = {"multigrid.long_cycle": True}
_SHORT = {"multigrid.short_cycle": True}
_IN_TIME = "long cycle, same crop"


def multigrid(options: argparse.Namespace) -> Result:
    """Trains on moving garments, with three seeds for the main runs. Times are whole commands'."""
    if not options.fashion.is_dir():
        return {"skipped": f"There is no {options.fashion}. Set --fashion.", "ratios": {}}
    root = made_once("benchmark-garments", functools.partial(_write_garments, options.fashion))
    results: dict[str, list[Result]] = {}

    def train(name: str, keys: Result, seed: int = 0) -> None:
        results.setdefault(name, []).append(_train(keys | {"data.root": root, "seed": seed}))
        print(name, results[name][-1], file=sys.stderr)

    def median(name: str, figure: str) -> float:
        return statistics.median(result[figure] for result in results[name])

    _fill_cache(root)
    fixed_seconds = _train({"data.root": root, "train.steps": 1})["seconds"]
    for seed in _SEEDS:
        train("plain", {}, seed)
        train(_IN_TIME, _LONG | {"multigrid.keep_crop": True}, seed)
    plain, in_time = median("plain", "seconds"), median(_IN_TIME, "seconds")
    equal_steps = round(_STEPS * (in_time - fixed_seconds) / (plain - fixed_seconds))
    for seed in _SEEDS:
        train("plain, cut short", {"train.steps": equal_steps}, seed)
    published = {"multigrid.zoom": True}
    train("both cycles", _LONG | _SHORT | published)
    train("long cycle", _LONG | published)
    train("short cycle", _SHORT | published)
    if options.output:
        draw_accuracy_by_time(results, options.output.with_name("multigrid.png"))
    return results | {"ratios": {"multigrid_vs_plain": plain / in_time}}


def _train(keys: Result) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        flags = ["--config=video/small", *runs.as_flags(_KEYS | keys)]
        seconds = workloads.seconds(lambda: runs.finish(runs.train(run, *flags)))
        (record,) = runs.records(run, "eval")
    return {"seconds": round(seconds, 1), "steps": record["step"], "top1": record["top1"]}


def _fill_cache(root: Path) -> None:
    """Takes one epoch of tiny clips, so that no timed run decodes."""
    batch = 100
    tiny = {"data.frames": 1, "train.batch_size": batch, "train.tower_size": batch}
    _train(tiny | {"data.root": root, "train.steps": _CLIPS["train"] // batch})


def _write_garments(fashion: Path, root: Path) -> None:
    """Writes clips of drifting Fashion-MNIST images. A class is a garment and a heading."""
    rng = np.random.default_rng(0)
    for split, prefix in _IDX_PREFIXES.items():
        images = read_idx(fashion / f"{prefix}-images-idx3-ubyte.gz", 3)
        garments = read_idx(fashion / f"{prefix}-labels-idx1-ubyte.gz", 1)
        for number in range(_CLIPS[split]):
            heading = str(rng.choice(list(_HEADINGS)))
            velocity = np.multiply(_HEADINGS[heading], rng.uniform(*_PIXELS_PER_FRAME))
            scale = rng.uniform(*_MAGNIFICATIONS)
            folder = root / split / f"{garments[number]}_{heading}"
            folder.mkdir(parents=True, exist_ok=True)
            write_video(folder / f"{number}.mp4", _drifting(images[number], scale, velocity))


def _drifting(image: np.ndarray, scale: float, velocity: np.ndarray) -> list[np.ndarray]:
    """Returns frames in which the image passes through the centre halfway."""
    frames = []
    for moment in np.arange(_FRAMES) - _FRAMES / 2:
        corner = (_SIDE - scale * len(image)) / 2 + moment * velocity
        moved = cv2.warpAffine(image, np.column_stack([scale * np.eye(2), corner]), (_SIDE, _SIDE))
        frames.append(cv2.cvtColor(moved, cv2.COLOR_GRAY2RGB))
    return frames
