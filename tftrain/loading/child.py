"""The life of a loader process, and the messages that it exchanges with its parent."""

import logging
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
from multiprocessing import spawn
from typing import NamedTuple

from tqdm import tqdm
from typing_extensions import override

from tftrain.console import log
from tftrain.errors import InputError, RunError
from tftrain.loading import batches
from tftrain.loading.batches import Request
from tftrain.loading.buffers import SharedBuffer
from tftrain.loading.channel import Channel
from tftrain.loading.layout import Layout, LoadedBatch, Place
from tftrain.loading.patience import Position
from tftrain.task import Split

# Schedulers and terminals signal the whole group, and it is for the parent to answer.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)

_PARENT_POLL_SECONDS = 0.5

is_loader = False  # Whether this is a loader process.


class Job(NamedTuple):
    """A request. Any buffer's file comes with it, and a split that is new follows it."""

    request: Request
    split_number: int
    layout: Layout | None  # None if it is that of the last job with a buffer.
    part: int


class LogLine(NamedTuple):
    """Something that a split has logged."""

    origin: str  # The file and line of the call.
    level: int
    message: str


class Answer(NamedTuple):
    """What became of a job."""

    result: LoadedBatch | Exception
    log_lines: list[LogLine]


class _LogLines(logging.Handler):
    """Keeps the log for the parent, who has the console and the log file."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[LogLine] = []

    @override
    def emit(self, record: logging.LogRecord) -> None:
        origin = f"{record.pathname}:{record.lineno}"
        self._lines.append(LogLine(origin, record.levelno, record.getMessage()))

    def take(self) -> list[LogLine]:
        lines = self._lines
        self._lines = []
        return lines


def main() -> None:
    """Answers jobs until the parent is gone. The arguments are its id and our socket."""
    global is_loader
    is_loader = True
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    parent_id, descriptor = map(int, sys.argv[1:])
    threading.Thread(target=_exit_with_parent, args=(parent_id,), daemon=True).start()
    tqdm.set_lock(threading.RLock())  # Its own is a named semaphore, which a kill would leak.
    end = socket.socket(fileno=descriptor)
    end.set_inheritable(False)  # Or a program that a split has started could hide our death.
    try:
        _serve(Channel(end))
    except (EOFError, ConnectionError):
        return  # The parent is gone.


def _serve(channel: Channel) -> None:
    main_settings, [position_file] = channel.receive()
    position = Position.within(SharedBuffer(position_file))
    spawn.prepare(pickle.loads(main_settings))
    log_lines = _LogLines()
    log.handlers = [log_lines]
    log.setLevel(logging.INFO)
    log.propagate = False
    splits: dict[int, Split] = {}
    layout = None
    while True:
        message, files = channel.receive()
        job: Job = pickle.loads(message)
        if job.split_number not in splits:
            message, _ = channel.receive()
            splits[job.split_number] = pickle.loads(message)
        layout = job.layout or layout
        place = Place(layout, job.part, SharedBuffer(*files)) if layout and files else None
        result = _carry_out(splits[job.split_number], job.request, position, place)
        del message, place  # An idle process must not keep a buffer alive.
        channel.send(pickle.dumps(Answer(result, log_lines.take())))


def _carry_out(
    split: Split, request: Request, position: Position, place: Place | None
) -> LoadedBatch | Exception:
    try:
        return batches.read(split, request, position, place)
    except (InputError, RunError) as error:
        return _picklable(error)
    except Exception as error:
        sent = _picklable(error)
        sent.add_note(f"In a loader process:\n{traceback.format_exc()}")  # Pickle drops it.
        return sent


def _picklable(error: Exception) -> Exception:
    """Returns the error, or one with its text if it would not survive the trip."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error


def _exit_with_parent(parent_id: int) -> None:
    """Leaves no loader behind when the parent is killed, even one that hangs on a file."""
    while os.getppid() == parent_id:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)
