"""Asks NVIDIA's driver what TensorFlow does not tell. It takes no memory on any GPU."""

import ctypes
import os
from pathlib import Path
from typing import NamedTuple

_PCI_VENDOR_NVIDIA = "0x10de"
_PCI_CLASS_DISPLAY = "0x03"
_CAPABILITY_MAJOR = 75  # Two of the device attributes in cuda.h.
_CAPABILITY_MINOR = 76
_UUID_BYTES = 16
_MAX_TEXT_BYTES = 96


class Gpu(NamedTuple):
    """A GPU, or a partition of one."""

    uuid: str  # No other has it, on any host.
    name: str
    memory_bytes: int
    capability: tuple[int, int]


class DriverError(Exception):
    """The driver is not installed, or does not start."""


def has_gpu() -> bool:
    """Whether this machine has an NVIDIA GPU, usable or not, that was not hidden on purpose."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    if any(Path("/dev").glob("nvidia[0-9]*")):
        return True
    # Without a driver there is no device file, but the bus still lists NVIDIA's display controller.
    return any(
        (card / "vendor").read_text().strip() == _PCI_VENDOR_NVIDIA
        and (card / "class").read_text().startswith(_PCI_CLASS_DISPLAY)
        for card in Path("/sys/bus/pci/devices").glob("*")
    )


def gpus() -> list[Gpu]:
    """Returns the GPUs that CUDA shows this process, in its order."""
    cuda = _started("libcuda.so.1", "cuInit", 0)
    count = ctypes.c_int()
    cuda.cuDeviceGetCount(ctypes.byref(count))
    return [_describe(cuda, number) for number in range(count.value)]


def driver_version() -> str:
    """Returns a version such as 575.57.08. It comes from NVML, which TensorFlow needs too."""
    nvml = _started("libnvidia-ml.so.1", "nvmlInit_v2")
    text = ctypes.create_string_buffer(_MAX_TEXT_BYTES)
    nvml.nvmlSystemGetDriverVersion(text, _MAX_TEXT_BYTES)
    return text.value.decode()


def _describe(cuda: ctypes.CDLL, number: int) -> Gpu:
    device = ctypes.c_int()
    cuda.cuDeviceGet(ctypes.byref(device), number)
    raw_uuid = ctypes.create_string_buffer(_UUID_BYTES)
    cuda.cuDeviceGetUuid_v2(raw_uuid, device)
    name = ctypes.create_string_buffer(_MAX_TEXT_BYTES)
    cuda.cuDeviceGetName(name, _MAX_TEXT_BYTES, device)
    memory = ctypes.c_size_t()
    cuda.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
    major = ctypes.c_int()
    cuda.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
    minor = ctypes.c_int()
    cuda.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    return Gpu(raw_uuid.raw.hex(), name.value.decode(), memory.value, (major.value, minor.value))


def _started(name: str, initializer: str, *arguments: int) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(name)
    except OSError:
        raise DriverError(f"{name} cannot be loaded") from None
    if status := getattr(library, initializer)(*arguments):
        raise DriverError(f"{initializer} of {name} fails with error {status}")
    return library
