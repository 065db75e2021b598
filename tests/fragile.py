"""A split that fails on demand. It imports little, so that its loader processes start quickly."""

import errno
import os
import signal
import threading

from tftrain import Split
from tftrain.console import log


class TwoPartError(Exception):
    """Pickle cannot make it again from its one message."""

    def __init__(self, first, second):
        super().__init__(f"{first}, {second}")


class Fragile(Split):
    """Each example is its process's id. A file in `folder` that is named after a fault deals it."""

    def __init__(self, folder):
        self.folder = folder

    def __len__(self):
        return 1

    def load(self, index, rng):
        if (self.folder / "crash").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        if (self.folder / "hang").exists():
            threading.Event().wait()
        if (self.folder / "stale").exists():
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        if (self.folder / "bug").exists():
            raise TwoPartError("one", "two")
        log.warning("Handle with care.")
        return {"process": os.getpid(), "draw": rng.random()}
