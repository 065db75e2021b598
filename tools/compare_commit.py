"""Trains with this working tree and with a commit, and compares the two runs bit for bit.

Usage: python tools/compare_commit.py [--commit=COMMIT] [--only=video,lidar]
       python tools/compare_commit.py [--commit=COMMIT] --config=RECIPE [train's other flags]

It compares config.json, the training and evaluation records, and every variable of the last and
the best checkpoint. A config key or a record's field that only the working tree has is named, but
is no difference. The exit status is 1 if a case differs or fails.

The commit's results for the built-in cases are kept in ~/.cache/tftrain-comparisons.
"""

import argparse
import hashlib
import importlib.metadata
import json
import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "e4105b0"
OWN_TASK = ROOT / "tests/release/v1/rings.py"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tftrain-comparisons"
LIBRARIES = ("av", "keras", "numpy", "opencv-python-headless", "pillow", "tensorflow", "trimesh")
TIMINGS = ("examples_per_second", "input_wait", "seconds")
CHILD_FLAG = "--as-child"

# A run's results as text, by place and name, as in summary["train step 2"]["loss"].
Summary = dict[str, dict[str, str]]


def case(recipe: str | Path, keys: str = "", devices: str = "cpu") -> list[str]:
    """Returns train's flags for a short run. `keys` are KEY=VALUE items, separated by spaces."""
    items = ["train.steps=4", "log.every=1", *keys.split()]
    return [f"--config={recipe}", f"--devices={devices}", *(f"--config.{item}" for item in items)]


CASES = {
    "video": case("video/small", devices="cpu:2"),
    "action": case("action/small"),
    "image": case("image/small", "eval.every=2", devices="cpu:2"),
    "reid": case("reid/small"),
    # With no least score, even an untrained detector has boxes to score.
    "lidar": case("lidar/small", "eval.min_score=0"),
    "points": case("points/small"),
    # The base schedule's 150 steps become about 25 larger ones, through all four phases.
    "multigrid": case(
        "video/small",
        "multigrid.long_cycle=true multigrid.short_cycle=true multigrid.bn_group=2 "
        "model.name=r3d model.width=2 train.steps=150 train.batch_size=4 train.tower_size=2 "
        "train.epoch_size=40",
    ),
    "own": case(OWN_TASK, "train.steps=6 eval.every=3", devices="cpu:2"),
    "own_fast": case(
        OWN_TASK,
        "train.deterministic=false train.steps_per_call=2 train.precision=float16 "
        "optimizer.name=lamb train.clip_norm=1 train.clip_per_tower=true bn.decay=true "
        "bn.decay_every=16 schedule.name=step schedule.every=2 log.every=2",
        devices="cpu:2",
    ),
    "video_augmented": case(
        "video/small",
        "data.stride=1,2,3 data.scale_jitter=1.3 data.color_jitter=0.3 data.cache_gb=0 "
        "data.hold_out=0.05 eval.clips=2 eval.crops=3 model.name=mc3 model.width=4 "
        "model.stem_pool=true train.recompute=block* train.batch_size=8 train.label_smoothing=0.1",
    ),
    "video_srtg": case(
        "video/small",
        "model.srtg=true model.srtg_gate=true model.name=r3d model.width=4 train.batch_size=8",
    ),
    "action_ava": case(
        "action/small",
        "data.multi_label=true data.max_boxes=3 data.scale_jitter=1.3 data.color_jitter=0.3 "
        "model.width=4 train.label_smoothing=0.1",
    ),
    "image_augmented": case(
        "image/small",
        "data.resize=32 data.min_area=0.5 data.rotate=20 data.shear=10 data.zoom=0.2 "
        "data.shift=0.1 data.erase=0.5 data.color_jitter=0.3 train.mixup=0.4 train.ema=0.9 "
        "train.batch_size=32 eval.crops=10 model.name=resnet model.depth=10 model.width=4",
    ),
    "lidar_augmented": case(
        "lidar/small",
        "data.types=Car,Pedestrian,Cyclist data.paste=8,4,4 data.object_rotate=60 "
        "data.object_shift=1 data.rotate=45 data.zoom=0.1 data.points=1024 model.width=8 "
        "eval.min_score=0",
    ),
    "points_augmented": case(
        "points/small",
        "data.rotate=180 data.zoom=0.2 data.shift=0.1 data.cache_gb=0 model.name=pointnet "
        "model.width=4 train.batch_size=32",
    ),
}


class TrainingError(Exception):
    """One side could not train. The message is the end of what it printed."""


