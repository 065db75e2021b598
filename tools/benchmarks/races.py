"""The benchmarks against stock Keras and PyTorch. Under "ratios", higher is better."""

import argparse
import functools
import itertools
import math
import tempfile
from pathlib import Path

from benchmarks import workloads
from benchmarks.runner import Entry, race
from benchmarks.workloads import Result
from tftrain import runtime
from tftrain.tasks.video.synthetic import write_moving_shapes

_FIT_STEPS_PER_CALL = 100


def step(options: argparse.Namespace) -> Result:
    """Races a step of R(2+1)D-18 against Keras and PyTorch, in time and in memory."""
    result = _race_steps("r2plus1d", options, with_keras=True)
    least_megabytes = min(each.get("megabytes", math.inf) for each in result["torch"]["tried"])
    ratios = {
        "video_step_vs_keras": _speedup(result, "keras"),
        "video_step_vs_torch": _speedup(result, "torch"),
        "video_memory_vs_torch": least_megabytes / result["tftrain"]["megabytes"],
    }
    return result | {"ratios": ratios}


def bfloat16(options: argparse.Namespace) -> Result:
    """Races a step of R(2+1)D-18 in mixed precision against PyTorch's autocast."""
    if first_device(options.devices) == "cpu" and not runtime.has_bfloat16():
        return {"skipped": "This processor has no instructions for bfloat16.", "ratios": {}}
    result = _race_steps("r2plus1d", options, precision="bfloat16")
    return result | {"ratios": {"video_step_bf16_vs_torch": _speedup(result, "torch")}}


def r3d(options: argparse.Namespace) -> Result:
    """Races a step of R3D-18 against PyTorch."""
    result = _race_steps("r3d", options)
    return result | {"ratios": {"r3d_step_vs_torch": _speedup(result, "torch")}}


def image(options: argparse.Namespace) -> Result:
    """Races a step of ResNet-18 against PyTorch."""
    result = _race_steps("resnet", options)
    return result | {"ratios": {"image_step_vs_torch": _speedup(result, "torch")}}


def vit(options: argparse.Namespace) -> Result:
    """Races a step of ViT-S/14 against PyTorch."""
    result = _race_steps("vit", options)
    return result | {"ratios": {"vit_step_vs_torch": _speedup(result, "torch")}}


def small(options: argparse.Namespace) -> Result:
    """Races an epoch of a small CNN, input included, against Keras's `fit`."""
    root = options.fashion
    if not (root / "train-images-idx3-ubyte.gz").is_file():
        return {"skipped": f"{root} lacks Fashion-MNIST's IDX files. Set --fashion.", "ratios": {}}
    device = first_device(options.devices)
    sides = {
        "tftrain": [Entry("ours", "epoch", {"root": str(root), "devices": device})],
        "keras": keras_settings("epoch", device, root=str(root)),
    }
    result: Result = race(sides, options.rounds)
    images = workloads.SMALL_BATCH * workloads.EPOCH_STEPS
    result["limit_seconds"] = _small_cnn_flops() * images / _flops_per_second(device, "float32")
    return result | {"ratios": {"small_model_vs_keras_fit": _speedup(result, "keras")}}


def fit(options: argparse.Namespace) -> Result:
    """Races whole calls of `api.fit` and `model.fit`, on two stock models and the same arrays."""
    result: Result = {"ratios": {}}
    for network in ("convolutional", "dense"):
        times = race(_fit_sides(network, first_device(options.devices)), options.rounds)
        result |= {f"{network}_{side}": figures for side, figures in times.items()}
        best = {
            side: min(times[side]["median"], times[f"{side}_tuned"]["median"])
            for side in ("tftrain", "keras")
        }
        result["ratios"] |= {
            f"{network}_api_fit_vs_model_fit": best["keras"] / best["tftrain"],
            f"{network}_api_fit_vs_dataset": times["keras_dataset"]["median"] / best["tftrain"],
            f"{network}_api_fit_vs_model_fit_untuned": _speedup(times, "keras"),
        }
    return result


def clips(options: argparse.Namespace) -> Result:
    """Races the loading of augmented clips against a DataLoader, with and without our cache."""
    with tempfile.TemporaryDirectory() as scratch:
        root = videos_of(options, scratch)
        own_cache = {"TFTRAIN_CACHE": scratch}
        sides = {
            "tftrain": [Entry("ours", "clips", {"root": root, "cache_gb": 0})],
            "tftrain_cached": [Entry("ours", "clips", {"root": root, "cache_gb": 4}, own_cache)],
            "torch": [
                Entry("pytorch", "clips", {"root": root, "seeks": seeks}) for seeks in (True, False)
            ],
        }
        result: Result = race(sides, options.rounds)
    for side in result.values():
        side["clips_per_second"] = workloads.CLIP_BATCH * workloads.CLIP_BATCHES / side["median"]
    ratios = {
        "video_input_vs_dataloader": _speedup(result, "torch"),
        "video_cached_vs_dataloader": _speedup(result, "torch", ours="tftrain_cached"),
    }
    return result | {"ratios": ratios}


