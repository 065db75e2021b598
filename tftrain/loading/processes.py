"""Loads in other processes, where Python's lock would cap what threads can do."""

import contextlib
import functools
import itertools
import os
import pickle
import queue
import resource
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator
from multiprocessing import spawn
from typing import Any, NamedTuple

from tftrain.console import host_log, log
from tftrain.errors import InputError, RunError
from tftrain.loading import child, patience
from tftrain.loading.batches import Request
from tftrain.loading.buffers import SharedBuffer
from tftrain.loading.channel import Channel
from tftrain.loading.child import Answer, Job
from tftrain.loading.layout import Layout, LoadedBatch, Place
from tftrain.loading.patience import NO_EXAMPLE, Position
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


class _SentSplit(NamedTuple):
    """A split, and what each process is sent of it."""

    split: Split
    number: int
    pickled: bytes


class _Process:
    """One process, which does one job at a time.

    It shares no queue or lock with the others, so its death cannot block them.

    Args:
        main_settings: what `multiprocessing.spawn.prepare` needs to import the user's script.
    """

    def __init__(self, main_settings: dict[str, Any]) -> None:
        self._position_buffer: SharedBuffer | None = SharedBuffer()  # Until it has been sent.
        self.position = Position.within(self._position_buffer)
        self._main_settings = main_settings
        self._split_numbers: set[int] = set()
        self._layout: Layout | None = None
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_POLL_SECONDS)
        weakref.finalize(self, self._socket.close)
        with theirs:  # Once only the process holds that end, its death closes the channel.
            theirs.setblocking(True)  # noqa: FBT003, it takes no keywords.
            self._process = _start_child(theirs.fileno())

    def ask(self, request: Request, place: Place | None, sent: _SentSplit) -> Answer:
        """Has the process carry out a request. If this raises, the process is abandoned."""
        self.position.move_to(NO_EXAMPLE)
        check = functools.partial(patience.check_on, sent.split, self.position)
        channel = Channel(self._socket, on_timeout=check)
        try:
            self._send(channel, request, place, sent)
            message, _ = channel.receive()
        except BaseException:
            self.position.is_abandoned = True
            raise
        return pickle.loads(message)

    def describe_death(self) -> str:
        """Says how a process that has closed its socket came to its end."""
        status = self._wait()
        return f"signal {-status}" if status < 0 else f"status {status}"

    def kill(self) -> None:
        """Ends the process, whatever it is doing."""
        self._process.kill()
        self._wait()

    def _send(
        self, channel: Channel, request: Request, place: Place | None, sent: _SentSplit
    ) -> None:
        """Sends a request, with whatever the process lacks for it."""
        if self._position_buffer:
            channel.send(pickle.dumps(self._main_settings), (self._position_buffer.descriptor,))
            self._position_buffer = None
        if place:
            assert isinstance(place.buffer, SharedBuffer)
            new_layout = None if place.layout is self._layout else place.layout
            self._layout = place.layout
            job = Job(request, sent.number, new_layout, place.part)
            channel.send(pickle.dumps(job), (place.buffer.descriptor,))
        else:
            channel.send(pickle.dumps(Job(request, sent.number, layout=None, part=0)))
        if sent.number not in self._split_numbers:
            channel.send(sent.pickled)
            self._split_numbers.add(sent.number)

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
    except OSError as error:
        raise RunError(
            f"Could not start a loader process: {error}. Set data.processes to fewer, or set "
            "data.threads and leave it at 0."
        ) from None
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
        self._sent = _SentSplit(split, next(_split_numbers), pickled_split)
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
                "class. Check the file, set data.processes to fewer, or set data.threads and "
                "leave it at 0."
            ) from None

    def _load(self, request: Request, place: Place | None) -> LoadedBatch:
        with self._pool.lend(self) as process:
            try:
                answer = process.ask(request, place, self._sent)
            except (EOFError, OSError):
                example = process.position.describe(self._sent.split)
                death = f"with {process.describe_death()} while loading {example}"
                raise _DiedError(death) from None
        for line in answer.log_lines:
            # A split warns once of each kind of fault, and so would every copy of it.
            if self._first_to_log.setdefault(line.origin, id(process)) == id(process):
                log.log(line.level, "%s", line.message)
        if isinstance(answer.result, Exception):
            raise answer.result
        return answer.result