def main() -> int:
    """Prints one line for each case, and returns the exit status."""
    commit, cases = parse_arguments()
    all_identical = True
    with tempfile.TemporaryDirectory() as scratch:
        their_tree = Path(scratch) / commit[:7]
        extract_commit(commit, their_tree)
        # Each side generates its own data, so the generators are compared as well.
        their_data = Path(scratch) / "their-data"
        our_data = Path(scratch) / "our-data"
        for name, flags in cases.items():
            started = time.monotonic()
            try:
                ours = train(ROOT, flags, our_data)
                if name in CASES:
                    theirs = train_or_recall(commit, their_tree, flags, their_data)
                else:  # The user's flags may name files, and those can change.
                    theirs = train(their_tree, flags, their_data)
            except TrainingError as error:
                print(f"{name:<17} FAILED in {error}", flush=True)
                all_identical = False
                continue
            differences = find_differences(ours, theirs)
            if differences:
                verdict = f"DIFFERS in {len(differences)} values, first in {differences[0]}"
                all_identical = False
            else:
                verdict = f"identical: {describe_agreement(ours, theirs)}"
            print(f"{name:<17} {verdict} ({time.monotonic() - started:.0f} s)", flush=True)
    return 0 if all_identical else 1


def parse_arguments() -> tuple[str, dict[str, list[str]]]:
    """Returns the commit's full hash, and train's flags for each chosen case."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--commit", default=RELEASE, help=f"the default is the release, {RELEASE}")
    parser.add_argument("--only", help=f"any of {', '.join(CASES)}")
    options, train_flags = parser.parse_known_args()

    command = ["git", "rev-parse", "--verify", "--quiet", f"{options.commit}^{{commit}}"]
    commit = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True).stdout.strip()
    if not commit:
        parser.error(f"this repository has no commit {options.commit}")
    if train_flags:
        if options.only:
            parser.error("give either --only or train's flags")
        if any(flag.startswith("--workdir") for flag in train_flags):
            parser.error("leave out --workdir: each side trains in a temporary folder")
        return commit, {"custom": ["--config.log.every=1", *train_flags]}
    names = options.only.split(",") if options.only else list(CASES)
    if not set(names) <= set(CASES):
        parser.error(f"--only takes any of {', '.join(CASES)}")
    return commit, {name: CASES[name] for name in names}


def extract_commit(commit: str, folder: Path) -> None:
    """Writes a commit's files into a new folder."""
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch) / "commit.zip"
        subprocess.run(["git", "archive", f"--output={archive}", commit], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, folder)


def train(tree: Path, flags: Sequence[str], data_cache: Path) -> Summary:
    """Trains in a new process that imports tftrain from `tree`."""
    # The tree comes first. The child stays in the current folder, for the sake of relative paths
    # in the flags, and -P keeps Python from putting any folder before the tree.
    search_path = os.pathsep.join(map(str, [tree, OWN_TASK.parent, Path.cwd()]))
    environment = os.environ | {
        "PYTHONPATH": search_path,
        "TFTRAIN_CACHE": str(data_cache),
        # On AVX-512 cores, x264's output depends on memory that it has not initialized, so
        # generated videos differ from run to run. With this, glibc fills new memory alike.
        "MALLOC_PERTURB_": "190",
    }
    with tempfile.TemporaryDirectory() as workdir:
        command = [sys.executable, "-P", __file__, CHILD_FLAG, str(tree), workdir, *flags]
        child = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        if child.returncode:
            last_lines = "\n".join(child.stdout.splitlines()[-20:])
            raise TrainingError(f"{tree}, with status {child.returncode}:\n{last_lines}")
        return json.loads((Path(workdir) / "summary.json").read_text())


def train_or_recall(commit: str, tree: Path, flags: Sequence[str], data_cache: Path) -> Summary:
    """As `train`, but only once for one commit, case and machine."""
    conditions = {
        "commit": commit,
        # Without the checkout's path, so that all checkouts on a machine share the results.
        "flags": [flag.replace(str(ROOT), "") for flag in flags],
        "sources": [Path(__file__).read_text(), OWN_TASK.read_text()],
        "machine": describe_machine(),
    }
    key = hashlib.sha256(json.dumps(conditions, sort_keys=True).encode()).hexdigest()
    stored = CACHE / f"{key}.json"
    if not stored.exists():
        summary = train(tree, flags, data_cache)
        CACHE.mkdir(parents=True, exist_ok=True)
        # Renamed when whole, since another comparison may be reading it.
        draft = stored.with_suffix(f".{os.getpid()}.partial")
        draft.write_text(json.dumps(summary))
        draft.replace(stored)
    return json.loads(stored.read_text())


