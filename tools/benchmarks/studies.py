"""The benchmarks of tftrain against itself. Under "ratios", higher is better."""

import argparse
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from PIL import Image

from benchmarks.races import first_device, videos_of
from benchmarks.runner import Entry, race
from benchmarks.workloads import Result
from support import runs
from tftrain.tasks.lidar.synthetic import write_streets
from tftrain.tasks.video.synthetic import write_moving_shapes

# Twelve headings 16 degrees apart, which a short run cannot tell apart for certain.
_CLOSE_MOTIONS = {
    f"{degrees:03d}": (math.sin(math.radians(degrees)), math.cos(math.radians(degrees)))
    for degrees in range(2, 180, 16)
}


def _variants(model: str, options: argparse.Namespace, count: int, **keys: Result) -> Result:
    common = {"model": model, "devices": first_device(options.devices), "count": count}
    return race(
        {k: [Entry("", "step", common | {"keys": x})] for k, x in keys.items()}, options.rounds
    )


def towers(options: argparse.Namespace) -> Result:
    result = _variants(
        "resnet", options, 1, two={"train.batch_size": 64}, eight={"train.batch_size": 256}
    )
    ratio = result["two"]["megabytes"] / result["eight"]["megabytes"]
    return result | {"ratios": {"memory_2_vs_8_towers": ratio}}


def recompute(options: argparse.Namespace) -> Result:
    result = _variants("r2plus1d", options, 2, plain={}, recomputed={"train.recompute": "block*"})
    plain, lean = result["plain"], result["recomputed"]
    ratios = {"recompute_memory_gain": plain["megabytes"] / lean["megabytes"]}
    return result | {"ratios": ratios | {"recompute_speed": plain["median"] / lean["median"]}}


def deterministic(options: argparse.Namespace) -> Result:
    common = {"recipe": "video/small", "devices": first_device(options.devices), "count": 15}
    sides = {
        name: [Entry("", "recipe_step", common | {"keys": {"train.deterministic": name == "on"}})]
        for name in ("off", "on")
    }
    result: Result = race(sides, options.rounds)
    return result | {
        "ratios": {"deterministic_speed": result["off"]["median"] / result["on"]["median"]}
    }


def lidar(options: argparse.Namespace) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        if not (root := options.data / "kitti").is_dir():
            write_streets(root := Path(scratch) / "streets", (8, 1))
        result = Entry("", "lidar_step", {"root": root}).run()
    step, search = (statistics.median(result[x]) for x in ("seconds", "sampling_and_grouping"))
    return result | {"ratios": {"lidar_step_vs_sampling_and_grouping": step / search}}


def seeking(_options: argparse.Namespace) -> Result:
    result = Entry("", "seeking").run()
    return result | {"ratios": {"minute_1_vs_14": result["minute_1"] / result["minute_14"]}}


def listing(_options: argparse.Namespace) -> Result:
    """Each row has a name of its own. Links make that many files cheap."""
    result = {}
    with tempfile.TemporaryDirectory() as scratch:
        (first := Path(scratch) / "files" / "0").mkdir(parents=True)
        for number in range(1000):
            Image.new("L", (8, 8), number % 256).save(first / f"{number}.png")
        for folder in range(1, 1000):
            first.with_name(str(folder)).symlink_to(first)
        for count in (100_000, 1_000_000):
            rows = (f"files/{n // 1000}/{n % 1000}.png,class{n % 100}\n" for n in range(count))
            (Path(scratch) / "labels.csv").write_text("path,label\n" + "".join(rows))
            found = Entry("", "listing", {"root": scratch}).run()
            result[str(count)] = {
                "seconds": found["seconds"][0],
                "megabytes": found["megabytes"] - found["megabytes_before"],
            }
    few, many = result.values()
    return result | {"ratios": {f"listing_{x}_per_row": 10 * few[x] / many[x] for x in few}}


def lock(options: argparse.Namespace) -> Result:
    """The share of one loader's time that holds Python's lock, as py-spy samples it."""
    shares = {}
    with tempfile.TemporaryDirectory() as scratch:
        videos = videos_of(options, scratch)
        loaders = {"video": (videos, 0, ""), "video_cached": (videos, 4, "")}
        loaders |= {name: ("", 0, f"{name}/small") for name in ("image", "lidar")}
        for name, (root, cache_gb, recipe) in loaders.items():
            entry = Entry(
                "", "load_forever", {"root": root, "cache_gb": cache_gb, "recipe": recipe}
            )
            environment = os.environ | {"TFTRAIN_CACHE": scratch}
            with subprocess.Popen(
                entry.command(), stdout=subprocess.PIPE, env=environment
            ) as child:
                try:
                    assert child.stdout and b"warm\n" in child.stdout
                    held, running = (_samples(child.pid, scratch, x) for x in ("--gil", "--idle"))
                finally:
                    child.kill()
            shares[name] = held / running
    return {"share_holding_the_lock": shares, "ratios": {}}


def _samples(pid: int, scratch: str, mode: str) -> int:
    spy, output = Path(sys.executable).with_name("py-spy"), Path(scratch) / "samples.txt"
    flags = ["--duration=4", "--rate=200", "--format=raw", f"--output={output}", f"--pid={pid}"]
    subprocess.run([spy, "record", mode, *flags], check=True, capture_output=True)
    return sum(map(int, re.findall(r"load_forever.* (\d+)$", output.read_text(), re.MULTILINE)))


def checkpoint(_options: argparse.Namespace) -> Result:
    seconds = Entry("", "checkpoint_stall").run()
    stall = seconds["background_call"] + max(seconds["next_step_delay"], 0)
    return {
        "seconds": seconds,
        "ratios": {"blocking_save_vs_stall": seconds["blocking_save"] / stall},
    }


def memory(_options: argparse.Namespace) -> Result:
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


def retrieval(_options: argparse.Namespace) -> Result:
    return {**Entry("", "retrieval_memory").run(), "ratios": {}}


def multigrid(_options: argparse.Namespace) -> Result:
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
