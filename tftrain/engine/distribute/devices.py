"""Turns `--devices` into the devices of this process."""

import dataclasses
import os
import re
from pathlib import Path

import tensorflow as tf

from tftrain.console import log
from tftrain.errors import InputError

_REQUEST = re.compile(r"auto|cpu(:(?P<cpu_count>\d+))?|gpu(:(?P<gpu_ids>\d+(,\d+)*))?")
_MAX_LOGICAL_CPUS = 64
_PCI_VENDOR_NVIDIA = "0x10de"
_PCI_CLASS_DISPLAY = "0x03"


@dataclasses.dataclass(frozen=True)
class Devices:
    """The devices that one process computes on."""

    kind: str  # "CPU" or "GPU".
    count: int

    @property
    def has_own_memory(self) -> bool:
        """Whether input must be copied to them from the host."""
        return self.kind == "GPU"

    @property
    def names(self) -> list[str]:
        """Their names for `tf.device`."""
        return [f"/device:{self.kind}:{number}" for number in range(self.count)]


def claim_devices(request: str, towers: int | None = None, workers: int = 1) -> Devices:
    """Sets up the requested devices. It must run before TensorFlow's first operation.

    Args:
        request: "auto", "cpu", "cpu:COUNT", "gpu" or "gpu:ID,ID".
        towers: the towers to share out, or None if any number of devices will do.
        workers: how many processes make the same request.

    Raises:
        InputError: there are no such devices, or they cannot share the towers evenly.
    """
    normalized = "".join(request.lower().split())
    parsed = _REQUEST.fullmatch(normalized)
    if not parsed:
        raise InputError(f"--devices={request} is not understood. Write auto, gpu:0,1 or cpu:4.")
    gpus = tf.config.list_physical_devices("GPU")
    falls_back_to_cpu = normalized == "auto" and not gpus
    if falls_back_to_cpu and _nvidia_gpu_present():
        log.warning(
            "This machine has an NVIDIA GPU that TensorFlow cannot use, so the CPU does the work. "
            'Install the CUDA libraries with pip install ".[gpu]", and check the driver. '
            "TF_CPP_MIN_LOG_LEVEL=0 shows what TensorFlow is missing."
        )
    if normalized.startswith("cpu") or falls_back_to_cpu:
        count = int(parsed["cpu_count"] or 1)
        _check_divides(count, towers, workers)
        return _claim_cpus(count)
    if parsed["gpu_ids"]:
        chosen = _named_gpus(gpus, parsed["gpu_ids"])
    else:
        chosen = _most_gpus(gpus, towers, workers)
    _check_divides(len(chosen), towers, workers)
    return _claim_gpus(chosen)


def _nvidia_gpu_present() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False  # Hidden on purpose.
    if any(Path("/dev").glob("nvidia[0-9]*")):
        return True
    # Without a driver there is no device file, but the bus still lists NVIDIA's display controller.
    return any(
        (card / "vendor").read_text().strip() == _PCI_VENDOR_NVIDIA
        and (card / "class").read_text().startswith(_PCI_CLASS_DISPLAY)
        for card in Path("/sys/bus/pci/devices").glob("*")
    )


def _named_gpus(gpus: list[tf.config.PhysicalDevice], ids: str) -> list[tf.config.PhysicalDevice]:
    numbers = [int(number) for number in ids.split(",")]
    if max(numbers) >= len(gpus) or len(set(numbers)) < len(numbers):
        raise InputError(
            f"--devices=gpu:{ids} must name different GPUs by their ids, from 0, and TensorFlow "
            f"sees {len(gpus)}. Use --devices=auto to take what there is."
        )
    return [gpus[number] for number in numbers]


def _most_gpus(
    gpus: list[tf.config.PhysicalDevice], towers: int | None, workers: int
) -> list[tf.config.PhysicalDevice]:
    """Returns as many GPUs as can share the towers evenly, or one if no number can."""
    if not gpus:
        raise InputError("--devices=gpu, but TensorFlow sees no GPU. Use --devices=auto or cpu.")
    if not towers:
        return gpus
    fitting = [count for count in range(1, len(gpus) + 1) if towers % (count * workers) == 0]
    count = max(fitting, default=1)
    if fitting and count < len(gpus):
        log.warning(
            f"{len(gpus) - count} of {len(gpus)} GPUs stay idle, because the step has {towers} "
            f"towers. To use all, make train.batch_size / train.tower_size a multiple of "
            f"{len(gpus) * workers}; that changes the run."
        )
    return gpus[:count]


def _check_divides(count: int, towers: int | None, workers: int) -> None:
    replicas = count * workers
    if not towers or (replicas and towers % replicas == 0):
        return
    divisors = [str(divisor) for divisor in range(1, towers + 1) if towers % divisor == 0]
    across = f" ({count} on each of {workers} workers)" if workers > 1 else ""
    raise InputError(
        f"{replicas} devices{across} cannot share {towers} towers "
        f"(train.batch_size / train.tower_size) evenly. These counts can: {', '.join(divisors)}."
    )


def _claim_gpus(chosen: list[tf.config.PhysicalDevice]) -> Devices:
    try:
        tf.config.set_visible_devices(chosen, "GPU")
        for gpu in chosen:
            tf.config.experimental.set_memory_growth(gpu, enable=True)
    except RuntimeError:
        # TensorFlow is already running, as in a notebook, and its devices are fixed.
        if tf.config.get_visible_devices("GPU")[: len(chosen)] != chosen:
            raise InputError(
                "TensorFlow has already started with other GPUs. Use a new process."
            ) from None
    return Devices("GPU", len(chosen))


def _claim_cpus(count: int) -> Devices:
    if not 1 <= count <= _MAX_LOGICAL_CPUS:
        raise InputError(f"--devices=cpu:N takes 1 to {_MAX_LOGICAL_CPUS} devices, not {count}.")
    cpu = tf.config.list_physical_devices("CPU")[0]
    try:
        tf.config.set_visible_devices([], "GPU")
        logical = [tf.config.LogicalDeviceConfiguration()] * count
        tf.config.set_logical_device_configuration(cpu, logical)
    except RuntimeError:
        # TensorFlow is already running, as in a notebook, and its devices are fixed.
        if len(tf.config.list_logical_devices("CPU")) < count:
            raise InputError(
                f"TensorFlow has already started with fewer than {count} logical CPUs. "
                "Use a new process."
            ) from None
    return Devices("CPU", count)
