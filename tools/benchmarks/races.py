"""The benchmarks against stock Keras and PyTorch. Under "ratios", higher is better."""

import argparse
import functools
import itertools
import tempfile
from pathlib import Path

from benchmarks import workloads as work
from benchmarks.runner import Entry, race
from benchmarks.workloads import Result
from tftrain.tasks.video.synthetic import write_moving_shapes


def first_device(devices: str) -> str:
    return (
        "cpu"
        if devices.startswith("cpu")
        else devices.partition(",")[0]
        if ":" in devices
        else "gpu:0"
    )


def _visible(device: str) -> dict[str, str]:
    """The peers take the first GPU that they see."""
    return {"CUDA_VISIBLE_DEVICES": device.partition(":")[2] or "-1"}


@functools.cache
def _rate(device: str) -> float:
    return Entry("", "matrix_product", {"devices": device}).run()["flops_per_second"]


def _keras(function: str, device: str, **arguments: object) -> list[Entry]:
    return [
        Entry(
            "keras_",
            function,
            arguments | {"xla": xla},
            _visible(device) | {"TF_ENABLE_ONEDNN_OPTS": dnn},
        )
        for xla, dnn in itertools.product((False, True), "10" if device == "cpu" else "0")
    ]


def _steps(model: str, options: argparse.Namespace, with_keras: bool = False) -> Result:
    device = first_device(options.devices)
    common = {"model": model, "devices": device}
    layouts = (common | {"channels_last": last} for last in (True, False))
    sides = {
        "tftrain": [Entry("", "step", common | {"keys": {}})],
        "torch": [Entry("torch_", "step", arguments, _visible(device)) for arguments in layouts],
    }
    result: Result = race(
        sides | ({"keras": _keras("step", device)} if with_keras else {}), options.rounds
    )
    return result | {"limit_seconds": result["tftrain"]["flops"] / _rate(device)}


def _speedup(result: Result, peer: str, ours: str = "tftrain") -> float:
    return result[peer]["median"] / result[ours]["median"]


def step(options: argparse.Namespace) -> Result:
    result = _steps("r2plus1d", options, with_keras=True)
    ratios = {f"video_step_vs_{peer}": _speedup(result, peer) for peer in ("keras", "torch")}
    memory = result["torch"]["megabytes"] / result["tftrain"]["megabytes"]
    return result | {"ratios": ratios | {"video_memory_vs_torch": memory}}


def r3d(options: argparse.Namespace) -> Result:
    result = _steps("r3d", options)
    return result | {"ratios": {"r3d_step_vs_torch": _speedup(result, "torch")}}


def image(options: argparse.Namespace) -> Result:
    result = _steps("resnet", options)
    return result | {"ratios": {"image_step_vs_torch": _speedup(result, "torch")}}


def small(options: argparse.Namespace) -> Result:
    root, device = options.fashion, first_device(options.devices)
    if not (root / "train-images-idx3-ubyte.gz").is_file():
        return {"skipped": f"{root} lacks Fashion-MNIST's IDX files. Set --fashion.", "ratios": {}}
    ours = [Entry("", "epoch", {"root": str(root), "devices": device})]
    result: Result = race(
        {"tftrain": ours, "keras": _keras("epoch", device, root=str(root))}, options.rounds
    )
    # Pixels times inputs times outputs of each convolution, in squares of the width.
    products = 9 * work.SMALL_WIDTH * (784 * 3 + work.SMALL_WIDTH * (196 * (2 + 4) + 49 * (8 + 16)))
    result["limit_seconds"] = 6 * products * work.SMALL_BATCH * work.EPOCH_STEPS / _rate(device)
    return result | {"ratios": {"small_model_vs_keras_fit": _speedup(result, "keras")}}


def videos_of(options: argparse.Namespace, scratch: str) -> str:
    """The real clips, or else generated ones, whose figures are not comparable."""
    if (options.data / "fights").is_dir():
        return str(options.data / "fights")
    write_moving_shapes(Path(scratch) / "videos", counts=(56, 1))
    return f"{scratch}/videos"


def clips(options: argparse.Namespace) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        root, cache = videos_of(options, scratch), {"TFTRAIN_CACHE": scratch}
        sides = {
            "tftrain": [Entry("", "clips", {"root": root, "cache_gb": 0})],
            "tftrain_cached": [Entry("", "clips", {"root": root, "cache_gb": 4}, cache)],
            "torch": [Entry("torch_", "clips", {"root": root, "seeks": x}) for x in (True, False)],
        }
        result: Result = race(sides, options.rounds)
    for side in result.values():
        side["clips_per_second"] = work.CLIP_BATCH * work.CLIP_BATCHES / side["median"]
    ratios = {"video_input_vs_dataloader": _speedup(result, "torch")}
    ratios["video_cached_vs_dataloader"] = _speedup(result, "torch", "tftrain_cached")
    return result | {"ratios": ratios}


def scaling(options: argparse.Namespace) -> Result:
    """One tower of R(2+1)D-18 per device, so that perfect scaling keeps a step's time."""
    kind, _, ids = options.devices.partition(":")
    total = int(ids or 1) if kind == "cpu" else ids.count(",") + 1
    if total == 1:
        return {"skipped": "It needs several --devices, such as gpu:0,1.", "ratios": {}}
    sides = {}
    for count in sorted({total, *(2**n for n in range(total.bit_length()))}):
        devices = f"cpu:{count}" if kind == "cpu" else f"gpu:{','.join(ids.split(',')[:count])}"
        keys = {"train.batch_size": count * work.STEPS["r2plus1d"][0][0]}
        sides[str(count)] = [
            Entry("", "step", {"model": "r2plus1d", "devices": devices, "keys": keys})
        ]
    result: Result = race(sides, options.rounds)
    ratios = {f"scaling_{n}_vs_1": int(n) * _speedup(result, "1", n) for n in sides if n != "1"}
    return result | {"ratios": ratios}
