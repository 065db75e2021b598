"""The log: lines on the console, and a copy in the run directory."""

import atexit
import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm
from typing_extensions import override

log = logging.getLogger("tftrain")
# For warnings that only this worker can give. They show even where the chief speaks for all.
host_log = log.getChild("host")
host_log.setLevel(logging.WARNING)


class _Console(logging.Handler):
    """Prints the log above any progress bar. A record with `console=False` is for the file only."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "console", True):
            return
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        line = (prefix + record.getMessage()).encode(errors="backslashreplace").decode()
        # A closed pipe or terminal must not end a run that was left alone.
        with contextlib.suppress(OSError, UnicodeError):
            tqdm.write(line, file=sys.stdout)
            sys.stdout.flush()


class LogFile(logging.Handler):
    """Copies the log to a file. Lines wait until `open`, so that a refused run writes nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self._path: Path | None = None
        self._waiting: list[str] = []

    def open(self, path: Path) -> None:
        """Names the file. The lines so far are written with the next one."""
        self._path = path

    @override
    def emit(self, record: logging.LogRecord) -> None:
        self._waiting.append(self.format(record) + "\n")
        if self._path is None:
            return
        lines = self._waiting
        self._waiting = []
        # A full disk is reported by the write that matters: the checkpoint's or the metrics'.
        with (
            contextlib.suppress(OSError),
            self._path.open("a", encoding="utf-8", errors="backslashreplace") as file,
        ):
            file.writelines(lines)


@contextlib.contextmanager
def log_file() -> Iterator[LogFile]:
    """Copies the log, and the error that ends the block, to a file that is named later."""
    handler = LogFile()
    log.addHandler(handler)
    try:
        yield handler
    except Exception as error:
        log.error("%s", error, extra={"console": False})
        raise
    finally:
        log.removeHandler(handler)


def show_log(level: int = logging.INFO) -> None:
    """Prints the log on standard output."""
    log.setLevel(level)
    log.propagate = False
    if not any(isinstance(handler, _Console) for handler in log.handlers):
        log.addHandler(_Console())
        atexit.register(_drop_unwritable_output)


def _drop_unwritable_output() -> None:
    """Python exits with status 120 if its last flush fails, as it does after `| head`."""
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream is None or stream.closed:
            continue
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
