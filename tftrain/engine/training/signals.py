"""Turns SIGTERM and Ctrl-C into a request that the loop answers between steps."""

import contextlib
import dataclasses
import signal
import threading
import time
from collections.abc import Iterator

# A launcher and its terminal may each pass on the same Ctrl-C.
_ECHO_SECONDS = 1.0


@dataclasses.dataclass
class StopRequest:
    signal: int = 0
    since: float = 0.0

    def __call__(self) -> bool:
        return bool(self.signal)

    def handle(self, number: int, _frame: object) -> None:
        if not self.signal:
            self.signal, self.since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self.since > _ECHO_SECONDS:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait for the save.


@contextlib.contextmanager
def stop_requests() -> Iterator[StopRequest]:
    request = StopRequest()
    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {number: signal.signal(number, request.handle) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
