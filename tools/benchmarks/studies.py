"""The benchmarks of tftrain against itself. Under "ratios", higher is better."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from PIL import Image

from benchmarks.races import first_device, videos_of
from benchmarks.runner import Entry, race
from benchmarks.workloads import Result
from support import runs
from tftrain.tasks.lidar.synthetic import write_streets
from tftrain.tasks.video.synthetic import write_moving_shapes


def towers(options: argparse.Namespace) -> Result:
    """Compares the memory of two towers and of eight, on one device."""
    variants = {"two": {"train.batch_size": 64}, "eight": {"train.batch_size": 256}}
    result = _race_variants("resnet", variants, options, timed_steps=1)
    ratio = result["two"]["megabytes"] / result["eight"]["megabytes"]
    return result | {"ratios": {"memory_2_vs_8_towers": ratio}}


def recompute(options: argparse.Namespace) -> Result:
    """Measures what `train.recompute` saves in memory and costs in time."""
    variants: Result = {"plain": {}, "recomputed": {"train.recompute": "block*"}}
    result = _race_variants("r2plus1d", variants, options, timed_steps=2)
    ratios = {
        "recompute_memory_gain": result["plain"]["megabytes"] / result["recomputed"]["megabytes"],
        "recompute_speed": result["plain"]["median"] / result["recomputed"]["median"],
    }
    return result | {"ratios": ratios}


def allocator(options: argparse.Namespace) -> Result:
    """Measures the CPU's step with oneDNN's pool, and with each large tensor mapped by itself."""
    arguments = {"model": "r2plus1d", "devices": "cpu", "keys": {}}
    unpooled = {
        "TF_ONEDNN_USE_SYSTEM_ALLOCATOR": "1",
        "MALLOC_TRIM_THRESHOLD_": "4000000",
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    }
    sides = {
        "pooled": [Entry("ours", "step", arguments)],
        "unpooled": [Entry("ours", "step", arguments, unpooled)],
    }
    result: Result = race(sides, options.rounds)
    ratios = {
        "unpooled_memory_gain": result["pooled"]["megabytes"] / result["unpooled"]["megabytes"],
        "unpooled_speed": result["pooled"]["median"] / result["unpooled"]["median"],
    }
    return result | {"ratios": ratios}


def deterministic(options: argparse.Namespace) -> Result:
    """Measures what `train.deterministic` costs."""
    common = {"recipe": "video/small", "devices": first_device(options.devices), "count": 15}
    sides = {
        "off": [Entry("ours", "recipe_step", common | {"keys": {"train.deterministic": False}})],
        "on": [Entry("ours", "recipe_step", common | {"keys": {"train.deterministic": True}})],
    }
    result: Result = race(sides, options.rounds)
    ratio = result["off"]["median"] / result["on"]["median"]
    return result | {"ratios": {"deterministic_speed": ratio}}


def lidar(options: argparse.Namespace) -> Result:
    """Measures the share of 3DSSD's step that goes to sampling and grouping."""
    with tempfile.TemporaryDirectory() as scratch:
        root = options.data / "kitti"
        if not root.is_dir():
            root = Path(scratch) / "streets"
            write_streets(root, counts=(8, 1))
        result = Entry("ours", "lidar_step", {"root": root}).run()
    step = statistics.median(result["seconds"])
    search = statistics.median(result["sampling_and_grouping"])
    return result | {"ratios": {"lidar_step_vs_sampling_and_grouping": step / search}}


def seeking(_options: argparse.Namespace) -> Result:
    """Compares reading a clip from the start of a long video and from near its end."""
    result = Entry("ours", "seeking").run()
    return result | {"ratios": {"minute_1_vs_14": result["minute_1"] / result["minute_14"]}}


def listing(_options: argparse.Namespace) -> Result:
    """Measures how the time and memory of listing grow from 100,000 rows to ten times as many."""
    result = {}
    with tempfile.TemporaryDirectory() as scratch:
        _write_a_million_images(Path(scratch) / "files")
        for count in (100_000, 1_000_000):
            rows = (f"files/{n // 1000}/{n % 1000}.png,class{n % 100}\n" for n in range(count))
            (Path(scratch) / "labels.csv").write_text("path,label\n" + "".join(rows))
            measured = Entry("ours", "listing", {"root": scratch}).run()
            result[str(count)] = {
                "seconds": measured["seconds"][0],
                "megabytes": measured["megabytes"] - measured["megabytes_before"],
            }
    few, many = result.values()
    ratios = {f"listing_{cost}_per_row": 10 * few[cost] / many[cost] for cost in few}
    return result | {"ratios": ratios}


def lock(options: argparse.Namespace) -> Result:
    """Measures the share of one loader's time that holds Python's lock, as py-spy samples it."""
    with tempfile.TemporaryDirectory() as scratch:
        videos = videos_of(options, scratch)
        loaders: dict[str, Result] = {
            "video": {"root": videos},
            "video_cached": {"root": videos, "cache_gb": 4},
            "image": {"recipe": "image/small"},
            "lidar": {"recipe": "lidar/small"},
        }
        shares = {name: _lock_share(arguments, scratch) for name, arguments in loaders.items()}
    return {"share_holding_the_lock": shares, "ratios": {}}


