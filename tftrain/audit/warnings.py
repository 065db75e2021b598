"""Counts the warnings of a check. It imports no TensorFlow, so it can hear those on the config."""

import contextlib
import logging
from collections.abc import Iterator

from tftrain.console import log


@contextlib.contextmanager
def distinct_warnings() -> Iterator[set[str]]:
    """Collects the warnings that are logged in the block, and shows each only once."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        message = record.getMessage()
        if message in seen:
            return False
        seen.add(message)
        return True

    log.addFilter(is_new)
    try:
        yield seen
    finally:
        log.removeFilter(is_new)
