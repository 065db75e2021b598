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

_split: Split  # In a worker, its own copy.


class LoaderProcesses:
    """A job holds all that a tower depends on, so the result is that of loading it here."""

    def __init__(self, split: Split, count: int) -> None:
        try:
            pickled = pickle.dumps(split)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InputError(
                f"data.processes needs a training split that can be pickled ({error}). "
                "Open files inside load, or set data.processes=0."
            ) from None
        # Forking a process in which TensorFlow's threads run is not safe.
        context = multiprocessing.get_context("spawn")
        self._pool = ProcessPoolExecutor(count, context, _begin, (pickled,))

    def __call__(self, job: TowerRequest) -> LoadedBatch:
        try:
            return self._pool.submit(_load, job).result()
        except BrokenProcessPool:
            raise RunError(
                "A loader process died: it ran out of memory, or could not import the split's "
                "class. Lower data.processes, or set it to 0."
            ) from None

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _begin(pickled: bytes) -> None:
    global _split
    # Schedulers signal the whole group, and the trainer needs its loaders until it has saved.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_follow_parent, daemon=True).start()
    console.show_log()
    _split = pickle.loads(pickled)


def _follow_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _load(job: TowerRequest) -> LoadedBatch:
    return load_tower(_split, job)
