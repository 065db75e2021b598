"""Builds the stand-ins for NVIDIA's libraries, and gives the environment that selects them."""

import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

import filelock

from tftrain.data.cache import cache_root

_SOURCES = Path(__file__).parent / "nvidia"
# TensorFlow ships a list of the entry points that it looks up in each of these.
_LISTED = ("cuda", "cudart", "cublas", "cublasLt", "cudnn", "nccl", "nvml")
_LIBRARY_NAMES = (
    "libcuda.so.1",
    "libcudart.so.12",
    "libcublas.so.12",
    "libcublasLt.so.12",
    "libcudnn.so.9",
    "libcufft.so.11",
    "libcusolver.so.11",
    "libcusparse.so.12",
    "libnccl.so.2",
    "libnvidia-ml.so.1",
)
_XLA_FLAGS = (
    # These time real kernels, or need a driver that replays them.
    "--xla_gpu_autotune_level=0",
    "--xla_gpu_enable_triton_gemm=false",
    "--xla_gpu_enable_command_buffer=",
    # The machine code never runs, so it need not be fast.
    "--xla_gpu_disable_gpuasm_optimizations=true",
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
)


def what_is_missing() -> str:
    """Says why GPUs cannot be simulated on this machine, or nothing if they can."""
    if not shutil.which("gcc"):
        return "simulated GPUs need gcc"
    if not (_headers() / "third_party/gpus/cuda/include/driver_types.h").exists():
        return "simulated GPUs need a CUDA build of TensorFlow, such as that for x86-64 Linux"
    if not _compiler().exists():
        return 'simulated GPUs need NVIDIA\'s assembler: pip install ".[dev]"'
    return ""


def environment(gpus: int) -> dict[str, str]:
    """Returns the variables with which a new process sees this many simulated GPUs."""
    return {
        "SIMULATED_GPUS": str(gpus),
        "LD_LIBRARY_PATH": str(_built_libraries()),
        "PATH": f"{_compiler() / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "XLA_FLAGS": " ".join([f"--xla_gpu_cuda_data_dir={_compiler()}", *_XLA_FLAGS]),
        "TF_CUDNN_USE_AUTOTUNE": "0",
    }


def _built_libraries() -> Path:
    """Returns the folder of the libraries, which are built once for each state of the sources."""
    fallbacks = _fallbacks()
    sources = [path.read_text() for path in sorted(_SOURCES.iterdir())]
    digest = hashlib.sha256("".join([fallbacks, *sources]).encode()).hexdigest()
    folder = cache_root() / f"simulated-gpus-{digest[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    library = folder / "simulation.so"
    with filelock.FileLock(folder / ".lock"):
        if not library.exists():
            for name in _LIBRARY_NAMES:
                (folder / name).unlink(missing_ok=True)
                (folder / name).symlink_to(library.name)
            _compile(fallbacks, library)
    return folder


def _fallbacks() -> str:
    """Returns C in which every entry point succeeds. Those that our sources define replace it."""
    names = set()
    for library in _LISTED:
        listing = (_headers() / f"xla/tsl/cuda/{library}.inc").read_text()
        names.update(re.findall(r'"(\w+)"', listing))
    return "".join(f"__attribute__((weak)) long {name}() {{return 0;}}\n" for name in sorted(names))


def _compile(fallbacks: str, library: Path) -> None:
    command: list[str | Path] = ["gcc", "-shared", "-fPIC", "-pthread", "-Wall", "-Werror"]
    command += ["-Wl,-Bsymbolic"]  # Or calls between them would go to TensorFlow's own stubs.
    command += ["-isystem", _headers() / "third_party/gpus/cuda/include"]
    command += [*_SOURCES.glob("*.c"), "-x", "c", "-", "-o", library]
    subprocess.run(command, input=fallbacks, text=True, check=True)


def _headers() -> Path:
    return _site_packages() / "tensorflow/include"


def _compiler() -> Path:
    """Returns the folder of ptxas and libdevice, with which XLA makes real machine code."""
    return _site_packages() / "nvidia/cuda_nvcc"


def _site_packages() -> Path:
    """Finds it without importing TensorFlow."""
    tensorflow = importlib.util.find_spec("tensorflow")
    assert tensorflow and tensorflow.origin
    return Path(tensorflow.origin).parents[1]
