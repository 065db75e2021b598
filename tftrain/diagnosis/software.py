"""Lists the machine, the driver and the libraries, and finds those that do not fit together."""

import ctypes
import dataclasses
import importlib.metadata
import os
import platform
import re
import shutil

from tftrain.data.cores import usable_cores
from tftrain.diagnosis.report import Report
from tftrain.engine.distribute import nvidia
from tftrain.rundir.run import installed_versions

_SETTINGS = re.compile(r"CUDA_|NCCL_|XLA_FLAGS|LD_LIBRARY_PATH|TF_(CUDNN|ENABLE|FORCE|GPU|XLA)_")
# What TensorFlow needs for a GPU, with the file that stands in for each package outside pip.
_CUDA_PARTS = {
    "nvidia-cuda-runtime-cu12": "libcudart.so.12",
    "nvidia-cublas-cu12": "libcublas.so.12",
    "nvidia-cudnn-cu12": "libcudnn.so.9",
    "nvidia-cufft-cu12": "libcufft.so.11",
    "nvidia-cusolver-cu12": "libcusolver.so.11",
    "nvidia-cusparse-cu12": "libcusparse.so.12",
    "nvidia-nccl-cu12": "libnccl.so.2",
    "nvidia-cuda-nvcc-cu12": "ptxas",
}
_FROM_THE_SYSTEM = "from the system"
_OLDEST_DRIVER = 525  # For CUDA 12.
_OLDEST_CAPABILITY = (6, 0)  # TensorFlow's wheel holds machine code from this one
_NEWEST_CAPABILITY = (9, 0)  # up to this one.
_CUDNN_WITHOUT_VOLTA = (9, 11)
_TURING = (7, 5)


@dataclasses.dataclass(frozen=True)
class GpuSoftware:
    """What stands between TensorFlow and the GPUs."""

    driver: str
    gpus: list[nvidia.Gpu]
    parts: dict[str, str]  # The version of each of CUDA's packages, or "" if it is missing.


def report_machine(report: Report) -> None:
    """States the system, the versions and the environment variables that bear on a run."""
    gigabytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
    report.fact(f"{platform.platform()}, {usable_cores()} usable cores, {gigabytes:.0f} GB")
    report.fact(", ".join(f"{name} {version}" for name, version in installed_versions().items()))
    for name, value in sorted(os.environ.items()):
        if _SETTINGS.match(name):
            report.fact(f"{name}={value}")


def report_gpus(report: Report) -> int:
    """States the driver, the GPUs and CUDA's libraries. Returns the number of GPUs."""
    try:
        software = GpuSoftware(nvidia.driver_version(), nvidia.gpus(), _cuda_parts())
    except nvidia.DriverError as error:
        if nvidia.has_gpu():
            report.fault(
                f"This machine has an NVIDIA GPU, but {error}.",
                "Install NVIDIA's driver, or reboot if it was just upgraded, until nvidia-smi "
                "works. Start a container with --gpus=all.",
            )
        else:
            report.fact("There is no NVIDIA GPU, or CUDA_VISIBLE_DEVICES hides it.")
        return 0
    report.fact(f"Driver {software.driver}")
    for number, gpu in enumerate(software.gpus):
        major, minor = gpu.capability
        size = f"{gpu.memory_bytes / 2**30:.0f} GiB"
        report.fact(f"gpu:{number} is {gpu.name}, {size}, compute capability {major}.{minor}")
    for package, version in software.parts.items():
        report.fact(f"{package} {version or 'is missing'}")
    report_misfits(report, software)
    return len(software.gpus)


def report_misfits(report: Report, software: GpuSoftware) -> None:
    """Says which of the driver, the libraries and the GPUs do not go together."""
    capabilities = [gpu.capability for gpu in software.gpus]
    if _numbers_of(software.driver) < (_OLDEST_DRIVER,):
        report.fault(
            "The driver is too old for CUDA 12.", f"Install version {_OLDEST_DRIVER} or later."
        )
    if missing := [package for package, version in software.parts.items() if not version]:
        report.fault(f"TensorFlow needs {', '.join(missing)}.", 'pip install ".[gpu]"')
    cudnn = _numbers_of(software.parts["nvidia-cudnn-cu12"])
    if any(capability < _OLDEST_CAPABILITY for capability in capabilities):
        report.fault(
            "TensorFlow has no kernels for GPUs before Pascal.",
            "Hide them with CUDA_VISIBLE_DEVICES.",
        )
    elif cudnn >= _CUDNN_WITHOUT_VOLTA and any(each < _TURING for each in capabilities):
        report.fault(
            "cuDNN 9.11 and later do not run on Volta or Pascal, such as the V100.",
            "pip install nvidia-cudnn-cu12==9.10.2.21",
        )
    if any(capability > _NEWEST_CAPABILITY for capability in capabilities):
        report.note(
            "This GPU is newer than TensorFlow's kernels, which the driver will compile at their "
            "first use. Set CUDA_CACHE_MAXSIZE=4294967296, so that it keeps them."
        )
    if len({gpu.name for gpu in software.gpus}) > 1:
        report.note("The GPUs differ, and the slowest sets the pace. Choose with --devices.")


def _cuda_parts() -> dict[str, str]:
    return {
        package: _version_of(package) or (_FROM_THE_SYSTEM if _system_has(file) else "")
        for package, file in _CUDA_PARTS.items()
    }


def _system_has(file: str) -> bool:
    if not file.startswith("lib"):
        return bool(shutil.which(file))
    try:
        ctypes.CDLL(file)
    except OSError:
        return False
    return True


def _version_of(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return ""


def _numbers_of(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version))
