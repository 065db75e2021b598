"""An image or a video that lies inside a shard, for the readers that take a path."""

import dataclasses
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO


@dataclasses.dataclass(eq=False)
class PackedFile:
    """Answers as a file's path does. It reads its bytes when they are first needed, and keeps them.

    Attributes:
        shard: The file that it lies in.
        row: Its record's number there, from 0.
        read: Returns its bytes, or raises an `UnreadableError`.
    """

    shard: Path
    row: int
    read: Callable[[], bytes]
    _contents: bytes | None = dataclasses.field(default=None, init=False, repr=False)

    def __str__(self) -> str:
        return f"{self.shard}#{self.row}"

    def stat(self) -> os.stat_result:
        """Returns the shard's status, which changes if this file does."""
        return self.shard.stat()

    def read_bytes(self) -> bytes:
        """Returns the whole file."""
        # Not a cached_property, which in Python 3.11 has one lock for all instances.
        if self._contents is None:
            self._contents = self.read()
        return self._contents

    def open(self, mode: str = "rb") -> BinaryIO:
        """Opens the file for reading."""
        return io.BytesIO(self.read_bytes())


MediaFile = Path | PackedFile
