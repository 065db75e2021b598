"""Memory that several loaders write one batch into, each at its own offsets."""

import ctypes
import mmap
import os
import sys
import tempfile
import threading
import weakref

import numpy as np

from tftrain.errors import RunError

ALIGNMENT = 64  # TensorFlow's kernels need their tensors to start at a multiple of this.


class PrivateBuffer:
    """Memory for loaders that are threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._memory = np.empty(0, np.uint8)

    def write(self, array: np.ndarray, offset: int, size: int) -> None:
        """Copies an array to `offset`, in a batch of `size` bytes."""
        np.ndarray(array.shape, array.dtype, self._reserve(size), offset)[...] = array

    def view(self, size: int) -> np.ndarray:
        """Returns the first bytes, as a new array that lives as long as any view of it."""
        return np.frombuffer(self._reserve(size).data, np.uint8, size)

    def _reserve(self, size: int) -> np.ndarray:
        with self._lock:
            if len(self._memory) < size:
                self._memory = aligned_bytes(size)
            return self._memory


class SharedBuffer:
    """Memory for loaders that are processes: a file that has no name and is on no disk.

    So no kill can leave it behind, and the size of /dev/shm does not limit it.

    Args:
        descriptor: that of another process's buffer, to take over. By default a new one is made.
    """

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = _anonymous_file() if descriptor is None else descriptor
        self._mapping: mmap.mmap | None = None
        weakref.finalize(self, os.close, self.descriptor)

    def write(self, array: np.ndarray, offset: int, size: int) -> None:
        """Copies an array to `offset`. The file grows as it is written, so `size` is not needed."""
        # Not through a mapping, where each page would cost a fault, and a failure a SIGBUS.
        rest = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        try:
            while len(rest):
                written = os.pwrite(self.descriptor, rest.data, offset)
                rest = rest[written:]
                offset += written
        except OSError as error:
            raise _no_memory(error) from None

    def view(self, size: int) -> np.ndarray:
        """Returns the first bytes, as a new array that lives as long as any view of it."""
        if self._mapping is None or len(self._mapping) < size:
            try:
                os.ftruncate(self.descriptor, max(size, os.fstat(self.descriptor).st_size))
                self._mapping = mmap.mmap(self.descriptor, size)
            except OSError as error:
                raise _no_memory(error) from None
        return np.frombuffer(self._mapping, np.uint8, size)


Buffer = PrivateBuffer | SharedBuffer


def aligned_bytes(size: int) -> np.ndarray:
    """Returns new memory that starts at a multiple of `ALIGNMENT`."""
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size]


def _anonymous_file() -> int:
    if sys.platform != "linux":
        with tempfile.TemporaryFile() as file:
            return os.dup(file.fileno())
    # A Python that was built for old systems, as conda's is, may lack os.memfd_create.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"tftrain", 0)
    if descriptor < 0:
        number = ctypes.get_errno()
        raise _no_memory(OSError(number, os.strerror(number)))
    os.set_inheritable(descriptor, False)  # noqa: FBT003, it takes no keywords.
    return descriptor


def _no_memory(error: OSError) -> RunError:
    return RunError(
        f"Could not write a batch to shared memory: {error.strerror}. "
        "Check ulimit, lower data.prefetch_gb, or set data.threads and leave data.processes at 0."
    )
