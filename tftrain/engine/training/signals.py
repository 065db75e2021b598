"""Turns SIGTERM, Ctrl-C and their like into a request that the loop answers between steps."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Collection, Iterator

# A launcher and its terminal may each pass on the same Ctrl-C.
_ECHO_SECONDS = 1.0
# After a second Ctrl-C, the main thread gets this long to leave by itself.
_EXIT_SECONDS = 1.0


class StopRequest:
    """Remembers the first signal that asked the run to stop.

    Attributes:
        signal: its number, or 0 if none has come.
    """

    def __init__(self) -> None:
        self.signal = 0
        self._handled_at: float | None = None

    def is_set(self) -> bool:
        """Whether a signal has come."""
        return self.signal != 0

    def set(self, number: int) -> None:
        """Notes a signal, unless another came first."""
        self.signal = self.signal or number

    def handle(self, number: int, _frame: object) -> None:
        """Notes a signal. A second Ctrl-C interrupts the step, which is then not saved."""
        self.set(number)
        if self._handled_at is None:
            self._handled_at = time.monotonic()
        elif _is_second_ctrl_c(number, self._handled_at):
            raise KeyboardInterrupt


@contextlib.contextmanager
def stop_requests() -> Iterator[StopRequest]:
    """Yields a request that the stop signals set, and then restores their handlers."""
    request = StopRequest()
    # Python lets no other thread set a handler.
    if threading.current_thread() is not threading.main_thread():
        yield request
        return
    numbers = [signal.SIGINT, signal.SIGTERM]
    for number in (signal.SIGHUP, signal.SIGUSR1):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            numbers.append(number)
    earlier_handlers = {number: signal.signal(number, request.handle) for number in numbers}
    try:
        with _listening(request, numbers):
            yield request
    finally:
        for number, handler in earlier_handlers.items():
            # None stands for a handler that was set outside Python, and cannot be put back.
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextlib.contextmanager
def _listening(request: StopRequest, numbers: Collection[int]) -> Iterator[None]:
    """Has a thread hear the signals too: no handler runs while the main thread is in TensorFlow."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    has_left = threading.Event()
    threading.Thread(target=_listen, args=(reader, request, numbers, has_left), daemon=True).start()
    earlier_writer = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    try:
        yield
    finally:
        has_left.set()
        signal.set_wakeup_fd(earlier_writer)
        os.close(writer)


def _listen(
    reader: int, request: StopRequest, numbers: Collection[int], has_left: threading.Event
) -> None:
    first_at = None
    is_interactive = hasattr(sys, "ps1")  # A prompt or a notebook must outlive the run.
    while received := os.read(reader, 1):
        number = received[0]
        if number not in numbers:
            continue
        request.set(number)
        if first_at is None:
            first_at = time.monotonic()
        elif _is_second_ctrl_c(number, first_at) and not is_interactive:
            _exit_unless(has_left)
    os.close(reader)


def _is_second_ctrl_c(number: int, first_at: float) -> bool:
    return number == signal.SIGINT and time.monotonic() - first_at > _ECHO_SECONDS


def _exit_unless(has_left: threading.Event) -> None:
    if not has_left.wait(_EXIT_SECONDS):
        os._exit(128 + signal.SIGINT)  # The run directory is safe from a kill at any point.
