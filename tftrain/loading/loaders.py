"""Chooses between threads and processes for a split, and how many."""

from __future__ import annotations

import io
import pickle
import sys
import types
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.data.bulk import BulkSplit, StreamedSplit
from tftrain.data.cores import usable_cores
from tftrain.data.parallel import threads_for
from tftrain.errors import InputError
from tftrain.loading import batches
from tftrain.loading.batches import Request
from tftrain.loading.buffers import Buffer, PrivateBuffer, SharedBuffer
from tftrain.loading.layout import LoadedBatch, Place
from tftrain.loading.processes import LoaderProcesses
from tftrain.task import Split

if TYPE_CHECKING:
    from tftrain.engine.distribute.devices import Devices

# With fewer of either, threads keep up or there is little to gain.
_MIN_GPUS = 2
_MIN_CORES = 8
# Each process costs memory: the libraries, and its own copy of the split.
_PROCESSES_PER_GPU = 12
_MAX_SPLIT_BYTES = 300 * 10**6
_OUR_PACKAGES = {"tftrain", "ml_collections", "numpy", "pandas", *sys.stdlib_module_names}
_PICKLING_ERRORS = (pickle.PicklingError, TypeError, AttributeError)


class _NeedsThreadsError(Exception):
    """A split should not be copied into processes unasked. The message says why."""


class Loaders:
    """The threads or processes that load from one split. None starts before it is needed.

    Args:
        split: the examples. One should have been loaded, since copies judge failures by that.
        data: the config's data section.
        devices: this worker's devices.
        for_training: whether the training steps load through it.

    Attributes:
        count: how many requests run at once.
        devices: the number of devices that they feed.
        prefetch_bytes: how much they may load ahead.
        are_needed: false if the split is so quick that the consumer should read it.

    Raises:
        InputError: `data.processes` asks for processes, and the split cannot be sent to them.
    """

    def __init__(
        self, split: Split, data: ConfigDict, devices: Devices, *, for_training: bool = False
    ) -> None:
        self.count: int = data.threads or threads_for(split, usable_cores())
        self.devices = devices.count
        self.prefetch_bytes = int(data.prefetch_gb * 1e9)
        self.are_needed = not batches.is_instant(split)
        self._split = split
        self._processes: LoaderProcesses | None = None
        self._why_threads = ""
        if isinstance(split, StreamedSplit):
            self.count = 1
            self._why_threads = "a stream is read in order"
        elif isinstance(split, BulkSplit):
            pass  # It only copies rows, and a process would need a copy of them all.
        elif for_training and data.processes:
            self._use_processes(_pickle_any(split), data)
        elif _would_threads_starve(data, devices):
            try:
                self._use_processes(_pickle_ours(split), data)
            except _NeedsThreadsError as reason:
                self._why_threads = str(reason)

    def run(self, request: Request, place: Place | None = None) -> LoadedBatch:
        """Has a loader carry out a request, and waits for it."""
        if self._processes:
            return self._processes(request, place)
        return batches.load(self._split, request, place)

    def new_buffer(self) -> Buffer:
        """Returns memory that these loaders can write to."""
        return SharedBuffer() if self._processes else PrivateBuffer()

    def describe(self) -> str:
        """Says what loads, such as "64 processes"."""
        if not self.are_needed:
            return "straight from memory"
        if self._processes:
            return f"{self.count} {'process' if self.count == 1 else 'processes'}"
        threads = f"{self.count} {'thread' if self.count == 1 else 'threads'}"
        return f"{threads} ({self._why_threads})" if self._why_threads else threads

    def close(self) -> None:
        """Ends the processes, unless they also serve another split."""
        if self._processes:
            self._processes.close()

    def _use_processes(self, pickled_split: bytes, data: ConfigDict) -> None:
        self.count = data.processes or min(usable_cores(), _PROCESSES_PER_GPU * self.devices)
        # Only a user who has asked for processes can be expected to have guarded the script.
        self._processes = LoaderProcesses(
            self._split, pickled_split, self.count, imports_main=bool(data.processes)
        )


def _would_threads_starve(data: ConfigDict, devices: Devices) -> bool:
    """Whether processes are worth their cost, and the config has not asked for threads."""
    if data.threads:
        return False
    return devices.kind == "GPU" and devices.count >= _MIN_GPUS and usable_cores() >= _MIN_CORES


def _pickle_any(split: Split) -> bytes:
    try:
        return pickle.dumps(split)
    except _PICKLING_ERRORS as error:
        raise InputError(
            f"data.processes needs a training split that can be pickled ({error}). "
            "Open files inside load, or set data.processes=0."
        ) from None


def _pickle_ours(split: Split) -> bytes:
    pickled = io.BytesIO()
    try:
        _OurPickler(pickled).dump(split)
    except _PICKLING_ERRORS:
        raise _NeedsThreadsError("the split cannot be pickled") from None
    if pickled.tell() > _MAX_SPLIT_BYTES:
        raise _NeedsThreadsError("the split is too large to copy into processes")
    return pickled.getvalue()


class _OurPickler(pickle.Pickler):
    """Refuses a user's classes and functions.

    Even those that pickle may rely on their process's state, or import TensorFlow in each loader.
    """

    @override
    def reducer_override(self, obj: Any) -> Any:
        code = obj if isinstance(obj, type | types.FunctionType) else type(obj)
        if str(code.__module__).partition(".")[0] not in _OUR_PACKAGES:
            raise _NeedsThreadsError(f"{code.__name__} is your own code")
        return NotImplemented
