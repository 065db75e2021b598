"""Remembers what was slow to learn of each clip, within a bound on memory."""

import collections
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from tftrain.data.packed import MediaFile

P = TypeVar("P", bound=MediaFile)
T = TypeVar("T")

MAX_BYTES = 2**29
_BYTES_PER_CLIP = 600  # What Python's own objects take, besides the path and the packed data.


class Memo(Generic[P, T]):
    """One value for each clip. Past `MAX_BYTES`, the clip that was used longest ago is forgotten.

    The bound is on bytes and not on clips: examples come in random order, so a memo that holds
    a small part of the data set is of next to no use.

    Args:
        make: Returns a clip's value.
        packed_bytes: Returns the size of the part of a value that grows with the clip.
    """

    def __init__(self, make: Callable[[P], T], packed_bytes: Callable[[T], int]) -> None:
        self._make = make
        self._packed_bytes = packed_bytes
        self._known: collections.OrderedDict[str, tuple[object, T]] = collections.OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, path: P, version: object) -> T:
        """Returns the clip's value, which is made anew if `version` has changed."""
        key = str(path)
        with self._lock:
            known = self._known.get(key)
            if known and known[0] == version:
                self._known.move_to_end(key)
                return known[1]
        value = self._make(path)
        with self._lock:
            if key in self._known:
                self._forget(key)
            self._known[key] = (version, value)
            self._bytes += self._size(key)
            while self._bytes > MAX_BYTES:
                self._forget(next(iter(self._known)))
        return value

    def _forget(self, key: str) -> None:
        self._bytes -= self._size(key)
        del self._known[key]

    def _size(self, key: str) -> int:
        _, value = self._known[key]
        return _BYTES_PER_CLIP + len(key) + self._packed_bytes(value)
