"""Loads in other processes, where Python's lock would cap what threads can do."""

import contextlib
import functools
import itertools
import multiprocessing
import os
import queue
import resource
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator
from multiprocessing import reduction, spawn
from typing import Any

from tftrain.console import host_log, log
from tftrain.errors import InputError, RunError
from tftrain.loading import child, patience
from tftrain.loading.batches import Request
from tftrain.loading.buffers import SharedBuffer
from tftrain.loading.child import Answer, Job
from tftrain.loading.layout import LoadedBatch, Place
from tftrain.loading.patience import Position
from tftrain.task import Split

_MAX_DEATHS = 3  # Over one request.
_EXIT_SECONDS = 1
_POLL_SECONDS = 0.1
_OPEN_FILES = 10_240  # Each process and each buffer takes two, and the usual limit is 1,024.
# Not through multiprocessing: forking is not safe while TensorFlow's threads run, and its other
# ways always run the user's script again.
_PROGRAM = f"from {child.__name__} import main; main()"
_MAIN_SETTINGS = ("sys_argv", "init_main_from_name", "init_main_from_path")


class _DiedError(Exception):
    """A loader process has ended without an answer."""


class _Process:
    """One process, which does one job at a time.

    It shares no queue or lock with the others, so its death cannot block them.

    Args:
        main_settings: what `multiprocessing.spawn.prepare` needs to import the user's script.
    """

    def __init__(self, main_settings: dict[str, Any]) -> None:
        position_buffer = SharedBuffer()
        self.position = Position.within(position_buffer)
        self._split_numbers: set[int] = set()
        self._connection, theirs = multiprocessing.Pipe()
        reduction.send_handle(self._connection, position_buffer.descriptor, None)
        # Sending these now could block, since the script's arguments may be long.
        self._unsent_settings: dict[str, Any] | None = main_settings
        with theirs:  # Once only the process holds that end, its death closes the pipe.
            self._process = _start_child(theirs.fileno())

    def ask(self, job: Job, pickled_split: bytes, buffer: SharedBuffer | None) -> Answer:
        """Sends a job, and waits for its answer."""
        try:
            if self._unsent_settings is not None:
                self._connection.send(self._unsent_settings)
                self._unsent_settings = None
            self._connection.send(job)
            if job.split_number not in self._split_numbers:
                self._connection.send_bytes(pickled_split)
                self._split_numbers.add(job.split_number)
            if buffer:
                reduction.send_handle(self._connection, buffer.descriptor, None)
            return self._connection.recv()
        except (EOFError, OSError):
            raise _DiedError from None

    def describe_death(self) -> str:
        """Says how a process that has closed its pipe came to its end."""
        status = self._wait()
        return f"signal {-status}" if status < 0 else f"status {status}"

    def kill(self) -> None:
        """Ends the process, whatever it is doing."""
        self._process.kill()
        self._wait()

    def _wait(self) -> int:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        return self._process.returncode or 0


def _start_child(descriptor: int) -> subprocess.Popen[bytes]:
    # Examples load in parallel instead. Each process would start a thread for every core.
    environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, sys.path))
    command = [sys.executable, "-P", "-c", _PROGRAM, str(os.getpid()), str(descriptor)]
    # The process inherits this thread's mask, which shields it until it can ignore the signals.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, child.STOP_SIGNALS)
    try:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, pass_fds=[descriptor], env=environment
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class _Pool:
    """Up to `count` processes, which start when they are needed and end with their last user."""

    def __init__(self, count: int, *, imports_main: bool) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
        settings = spawn.get_preparation_data("loader") if imports_main else {}
        self._main_settings = {name: settings[name] for name in _MAIN_SETTINGS if name in settings}
        self._lock = threading.Lock()  # Guards the two below.
        self._users: weakref.WeakSet[object] = weakref.WeakSet()
        self._started: set[_Process] = set()
        # None stands for a process that has not been started.
        self._idle: queue.LifoQueue[_Process | None] = queue.LifoQueue()
        for _ in range(count):
            self._idle.put(None)

    def add_user(self, user: object) -> None:
        with self._lock:
            self._users.add(user)

    def remove_user(self, user: object) -> None:
        with self._lock:
            self._users.discard(user)
            while self._started and not self._users:
                self._started.pop().kill()

    @contextlib.contextmanager
    def lend(self, user: object) -> Iterator[_Process]:
        """Yields an idle process. One that is abandoned within the block is ended."""
        process = self._wait_for_idle()
        try:
            process = self._running(process, user)
            yield process
        finally:
            if process and process.position.is_abandoned:
                with self._lock:
                    self._started.discard(process)
                process.kill()
            self._idle.put(process)

    def _wait_for_idle(self) -> _Process | None:
        while True:
            try:
                return self._idle.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                patience.raise_if_stopped()

    def _running(self, process: _Process | None, user: object) -> _Process:
        """Returns the process, or a new one if it has been ended or was never started."""
        with self._lock:
            if user not in self._users:
                raise patience.StoppedError
            if process is None or process not in self._started:
                process = _Process(self._main_settings)
                self._started.add(process)
            return process