def describe_machine() -> dict[str, Any]:
    """Returns what can change the rounding, other than tftrain itself."""
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists():
        processor = re.findall(r"^(?:model name|flags|Features).*", cpuinfo.read_text(), re.M)[:2]
    else:
        processor = [platform.processor()]
    prefixes = ("TF_", "XLA_", "KERAS_", "OMP_", "ONEDNN_", "DNNL_")
    return {
        "processor": processor,
        "cores": len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count(),
        "python": sys.version,
        "libraries": {name: importlib.metadata.version(name) for name in LIBRARIES},
        "settings": {name: os.environ[name] for name in os.environ if name.startswith(prefixes)},
    }


def find_differences(ours: Summary, theirs: Summary) -> list[str]:
    """Describes each value that differs, in the order of the run."""
    differences = []
    for place in theirs | ours:
        our_values = ours.get(place, {})
        their_values = theirs.get(place, {})
        may_gain_names = place in theirs and not place.endswith("checkpoint")
        names = their_values if may_gain_names else their_values | our_values
        for name in names:
            here = our_values.get(name, "missing")
            there = their_values.get(name, "missing")
            if here != there:
                differences.append(f"{place}: {name} is {here} here and {there} in the commit")
    return differences


def describe_agreement(ours: Summary, theirs: Summary) -> str:
    """Says how much was compared, and names what only the working tree has."""
    training = sum(place.startswith("train step") for place in theirs)
    evaluation = sum(place.startswith("eval step") for place in theirs)
    variables = len(theirs["last checkpoint"])
    text = f"{training} training and {evaluation} evaluation records, {variables} variables"
    new_names = {name for place in ours for name in ours[place] if name not in theirs[place]}
    if new_names:
        text += f"; new here: {', '.join(sorted(new_names))}"
    return text


def run_as_child(tree: Path, workdir: Path, flags: Sequence[str]) -> None:
    """Runs the train command in this process, and writes summary.json into its work directory."""
    sys.argv[1:] = [*flags, f"--workdir={workdir}"]
    try:
        runpy.run_module("tftrain.train", run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise
    check_imports(tree)
    (workdir / "summary.json").write_text(json.dumps(summarize(workdir)))


def check_imports(tree: Path) -> None:
    """Exits if any of tftrain came from elsewhere. An editable install fills in missing modules."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] != "tftrain" or not module.__file__:
            continue
        if not Path(module.__file__).resolve().is_relative_to(tree.resolve() / "tftrain"):
            sys.exit(f"{name} was imported from {module.__file__}, and not from {tree}.")


def summarize(workdir: Path) -> Summary:
    """Returns all of a finished run that does not depend on the clock."""
    description = json.loads((workdir / "config.json").read_text())
    fields = {name: description[name] for name in ("classes", "steps", "splits")}
    summary = {"config.json": flatten(description["config"] | fields)}
    for folder in ("train", "eval"):
        path = workdir / folder / "metrics.jsonl"
        lines = path.read_text().splitlines() if path.exists() else []
        for line in lines:
            record = json.loads(line)
            untimed = {name: value for name, value in record.items() if name not in TIMINGS}
            summary[f"{folder} step {record['step']}"] = flatten(untimed)
    last = workdir / f"checkpoints/{description['steps']:08d}"
    summary["last checkpoint"] = hash_variables(last)
    if (workdir / "best").exists():  # Only this one holds the statistics of precise batch norm.
        summary["best checkpoint"] = hash_variables(workdir / "best")
    return summary


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """Returns nested values under dotted names, as JSON text, which keeps every bit of a float."""
    flat: dict[str, str] = {}
    for name, value in values.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = json.dumps(value)
    return flat


def hash_variables(checkpoint: Path) -> dict[str, str]:
    """Returns each variable's type, shape and a hash of its bytes, so that NaN and -0.0 count."""
    # Only the child needs these, and there tftrain has to be the first to import them.
    import numpy as np
    import tensorflow as tf

    reader = tf.train.load_checkpoint(str(checkpoint))
    hashes = {}
    for name in sorted(reader.get_variable_to_shape_map()):
        array = np.asarray(reader.get_tensor(name))
        digest = hashlib.sha256(array.tobytes()).hexdigest()[:16]
        hashes[name] = f"{array.dtype}{list(array.shape)} #{digest}"
    return hashes


if __name__ == "__main__":
    if sys.argv[1:2] == [CHILD_FLAG]:
        run_as_child(tree=Path(sys.argv[2]), workdir=Path(sys.argv[3]), flags=sys.argv[4:])
    else:
        sys.exit(main())
