"""Loads towers in other processes, where Python's lock would cap what threads can do."""

import functools
import multiprocessing
import os
import pickle
import queue
import signal
import threading
import traceback
from multiprocessing.connection import Connection

from tqdm import tqdm

from tftrain import console
from tftrain.console import host_log
from tftrain.errors import InputError, RunError
from tftrain.loading import patience
from tftrain.loading.batches import LoadedBatch, TowerRequest, read_tower
from tftrain.loading.patience import Position
from tftrain.task import Split

# Forking a process in which TensorFlow's threads run is not safe.
_SPAWN = multiprocessing.get_context("spawn")
_MAX_DEATHS = 3  # Over one tower.
_EXIT_SECONDS = 1


class _DiedError(Exception):
    """A loader process has ended without an answer."""


class _Loader:
    """One process, which loads one tower at a time.

    It shares no queue or lock with the others, so its death cannot block them.
    """

    def __init__(self, pickled_split: bytes) -> None:
        self.position = _SPAWN.RawValue(Position)
        self._unsent_split: bytes | None = pickled_split
        self._connection, theirs = _SPAWN.Pipe()
        self._process = _SPAWN.Process(target=_serve, args=(theirs, self.position))
        with theirs:  # Once only the process holds that end, its death closes the pipe.
            self._process.start()

    def load(self, request: TowerRequest) -> LoadedBatch:
        """Returns the process's answer, or raises its error."""
        try:
            # Not an argument of the process, since `start` would hang if it died before reading.
            if self._unsent_split:
                self._connection.send_bytes(self._unsent_split)
                self._unsent_split = None
            self._connection.send(request)
            answer: LoadedBatch | Exception = self._connection.recv()
        except (EOFError, OSError):
            raise _DiedError from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def describe_death(self) -> str:
        """Says how a process that has closed its pipe came to its end."""
        self._process.join(_EXIT_SECONDS)
        status = self._process.exitcode or 0
        return f"signal {-status}" if status < 0 else f"status {status}"

    def kill(self) -> None:
        """Ends the process, whatever it is doing."""
        self._process.kill()
        self._process.join(_EXIT_SECONDS)


class LoaderProcesses:
    """A pool of processes that load towers, each from its own copy of the split.

    A request holds all that a tower depends on, so the result is that of loading it here, and a
    new process can take over from one that has died.
    """

    def __init__(self, split: Split, count: int) -> None:
        try:
            self._pickled_split = pickle.dumps(split)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InputError(
                f"data.processes needs a training split that can be pickled ({error}). "
                "Open files inside load, or set data.processes=0."
            ) from None
        self._split = split
        self._lock = threading.Lock()  # Guards the two below.
        self._is_closed = False
        self._started: set[_Loader] = set()
        # None stands for a process that is started when it is needed.
        self._idle: queue.LifoQueue[_Loader | None] = queue.LifoQueue()
        for _ in range(count):
            self._idle.put(None)

    def __call__(self, request: TowerRequest) -> LoadedBatch:
        """Has one of the processes load a tower, and waits for it."""
        return patience.through_outages(functools.partial(self._load_despite_deaths, request))

    def close(self) -> None:
        """Ends the processes."""
        with self._lock:
            self._is_closed = True
            for loader in self._started:
                loader.kill()

    def _load_despite_deaths(self, request: TowerRequest) -> LoadedBatch:
        for _ in range(_MAX_DEATHS - 1):
            try:
                return self._load(request)
            except _DiedError as death:
                host_log.warning(f"A loader died {death}. A new process takes over.")
        try:
            return self._load(request)
        except _DiedError as death:
            raise RunError(
                f"A loader died {_MAX_DEATHS} times over one tower, the last time {death}. It ran "
                "out of memory, crashed on that file, or could not import the split's class. "
                "Check the file, lower data.processes, or set it to 0."
            ) from None

    def _load(self, request: TowerRequest) -> LoadedBatch:
        loader = self._idle.get()
        try:
            loader = loader or self._start()
            load = functools.partial(loader.load, request)
            return patience.watch(load, self._split, loader.position)
        except _DiedError:
            assert loader
            loader.position.is_abandoned = True
            example = loader.position.describe(self._split)
            raise _DiedError(f"with {loader.describe_death()} while loading {example}") from None
        finally:
            if loader and loader.position.is_abandoned:
                self._discard(loader)
                loader = None
            self._idle.put(loader)

    def _start(self) -> _Loader:
        with self._lock:
            if self._is_closed:
                raise patience.StoppedError
            loader = _Loader(self._pickled_split)
            self._started.add(loader)
        return loader

    def _discard(self, loader: _Loader) -> None:
        with self._lock:
            loader.kill()
            self._started.remove(loader)


def _serve(connection: Connection, position: Position) -> None:
    """Is the whole life of a loader process."""
    # Schedulers and terminals signal the whole group, and it is for the trainer to answer.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    tqdm.set_lock(threading.RLock())  # Its own is a named semaphore, which a kill would leak.
    console.show_log()
    try:
        split = connection.recv()
        while True:
            connection.send(_answer(split, connection.recv(), position))
    except (EOFError, ConnectionError):
        return  # The trainer is gone.


def _answer(split: Split, request: TowerRequest, position: Position) -> LoadedBatch | Exception:
    try:
        return read_tower(split, request, position)
    except (InputError, RunError) as error:
        return error
    except Exception as error:
        error.add_note(f"In a loader process:\n{traceback.format_exc()}")  # Pickle drops it.
        return error


def _exit_with_parent() -> None:
    """Leaves no loader behind when the trainer is killed."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
