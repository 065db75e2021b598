"""Turns SIGTERM and Ctrl-C into a request that the loop answers between steps."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

# A launcher and its terminal may each pass on the same Ctrl-C.
_ECHO_SECONDS = 1.0


class StopRequest:
    """Remembers the first signal that asked the run to stop.

    Attributes:
        signal: its number, or 0 if none has come.
    """

    def __init__(self) -> None:
        self.signal = 0
        self._received_at = 0.0

    def is_set(self) -> bool:
        """Whether a signal has come."""
        return self.signal != 0

    def handle(self, number: int, _frame: object) -> None:
        """Notes a signal. A second Ctrl-C interrupts the step, which is then not saved."""
        if not self.is_set():
            self._received_at = time.monotonic()
            self.signal = number
        elif number == signal.SIGINT and time.monotonic() - self._received_at > _ECHO_SECONDS:
            raise KeyboardInterrupt


@contextlib.contextmanager
def stop_requests() -> Iterator[StopRequest]:
    """Yields a request that SIGINT and SIGTERM set, and then restores their handlers."""
    request = StopRequest()
    earlier_handlers = {}
    # Python lets no other thread set a handler.
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            earlier_handlers[number] = signal.signal(number, request.handle)
    try:
        yield request
    finally:
        for number, handler in earlier_handlers.items():
            # None stands for a handler that was set outside Python, and cannot be put back.
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
