"""Loads towers in other processes, where Python's lock would cap what threads can do."""

import multiprocessing
import os
import pickle
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from tftrain import console
from tftrain.errors import InputError, RunError
from tftrain.loading.batches import LoadedBatch, TowerRequest, load_tower
from tftrain.task import Split

_split: Split  # In a loader process, its own copy.


class LoaderProcesses:
    """A pool of processes that load towers, each from its own copy of the split.

    A request holds all that a tower depends on, so the result is that of loading it here.
    """

    def __init__(self, split: Split, count: int) -> None:
        try:
            pickled_split = pickle.dumps(split)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InputError(
                f"data.processes needs a training split that can be pickled ({error}). "
                "Open files inside load, or set data.processes=0."
            ) from None
        self._pool = ProcessPoolExecutor(
            max_workers=count,
            # Forking a process in which TensorFlow's threads run is not safe.
            mp_context=multiprocessing.get_context("spawn"),
            initializer=_initialize_process,
            initargs=(pickled_split,),
        )

    def __call__(self, request: TowerRequest) -> LoadedBatch:
        """Has one of the processes load a tower, and waits for it."""
        try:
            return self._pool.submit(_load_tower, request).result()
        except BrokenProcessPool:
            raise RunError(
                "A loader process died: it ran out of memory, or could not import the split's "
                "class. Lower data.processes, or set it to 0."
            ) from None

    def close(self) -> None:
        """Drops the requests that have not started, and ends the processes."""
        self._pool.shutdown(cancel_futures=True)


def _initialize_process(pickled_split: bytes) -> None:
    global _split
    # Schedulers signal the whole group, and the trainer needs its loaders until it has saved.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    console.show_log()
    _split = pickle.loads(pickled_split)


def _exit_with_parent() -> None:
    """Leaves no loader behind when the trainer is killed."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _load_tower(request: TowerRequest) -> LoadedBatch:
    return load_tower(_split, request)