# Training and evaluation take turns, so one set of processes serves all of their splits.
_pools: weakref.WeakValueDictionary[tuple[int, bool], _Pool] = weakref.WeakValueDictionary()
_split_numbers = itertools.count()


class LoaderProcesses:
    """Processes that carry out requests, each on its own copy of a split.

    A request holds all that its examples depend on, so the result is that of loading them here,
    and a new process can take over from one that has died.

    Args:
        split: names the examples in messages.
        pickled_split: what the processes get.
        count: the number of processes.
        imports_main: whether they import the user's script, which may define the split's class.
    """

    def __init__(
        self, split: Split, pickled_split: bytes, count: int, *, imports_main: bool
    ) -> None:
        if child.is_loader:
            raise InputError(
                "With data.processes, each loader imports your script. Put the script's work "
                'under `if __name__ == "__main__":`.'
            )
        self._split = split
        self._pickled_split = pickled_split
        self._split_number = next(_split_numbers)
        self._first_to_log: dict[str, int] = {}  # For each call of the log, the process's id().
        self._pool = _pools.setdefault(
            (count, imports_main), _Pool(count, imports_main=imports_main)
        )
        self._pool.add_user(self)

    def __call__(self, request: Request, place: Place | None = None) -> LoadedBatch:
        """Has one of the processes carry out a request, and waits for it."""
        load = functools.partial(self._load_despite_deaths, request, place)
        return patience.through_outages(load)

    def close(self) -> None:
        """Ends the processes, unless they also serve another split."""
        self._pool.remove_user(self)

    def _load_despite_deaths(self, request: Request, place: Place | None) -> LoadedBatch:
        for _ in range(_MAX_DEATHS - 1):
            try:
                return self._load(request, place)
            except _DiedError as death:
                host_log.warning(f"A loader died {death}. A new process takes over.")
        try:
            return self._load(request, place)
        except _DiedError as death:
            raise RunError(
                f"A loader died {_MAX_DEATHS} times over the same examples, the last time {death}. "
                "It ran out of memory, crashed on that file, or could not import the split's "
                "class. Check the file, lower data.processes, or set it to 0."
            ) from None

    def _load(self, request: Request, place: Place | None) -> LoadedBatch:
        layout, part, buffer = place or (None, 0, None)
        assert buffer is None or isinstance(buffer, SharedBuffer)
        job = Job(request, self._split_number, layout, part)
        with self._pool.lend(self) as process:
            ask = functools.partial(process.ask, job, self._pickled_split, buffer)
            try:
                answer = patience.watch(ask, self._split, process.position)
            except _DiedError:
                process.position.is_abandoned = True
                example = process.position.describe(self._split)
                death = f"with {process.describe_death()} while loading {example}"
                raise _DiedError(death) from None
        for line in answer.log_lines:
            # A split warns once of each kind of fault, and so would every copy of it.
            if self._first_to_log.setdefault(line.origin, id(process)) == id(process):
                log.log(line.level, "%s", line.message)
        if isinstance(answer.result, Exception):
            raise answer.result
        return answer.result
