"""The counters and the settings of the simulated GPUs that this process runs on."""

import ctypes
import functools


class _Counts(ctypes.Structure):
    """As in nvidia/simulation.h."""

    _fields_ = (
        ("kernels", ctypes.c_long),
        ("products", ctypes.c_long),
        ("all_reduces", ctypes.c_long),
        ("flags_read", ctypes.c_long),
        ("bytes_to_device", ctypes.c_long),
        ("bytes_to_host", ctypes.c_long),
        ("bytes_between_devices", ctypes.c_long),
    )


class Settings(ctypes.Structure):
    """As in nvidia/simulation.h, which says what each means."""

    _fields_ = (
        ("product_seconds", ctypes.c_double),
        ("seconds_per_copied_byte", ctypes.c_double),
        ("flags_are_true", ctypes.c_int),
        ("nccl_result", ctypes.c_int),
    )


def counts() -> dict[str, int]:
    """Returns what all GPUs have been asked to do since the process began."""
    totals = _Counts.in_dll(_library(), "simulated_counts")
    return {field[0]: getattr(totals, field[0]) for field in _Counts._fields_}


def settings() -> Settings:
    """Returns the live settings. A change takes effect at once."""
    return Settings.in_dll(_library(), "simulated_settings")


def seconds_queued() -> float:
    """Returns how long the busiest GPU could go on if the host gave it nothing more."""
    return _library().simulated_seconds_queued()


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libcuda.so.1")
    library.simulated_seconds_queued.restype = ctypes.c_double
    return library
