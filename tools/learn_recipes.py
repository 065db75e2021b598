"""Scales each full-size recipe down, trains it on real data, and holds it against a baseline.

Usage: python tools/learn_recipes.py --market=DIR [--only=TEXT,...] [--output=DIR]

Only the network's width and depth, the sizes of examples and batches, and the length change. The
losses, the optimizer with its rate, the schedule's shape and the augmentation stay. It prints the
table of docs/benchmarks.md, and exits with 1 if a recipe has not learned. With --output, a second
start takes up the runs of the first.
"""

import argparse
import dataclasses
import functools
import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from support import real_data, runs
from tftrain import config
from tftrain.config.recipes import shipped_recipes

Keys = Mapping[str, object]

_MARGIN = 0.1  # Of the way from the baseline to a perfect score.
# These are for two cores as they are, and docs/benchmarks.md has what they learn.
_SMALL_RECIPES = ("small", "finetune", "probe", "head_only", "custom")


@dataclasses.dataclass(frozen=True)
class Case:
    """How a recipe is scaled down, and what it is held against.

    Attributes:
        data: Lays out its data.
        steps: Its length.
        keys: Its sizes.
        metric: The score.
        baseline: What guessing scores. With None, it is the score of the network before training.
        seen: The training split's name, if the unseen examples are too few to judge by.
        pretrained: Whether it fine-tunes weights that users supply. It then gets some that have
            learned the generated motions.
    """

    data: Callable[[argparse.Namespace, Path], Path]
    steps: int
    keys: Keys
    metric: str = "mean_class_accuracy"
    baseline: float | None = 0.5
    seen: str = ""
    pretrained: bool = False


def _batch(size: int, tower: int | None = None) -> dict[str, int]:
    return {"train.batch_size": size, "train.tower_size": tower or size}


_NARROW = {"model.depth": 10, "model.width": 8}
_RESNET_18 = {"model.depth": 18, "init.weights": "hf://timm/resnet18.a1_in1k"}
_FRAMES = {"data.frames": 8, "data.resize": "36,48", "data.crop": 32, "data.cache_gb": 2}
_CLIPS = _FRAMES | _batch(16) | {"eval.clips": 2}
_BOXES = (
    _FRAMES | _NARROW | _batch(16) | {"data.crop": "32,44", "data.max_boxes": 1, "model.grid": 3}
)
_POOLED = {"data.resize": 54, "data.crop": 48, "eval.crops": 1}  # For a stem that pools.
_PEOPLE = _RESNET_18 | {"data.crop": "64,32", "data.hold_out": 0.33}
_SCANS = {"model.name": "3dssd_small", "model.width": 32, "data.points": 2048} | _batch(2)

_fights = functools.partial(Case, real_data.fights, seen="train")
_actions = functools.partial(Case, real_data.fights_with_boxes, seen="train.csv", pretrained=True)
_cars = functools.partial(
    Case, real_data.kitti, metric="car_bev_easy_r40", baseline=0, seen="train"
)
_people = functools.partial(Case, real_data.market, metric="map", baseline=None)

CASES = {
    "action/ava": _actions(600, _BOXES, metric="map", baseline=None),
    "action/liris": _actions(600, _BOXES),
    "image/resnet50_imagenet": Case(
        real_data.caltech,
        1200,
        {"model.depth": 10, "model.width": 16, "data.resize": 54, "data.crop": 48} | _batch(64, 32),
        baseline=1 / 102,
    ),
    "image/resnet50_voc": Case(
        real_data.caltech_20,
        200,
        _RESNET_18 | {"data.resize": 72, "data.crop": 64, "eval.crops": 1} | _batch(32, 16),
        metric="map",
        baseline=1 / 20,
    ),
    "lidar/3dssd_kitti_3class": _cars(1500, _SCANS),
    "lidar/3dssd_kitti_car": _cars(1500, _SCANS),
    "points/pointnet2_modelnet40": Case(
        real_data.fashion_clouds,
        3000,
        # The rate drops twelve times, as it does on ModelNet40.
        {"model.width": 16, "data.points": 128, "schedule.every": 3900, "eval.votes": 1},
        baseline=0.1,
    ),
    "reid/resnet50_market1501": _people(700, _PEOPLE | _batch(32)),
    "reid/resnet50_veri776": _people(700, _PEOPLE | _batch(32)),
    "video/r2plus1d_18_kinetics": _fights(600, _CLIPS | _NARROW),
    "video/r2plus1d_34_hmdb51": _fights(600, _CLIPS | _NARROW, pretrained=True),
    "video/r2plus1d_34_ucf101": _fights(600, _CLIPS | _NARROW, pretrained=True),
    "video/r3d_50_multigrid_kinetics": _fights(2400, _CLIPS | _NARROW | _POOLED),
    # Its pretrained weights fit no narrow network.
    "video/srtg_r3d_50": _fights(1000, _CLIPS | _NARROW | _POOLED | {"init.weights": ""}),
}


