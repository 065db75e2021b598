"""Process-wide settings that must be made before TensorFlow is imported."""

import contextlib
import ctypes
import functools
import gc
import logging
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

# The parameters of glibc's mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4

_tuned_parameters: set[int] = set()
_has_yet_to_find_devices = False


def import_tensorflow(*, tuned_layers: bool = True) -> None:
    """Does `import_libraries`, and then has TensorFlow look for GPUs, which is as noisy."""
    global _has_yet_to_find_devices
    import_libraries(tuned_layers=tuned_layers)
    if _has_yet_to_find_devices:
        _has_yet_to_find_devices = False
        with _silence():
            sys.modules["tensorflow"].config.list_physical_devices()


def import_libraries(*, tuned_layers: bool) -> None:
    """Imports TensorFlow and Keras without their start-up noise. It starts no GPU's driver.

    Environment variables that the user has set win over ours.

    Args:
        tuned_layers: whether the model is made of tftrain's layers. oneDNN is left to TensorFlow's
            default otherwise, since its Conv3D is up to 100 times slower on some shapes.
    """
    global _has_yet_to_find_devices
    if "tensorflow" in sys.modules:
        return
    set_environment()
    if tuned_layers and platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if not uses_onednn():  # oneDNN has a memory pool of its own.
        _keep_freed_memory()
    with _no_garbage_collection(), _silence():
        import keras  # noqa: F401
        import tensorflow as tf
    if _is_quiet():
        tf.get_logger().setLevel(logging.ERROR)
    _has_yet_to_find_devices = True


def set_environment() -> None:
    """Makes the settings that suit every model, for code that may import TensorFlow itself."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def _is_quiet() -> bool:
    return os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0"


def _silence() -> contextlib.AbstractContextManager[None]:
    return held_stderr() if _is_quiet() else contextlib.nullcontext()


def uses_onednn() -> bool:
    """Whether we or the user have turned TensorFlow's oneDNN kernels on."""
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1"


@functools.cache
def has_bfloat16() -> bool:
    """Whether the processor has instructions for products in bfloat16."""
    return "avx512_bf16" in _processor()


@functools.cache
def is_slow_on_one_image() -> bool:
    """Whether a 2D convolution of a batch of one takes hundreds of times as long as that of two.

    TensorFlow gives oneDNN such a convolution's kernel in the plain layout, for which it has only
    its reference loops unless the processor has AVX-512.
    """
    return uses_onednn() and "avx512f" not in _processor()


def _processor() -> str:
    """Returns Linux's description of the processor, or nothing on another system."""
    try:
        return Path("/proc/cpuinfo").read_text()
    except OSError:
        return ""


def _keep_freed_memory() -> None:
    """Stops glibc from unmapping each large tensor, only to fault its pages in again next step."""
    _tune_malloc({_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 2**31 - 1})


def keep_decoder_buffers() -> None:
    """Stops glibc from unmapping the frames that a video decoder allocates anew for each file."""
    _tune_malloc({_M_MMAP_THRESHOLD: 2**25, _M_TRIM_THRESHOLD: 2**27, _M_TOP_PAD: 2**26})


def _tune_malloc(settings: dict[int, int]) -> None:
    """Sets glibc's parameters, but for those that we or the user have set before."""
    new = {
        parameter: value
        for parameter, value in settings.items()
        if parameter not in _tuned_parameters
    }
    if not new:
        return
    _tuned_parameters.update(new)
    if platform.libc_ver()[0] != "glibc" or "MALLOC_TRIM_THRESHOLD_" in os.environ:
        return
    for parameter, value in new.items():
        ctypes.CDLL(None).mallopt(parameter, value)


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Spares the garbage collector, now and later, the million objects that the imports make."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def held_stderr(*, replay: bool = True) -> Iterator[None]:
    """Drops what C++ code prints whatever its log level. With `replay`, a failure shows it."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            if replay:
                os.write(original, held.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)