def handover(options: argparse.Namespace) -> Result:
    """Measures the trainer's CPU time for a tower that takes no work to load."""
    sides = {
        "processes": [Entry("ours", "handover", {"processes": 2})],
        "threads": [Entry("ours", "handover", {"processes": 0})],
    }
    result: Result = race(sides, options.rounds)
    ratio = result["threads"]["median"] / result["processes"]["median"]
    return result | {"ratios": {"handover_threads_vs_processes": ratio}}


def checkpoint(_options: argparse.Namespace) -> Result:
    """Compares a blocking save with the time for which a background save stalls training."""
    seconds = Entry("ours", "checkpoint_stall").run()
    stall = seconds["background_call"] + max(seconds["next_step_delay"], 0)
    ratio = seconds["blocking_save"] / stall
    return {"seconds": seconds, "ratios": {"blocking_save_vs_stall": ratio}}


def memory(_options: argparse.Namespace) -> Result:
    """Looks for a leak in a run whose every epoch decodes 64 clips anew, saves and evaluates."""
    megabytes = {}
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch) / "data"
        run = Path(scratch) / "run"
        write_moving_shapes(data, counts=(16, 4))
        keys = {"data.root": data, "data.cache_gb": 0, "train.epochs": 52, "eval.every": 2}
        trainer = runs.train(run, "--config=video/small", *runs.as_flags(keys))
        for epoch in (5, 50):
            runs.wait_for_records(trainer, run, epoch, "eval")
            megabytes[epoch] = psutil.Process(trainer.pid).memory_info().rss / 1e6
        runs.finish(trainer)
    ratio = megabytes[5] / megabytes[50]
    return {"megabytes_by_epoch": megabytes, "ratios": {"memory_5th_vs_50th_epoch": ratio}}


def retrieval(_options: argparse.Namespace) -> Result:
    """Measures the memory of scoring a large gallery."""
    return {**Entry("ours", "retrieval_memory").run(), "ratios": {}}


def segmentation(_options: argparse.Namespace) -> Result:
    """Compares the memory of scoring a U-Net's IoU on 200 images and on 2,000."""
    return _memory_of_scoring("segmentation", few=200, many=2000)


def many_classes(_options: argparse.Namespace) -> Result:
    """Compares the memory of scoring 20,000 classes on 2,000 images and on 20,000."""
    return _memory_of_scoring("many_classes", few=2000, many=20_000)


def _race_variants(
    model: str, variants: Result, options: argparse.Namespace, timed_steps: int
) -> Result:
    """Races one model's step under several sets of keys."""
    common = {"model": model, "devices": first_device(options.devices), "count": timed_steps}
    sides = {
        name: [Entry("ours", "step", common | {"keys": keys})] for name, keys in variants.items()
    }
    return race(sides, options.rounds)


def _memory_of_scoring(function: str, few: int, many: int) -> Result:
    """Measures the peak of a whole run, for two sizes of its evaluation split."""
    megabytes = {}
    for examples in (few, many):
        result = Entry("ours", function, {"examples": examples}).run()
        if result["record"]["examples"] != examples:
            sys.exit(f"{function} did not score all {examples} examples: {result['record']}")
        megabytes[examples] = result["megabytes"]
    ratios = {f"{function}_memory_{few}_vs_{many}": megabytes[few] / megabytes[many]}
    return {"megabytes_by_examples": megabytes, "ratios": ratios}


def _write_a_million_images(folder: Path) -> None:
    """Writes FOLDER/N/M.png for all N and M below 1,000. Links make that many names cheap."""
    first = folder / "0"
    first.mkdir(parents=True)
    for number in range(1000):
        Image.new("L", (8, 8), number % 256).save(first / f"{number}.png")
    for number in range(1, 1000):
        (folder / str(number)).symlink_to(first)


def _lock_share(arguments: Result, scratch: str) -> float:
    entry = Entry("ours", "load_forever", arguments, {"TFTRAIN_CACHE": scratch})
    environment = entry.whole_environment()
    with subprocess.Popen(entry.command(), stdout=subprocess.PIPE, env=environment) as child:
        try:
            assert child.stdout
            if b"warm\n" not in child.stdout:  # This reads lines until that one comes.
                sys.exit(f"{entry} ended before it was warm.")
            holding = _count_samples(child.pid, scratch, "--gil")
            return holding / _count_samples(child.pid, scratch, "--idle")
        finally:
            child.kill()


def _count_samples(pid: int, scratch: str, mode: str) -> int:
    py_spy = Path(sys.executable).with_name("py-spy")
    output = Path(scratch) / "samples.txt"
    flags = ["--duration=4", "--rate=200", "--format=raw", f"--output={output}", f"--pid={pid}"]
    subprocess.run([py_spy, "record", mode, *flags], check=True, capture_output=True)
    counts = re.findall(r"load_forever.* (\d+)$", output.read_text(), re.MULTILINE)
    return sum(int(count) for count in counts)