def _length_keys(recipe: str, case: Case) -> dict[str, object]:
    """A recipe that counts in epochs keeps their number, and gets shorter ones."""
    values: dict[str, Any] = config.load_recipe(recipe) | dict(case.keys)
    if values["train.steps"]:
        return {"train.steps": case.steps}
    examples = case.steps * values["train.batch_size"]
    return {"train.epoch_size": round(examples / values["train.epochs"])}


def _train(recipe: str, workdir: Path, keys: Keys) -> dict[str, Any]:
    """Returns the record of the last step's evaluation."""
    quiet = {"eval.every": 10**9, "eval.pictures": False, "log.every": 20}
    runs.finish(runs.train(workdir, f"--config={recipe}", *runs.as_flags(quiet | dict(keys))))
    return runs.records(workdir, "eval")[-1]


def _pretrain(recipe: str, output: Path) -> Path:
    form = config.load_recipe(recipe)["model.form"]
    workdir = output / f"motions-{form}"
    _train("video/small", workdir, {"model.form": form, "model.motion_gain": 0, "train.steps": 200})
    return workdir


def learn(recipe: str, root: Path, output: Path) -> bool:
    """Trains a recipe and prints its row. Returns whether it has learned."""
    case = CASES[recipe]
    workdir = output / recipe.replace("/", "-")
    keys = {**case.keys, **_length_keys(recipe, case), "data.root": root}
    if case.pretrained:
        keys["init.weights"] = _pretrain(recipe, output)
    started = time.monotonic()
    unseen = score = _train(recipe, workdir, keys)[case.metric]
    minutes = (time.monotonic() - started) / 60
    if case.seen:
        flags = ["--name=seen", "--checkpoint=latest", f"--config.data.eval={case.seen}"]
        runs.finish(runs.start(["-m", "tftrain.evaluate", *flags], workdir))
        score = runs.records(workdir, "eval-seen")[-1][case.metric]
    baseline = case.baseline
    if baseline is None:
        untrained = keys | {"train.steps": 1, "optimizer.lr": 0}
        baseline = _train(recipe, Path(f"{workdir}-untrained"), untrained)[case.metric]
    perfect = 100 if recipe.startswith("lidar/") else 1
    has_learned = score > baseline + _MARGIN * (perfect - baseline)
    seen = f"{score:.3g}" if case.seen else ""
    cells = [f"`{recipe}`", f"`{case.metric}`", f"{baseline:.2g}", seen, f"{unseen:.3g}"]
    print(f"| {' | '.join(cells)} | {minutes:.1f} | {'yes' if has_learned else 'NO'} |", flush=True)
    return bool(has_learned)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    data = os.environ.get("TFTRAIN_TEST_DATA", Path(__file__).resolve().parents[2] / "shared/data")
    parser.add_argument("--only", default="", help="parts of recipes' names")
    parser.add_argument(
        "--data", type=Path, default=data, help="holds fights/, kitti/ and caltech101.tar"
    )
    parser.add_argument("--fashion", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--market", type=Path, required=True, help="Market-1501's folder")
    parser.add_argument("--output", type=Path, help="keeps the runs")
    return parser.parse_args()


def full_size_recipes() -> list[str]:
    """Returns the shipped recipes that need a case."""
    return [name for name in shipped_recipes() if not name.endswith(_SMALL_RECIPES)]


def main() -> int:
    """Returns the exit status."""
    options = _options()
    parts = options.only.split(",")
    recipes = [name for name in full_size_recipes() if any(part in name for part in parts)]
    print("| Recipe | Score | Baseline | Seen | Unseen | Minutes | Learns |")
    with tempfile.TemporaryDirectory() as scratch:
        lay_out = functools.cache(lambda data: data(options, Path(scratch, data.__name__)))
        output = options.output or Path(scratch, "runs")
        results = [learn(recipe, lay_out(CASES[recipe].data), output) for recipe in recipes]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
