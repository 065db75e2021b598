"""The benchmarks of shards and of an object store. Under "ratios", higher is better."""

import argparse
import io
import os
import random
import shutil
import statistics
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.runner import Entry
from benchmarks.workloads import Result
from support import s3
from support.relay import Relay
from support.shards import FORMATS, records_of, write_split
from tftrain.data import spill
from tftrain.data.cores import usable_cores

_URL = "s3://bucket/data"
_COPIES = 4  # Of each photograph, so that an epoch is long beside the start of a pipeline.
_EPOCHS = 2
_SHARDS = 8
_LATENCY_SECONDS = 0.03
_NO_ROOM_GB = "0.001"
_GENERATED_IMAGES = {"train": 1500, "val": 5}  # Of each of two classes.
_RECORDS_PER_SHARD = 100_000


def shards(options: argparse.Namespace) -> Result:
    """Races augmented JPEGs from each format against loose files, tf.data and a slow server."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        s3.serving("bucket") as server,
        Relay(server.port, _LATENCY_SECONDS) as relay,
    ):
        data = Path(scratch, "data")
        images = _write_photographs(options.data / "caltech101.tar", data)
        for kind in FORMATS:
            server.upload(data / kind, f"{_URL}/{kind}")
        server.upload(data / "once", f"{_URL}/once")
        environment = {"TFTRAIN_CACHE": f"{scratch}/cache"} | s3.Server(relay.port).environment()
        sides = _sides(data, images, environment)
        rounds = [
            {name: entry.run() for name, entry in sides.items()} for _ in range(options.rounds)
        ]

    result: Result = {"ratios": {}}
    for epoch, part in {"first_epoch": slice(1), "later_epochs": slice(1, None)}.items():
        rates = {}
        for name, entry in sides.items():
            seconds = [each for times in rounds for each in times[name]["seconds"][part]]
            if seconds:
                rates[name] = round(entry.arguments["images"] / statistics.median(seconds))
        result[f"{epoch}_images_per_second"] = rates
        result["ratios"] |= {f"{name}_{epoch}": ratio for name, ratio in _ratios(rates).items()}
    return result


def records(_options: argparse.Namespace) -> Result:
    """Measures the way to the first step on 1 and on 10 million records, with no index and with."""
    file = io.BytesIO()
    Image.new("L", (8, 8)).save(file, "PNG")
    tiny = [{"image": file.getvalue(), "label": n % 100} for n in range(_RECORDS_PER_SHARD)]
    result: Result = {}
    with tempfile.TemporaryDirectory() as scratch:
        (shard,) = write_split(Path(scratch), "one", "tfrecord", tiny, count=1)
        for count in (10**6, 10**7):
            root = Path(scratch, str(count))
            root.mkdir()
            for number in range(count // _RECORDS_PER_SHARD):
                shutil.copy(shard, root / f"train-{number}.tfrecord")
            entry = Entry("sharded", "first_step", {"root": root}, {"TFTRAIN_CACHE": scratch})
            result[str(count)] = {"indexing": entry.run(), "cached": entry.run()}
    return result | {"ratios": {}}


def _sides(data: Path, images: int, environment: dict[str, str]) -> dict[str, Entry]:
    whole = {"images": _COPIES * images, "epochs": _EPOCHS}

    def ours(root: object, variables: dict[str, str] = environment, **sizes: int) -> Entry:
        return Entry("sharded", "with_tftrain", whole | sizes | {"root": root}, variables)

    sides = {kind: ours(data / kind) for kind in ("loose", *FORMATS)}
    for name, threads in {"tf_data_tuner": 0, "tf_data_fixed": usable_cores()}.items():
        arguments = whole | {"root": data / "tfrecord", "threads": threads}
        sides[name] = Entry("sharded", "with_tf_data", arguments)
    sides |= {f"served_{kind}": ours(f"{_URL}/{kind}") for kind in FORMATS}
    # These two keep nothing, so every epoch is like the first.
    sides["served_loose"] = ours(f"{_URL}/once", images=images, epochs=1)
    no_room = environment | {spill.VARIABLE: _NO_ROOM_GB}
    sides["served_by_ranges"] = ours(f"{_URL}/tfrecord", no_room, images=images, epochs=1)
    return sides


def _ratios(rates: dict[str, int]) -> dict[str, float]:
    ratios = {f"{kind}_vs_loose_files": rates[kind] / rates["loose"] for kind in FORMATS}
    tuned = max(rates["tf_data_tuner"], rates["tf_data_fixed"])
    ratios["tfrecord_vs_tf_data"] = rates["tfrecord"] / tuned
    for name in filter(lambda name: name.startswith("served_"), rates):
        local = rates.get(name.removeprefix("served_"), rates["tfrecord"])
        ratios[f"{name}_vs_local"] = rates[name] / local
    return ratios


def _write_photographs(archive: Path, data: Path) -> int:
    """Writes once/, and its copies as loose/ and in each format. Returns once/'s training size."""
    once = data / "once"
    if archive.is_file():
        with tarfile.open(archive) as photographs:
            photographs.extractall(data, filter="data")
        next(data.iterdir()).rename(once)
    else:
        _generate_photographs(once)
    loose = shutil.copytree(once, data / "loose", copy_function=os.link)
    originals = list(loose.glob("train/*/*"))
    for path in originals:
        for copy in range(1, _COPIES):
            os.link(path, path.with_stem(f"{path.stem}_{copy}"))
    for split in ("train", "val"):
        examples = records_of(loose / split)
        # Or Parquet would store neighbouring copies only once.
        random.Random(0).shuffle(examples)
        for kind in FORMATS:
            write_split(data / kind, split, kind, examples, _SHARDS)
    return len(originals)


def _generate_photographs(root: Path) -> None:
    """Writes blurred noise of a photograph's size. Its figures are not the same."""
    rng = np.random.default_rng(0)
    for split, count in _GENERATED_IMAGES.items():
        for label in ("a", "b"):
            (root / split / label).mkdir(parents=True)
            for number in range(count):
                coarse = Image.fromarray(rng.integers(0, 256, (25, 30, 3), np.uint8))
                coarse.resize((300, 250)).save(root / split / label / f"{number}.jpg")
