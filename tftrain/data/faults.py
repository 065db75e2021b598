"""Lets `check` hear of every bad row or file, where training stops at the first."""

import contextlib
from collections.abc import Iterator

from tftrain.errors import InputError

_FEW_UNREADABLE = 5  # This many may be left out even of a small split, but never most of it.

_collectors: list[list[str]] = []


def raise_or_collect(error: InputError) -> None:
    """Raises the error, unless faults are being collected. The caller then skips the item."""
    if not _collectors:
        raise error from None
    _collectors[-1].append(str(error))


@contextlib.contextmanager
def skippable() -> Iterator[None]:
    """Wraps the reading of one item. A collected fault ends the block, and so skips the item."""
    try:
        yield
    except InputError as error:
        raise_or_collect(error)


@contextlib.contextmanager
def collecting() -> Iterator[list[str]]:
    """Yields a list that takes the message of each fault in the block, in place of raising it."""
    _collectors.append([])
    try:
        yield _collectors[-1]
    finally:
        _collectors.pop()


def are_too_many_to_score(unreadable: int, total: int, max_share: float) -> bool:
    """Whether an evaluation is refused, if this many of its examples cannot be read."""
    allowed = max(max_share * total, min(_FEW_UNREADABLE, total / 2))
    return unreadable > allowed or unreadable == total