def scaling(options: argparse.Namespace) -> Result:
    """Times one tower of R(2+1)D-18 per device, so that perfect scaling keeps a step's time."""
    kind, _, ids = options.devices.partition(":")
    gpu_ids = ids.split(",")
    total = int(ids or 1) if kind == "cpu" else len(gpu_ids)
    if total == 1:
        return {"skipped": "It needs several --devices, such as gpu:0,1.", "ratios": {}}
    powers_of_two = [2**power for power in range(total.bit_length())]
    counts = sorted({*powers_of_two, total})
    tower_size = workloads.STEPS["r2plus1d"].batch_shape[0]
    sides = {}
    for count in counts:
        devices = f"cpu:{count}" if kind == "cpu" else f"gpu:{','.join(gpu_ids[:count])}"
        keys = {"train.batch_size": count * tower_size}
        arguments = {"model": "r2plus1d", "devices": devices, "keys": keys}
        sides[str(count)] = [Entry("ours", "step", arguments)]
    result: Result = race(sides, options.rounds)
    ratios = {
        f"scaling_{count}_vs_1": count * _speedup(result, "1", ours=str(count))
        for count in counts[1:]
    }
    return result | {"ratios": ratios}


def first_device(devices: str) -> str:
    """Returns the first device of a --devices, in the same form."""
    if devices.startswith("cpu"):
        return "cpu"
    return devices.partition(",")[0] if ":" in devices else "gpu:0"


def videos_of(options: argparse.Namespace, scratch: str) -> str:
    """Returns the folder of real clips, or else generates some. Their figures are not the same."""
    if (options.data / "fights").is_dir():
        return str(options.data / "fights")
    generated = Path(scratch) / "videos"
    write_moving_shapes(generated, counts=(56, 1))
    return str(generated)


def _race_steps(
    model: str, options: argparse.Namespace, precision: str = "float32", *, with_keras: bool = False
) -> Result:
    device = first_device(options.devices)
    common = {"model": model, "devices": device}
    sides = {"tftrain": [Entry("ours", "step", common | {"keys": {"train.precision": precision}})]}
    sides["torch"] = []
    for compiled, last in itertools.product((False, True), (True, False)):
        settings = {"precision": precision, "channels_last": last, "compiled": compiled}
        entry = Entry("pytorch", "step", common | settings, _seeing_only(device), compiles=compiled)
        sides["torch"].append(entry)
    if with_keras:
        sides["keras"] = keras_settings("step", device)
    result: Result = race(sides, options.rounds)
    limit = result["tftrain"]["flops"] / _flops_per_second(device, precision)
    return result | {"limit_seconds": limit}


def _fit_sides(network: str, device: str) -> dict[str, list[Entry]]:
    """Returns each library with its defaults, and with the settings that may speed it up."""

    def entry(function: str, **arguments: object) -> Entry:
        return Entry("compiled", function, {"network": network} | arguments, _seeing_only(device))

    return {
        "tftrain": [entry("with_tftrain", in_one_tower=False)],
        "keras": [entry("with_keras", xla="auto", steps_per_call=1)],
        "tftrain_tuned": [entry("with_tftrain", in_one_tower=True)],
        "keras_dataset": [
            entry("with_keras", xla=False, steps_per_call=_FIT_STEPS_PER_CALL, as_dataset=True)
        ],
        "keras_tuned": [
            entry("with_keras", xla=xla, steps_per_call=_FIT_STEPS_PER_CALL)
            for xla in (False, True)
        ],
    }


def keras_settings(function: str, device: str, **arguments: object) -> list[Entry]:
    """Returns Keras with and without XLA, and on the CPU with and without oneDNN."""
    # The first has no time limit, and with AVX2 oneDNN's Conv3D takes many minutes a step.
    one_dnn_settings = ("0", "1") if device == "cpu" else ("0",)
    entries = []
    for xla, one_dnn in itertools.product((False, True), one_dnn_settings):
        environment = _seeing_only(device) | {"TF_ENABLE_ONEDNN_OPTS": one_dnn}
        entries.append(Entry("stock_keras", function, arguments | {"xla": xla}, environment))
    return entries


def _seeing_only(device: str) -> dict[str, str]:
    """Returns the environment for a peer, which takes the first GPU that it sees."""
    return {"CUDA_VISIBLE_DEVICES": device.partition(":")[2] or "-1"}


@functools.cache
def _flops_per_second(device: str, precision: str) -> float:
    product = Entry("ours", "matrix_product", {"devices": device, "precision": precision})
    return product.run()["flops_per_second"]


def _small_cnn_flops() -> int:
    """Returns the arithmetic of the small CNN's convolutions for one image, in training."""
    width = workloads.SMALL_WIDTH
    sides = (28, 14, 14, 7, 7)
    channels = (3, width, 2 * width, 2 * width, 4 * width, 4 * width)
    multiply_adds = 0
    for side, (inputs, outputs) in zip(sides, itertools.pairwise(channels), strict=True):
        multiply_adds += side**2 * 9 * inputs * outputs
    return workloads.FLOPS_PER_MULTIPLY_ADD * multiply_adds


def _speedup(result: Result, peer: str, ours: str = "tftrain") -> float:
    return result[peer]["median"] / result[ours]["median"]
