"""Runs tftrain's commands as forks of a process that has imported TensorFlow, to start quickly."""

import multiprocessing
import os
import runpy
import sys
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path

from tqdm import tqdm

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["support.preload"])
_POLL_SECONDS = 0.004
_QUOTED_LINES = 40


class Command:
    """One start of a command. Its output comes through a pipe, which a full disk cannot cut.

    Attributes:
        process: the running command.
        lines: what it has printed so far.
    """

    def __init__(self, name: str, workdir: Path, flags: Sequence[str]) -> None:
        reader, writer = _FORKS.Pipe(duplex=False)
        arguments = [*flags, f"--workdir={workdir}"]
        self.process = _FORKS.Process(target=_run, name=name, args=(name, arguments, writer))
        with writer:
            self.process.start()
        self.lines: list[str] = []
        self._reader = threading.Thread(target=self._read, args=(reader,), daemon=True)
        self._reader.start()

    def count(self, words: str) -> int:
        """Returns how many of its lines so far hold these words."""
        return sum(words in line for line in self.lines)

    def wait_for(self, condition: Callable[[], object]) -> None:
        """Waits until the condition holds, and exits if the command ends before that."""
        while not condition():
            if not self.process.is_alive():
                self._fail("ended too early")
            time.sleep(_POLL_SECONDS)

    def expect_end(self, status: int, words: str = "") -> None:
        """Waits for its end, and exits unless that has this status, these words and no crash."""
        self.process.join()
        self._reader.join()
        has_words = words in "".join(self.lines)
        if self.process.exitcode != status or not has_words or self.count("Traceback"):
            self._fail(f"should have ended with status {status} and {words!r}, and no traceback")

    def _read(self, reader: Connection) -> None:
        with reader, open(reader.fileno(), errors="replace", closefd=False) as output:
            for line in output:
                self.lines.append(line)

    def _fail(self, fault: str) -> None:
        last_lines = "".join(self.lines[-_QUOTED_LINES:])
        sys.exit(f"{last_lines}\n{self.process.name} {fault}. Status: {self.process.exitcode}")


def share_tools_folder() -> None:
    """Lets the server, which is a new interpreter, import `support`. Call it before any command."""
    folders = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))


def _run(name: str, arguments: list[str], output: Connection) -> None:
    os.dup2(output.fileno(), 1)
    os.dup2(output.fileno(), 2)
    tqdm.set_lock(threading.RLock())  # Its own is a named semaphore, which a kill would leak.
    sys.argv = [name, *arguments]
    runpy.run_module(f"tftrain.{name}", run_name="__main__")
