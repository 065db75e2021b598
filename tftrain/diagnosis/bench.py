"""Runs trials in another process, since a faulty GPU can hang or crash the one that uses it."""

import importlib
import multiprocessing
import os
import signal
import tempfile
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tftrain import runtime
from tftrain.errors import InputError, RunError

_QUOTED_LINES = 15
_MAX_LINE_CHARACTERS = 300
_EXIT_SECONDS = 5


class TrialError(Exception):
    """A trial raised an error, crashed its process or took too long."""


class Bench:
    """A process that runs functions of `trials`, and starts anew after any has failed.

    Args:
        in_cluster: whether it sees the other hosts of TF_CONFIG or Slurm.
    """

    def __init__(self, *, in_cluster: bool = False) -> None:
        self._in_cluster = in_cluster
        self._process: multiprocessing.process.BaseProcess | None = None
        self._folder = tempfile.TemporaryDirectory()
        self._output = Path(self._folder.name) / "output.txt"

    def run(self, trial: str, *arguments: Any, seconds: float) -> Any:
        """Returns what a trial returns.

        Raises:
            InputError: the trial's own, about the flags, the config or the data.
            TrialError: it failed in any other way.
        """
        if not self._process:
            self._start()
        try:
            self._connection.send((trial, arguments))
            if not self._connection.poll(seconds):
                raise self._failure(f"It did not end within {seconds:g} seconds.")
            result = self._connection.recv()
        except (EOFError, ConnectionError):
            raise self._failure("Its process crashed.") from None
        if isinstance(result, InputError):
            raise result
        if isinstance(result, TrialError):
            raise self._failure(str(result))
        return result

    def close(self) -> None:
        """Ends the process, and removes what it printed."""
        self._stop(_EXIT_SECONDS)
        self._folder.cleanup()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._output.write_text("")
        options = {"in_cluster": self._in_cluster}
        self._process = context.Process(target=_serve, args=(theirs, self._output), kwargs=options)
        with theirs:
            self._process.start()

    def _stop(self, grace_seconds: float) -> None:
        if self._process:
            self._connection.close()
            self._process.join(grace_seconds)
            self._process.kill()
            self._process.join()
            self._process = None

    def _failure(self, reason: str) -> TrialError:
        self._stop(grace_seconds=0)
        printed = self._output.read_text(errors="replace").splitlines()[-_QUOTED_LINES:]
        quoted = [f"| {line[:_MAX_LINE_CHARACTERS]}" for line in printed]
        return TrialError("\n".join([reason, *quoted]))


def _serve(connection: Connection, output: Path, *, in_cluster: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    with output.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if not in_cluster:
        for name in list(os.environ):
            if name.startswith(("TF_CONFIG", "SLURM_")):
                del os.environ[name]
    runtime.import_tensorflow()
    trials = importlib.import_module("tftrain.diagnosis.trials")
    while True:
        try:
            trial, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send(getattr(trials, trial)(*arguments))
        except InputError as error:
            connection.send(InputError(str(error)))
        except RunError as error:
            connection.send(TrialError(str(error)))
        except Exception as error:
            traceback.print_exc()
            connection.send(TrialError(f"It raised {type(error).__name__}."))
