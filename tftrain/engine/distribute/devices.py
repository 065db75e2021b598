"""Turns `--devices` into the devices of this process."""

import contextlib
import dataclasses
import re
from collections.abc import Collection

import tensorflow as tf

from tftrain import internals
from tftrain.console import log
from tftrain.engine.distribute import nvidia
from tftrain.errors import InputError

_REQUEST = re.compile(r"auto|cpu(:(?P<cpu_count>\d+))?|gpu(:(?P<gpu_ids>\d+(,\d+)*))?")
_MAX_LOGICAL_CPUS = 64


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

    def uuids(self) -> list[str]:
        """Names the GPUs among them in a way that holds across processes and hosts."""
        if self.kind != "GPU":
            return []
        uuid_of = _uuids_by_gpu()
        own = tf.config.get_visible_devices("GPU")[: self.count]
        return [uuid_of[gpu] for gpu in own if gpu in uuid_of]


def claim_devices(
    request: str,
    towers: int | None = None,
    workers: int = 1,
    *,
    trainers_gpus: Collection[str] = (),
) -> Devices:
    """Sets up the requested devices. It must run before TensorFlow's first operation.

    Args:
        request: "auto", "cpu", "cpu:COUNT", "gpu" or "gpu:ID,ID".
        towers: the towers to share out, or None if any number of devices will do.
        workers: how many processes make the same request.
        trainers_gpus: the `uuids` of GPUs that "auto" leaves to a run's trainer.

    Raises:
        InputError: there are no such devices, or they cannot share the towers evenly.
    """
    normalized = "".join(request.lower().split())
    parsed = _REQUEST.fullmatch(normalized)
    if not parsed:
        raise InputError(f"--devices={request} is not understood. Write auto, gpu:0,1 or cpu:4.")
    gpus = tf.config.list_physical_devices("GPU")
    if normalized == "auto" and not gpus and nvidia.has_gpu():
        log.warning(
            "This machine has an NVIDIA GPU that TensorFlow cannot use, so the CPU does the work. "
            "Run tftrain doctor to see whether the driver or a CUDA library is at fault."
        )
    if normalized == "auto" and gpus and trainers_gpus:
        gpus = _spare_gpus(trainers_gpus)
    if normalized.startswith("cpu") or (normalized == "auto" and not gpus):
        count = int(parsed["cpu_count"] or 1)
        _check_divides(count, towers, workers)
        return _claim_cpus(count)
    if parsed["gpu_ids"]:
        chosen = _named_gpus(gpus, parsed["gpu_ids"])
    else:
        chosen = _most_gpus(gpus, towers, workers)
    _check_divides(len(chosen), towers, workers)
    return _claim_gpus(chosen)


def grow_gpu_memory() -> None:
    """Has TensorFlow take the GPUs' memory as it needs it, unless it has been set up otherwise."""
    with contextlib.suppress(RuntimeError, ValueError):
        for gpu in tf.config.get_visible_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, enable=True)


def _uuids_by_gpu() -> dict[tf.config.PhysicalDevice, str]:
    """It is empty for GPUs of another make."""
    try:
        uuids = [gpu.uuid for gpu in nvidia.gpus()]
    except nvidia.DriverError:
        return {}
    return dict(zip(tf.config.list_physical_devices("GPU"), uuids, strict=False))


def _spare_gpus(trainers_gpus: Collection[str]) -> list[tf.config.PhysicalDevice]:
    """A shared GPU can run out of memory, and a slowed one holds up every all-reduce."""
    uuid_of = _uuids_by_gpu()
    gpus = tf.config.list_physical_devices("GPU")
    spare = [gpu for gpu in gpus if uuid_of.get(gpu) not in trainers_gpus]
    if not spare:
        log.warning(
            "The run's trainer has all the GPUs here, so the CPU does this work. To share a GPU "
            "with it, at the risk of running out of memory, name one, as in --devices=gpu:0."
        )
    return spare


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
                "TensorFlow has already started with other GPUs. Use a new process, and choose "
                "them with CUDA_VISIBLE_DEVICES if it builds a model before it trains."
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
        # TensorFlow is already running, as in a notebook or a script that has built its model.
        existing = len(tf.config.list_logical_devices("CPU"))
        if 1 < existing < count:
            raise InputError(
                f"TensorFlow has already started with fewer than {count} logical CPUs. "
                "Use a new process."
            ) from None
        if existing < count:
            internals.split_started_cpu(count)
    return Devices("CPU", count)
