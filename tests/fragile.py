"""A split that fails on demand. It imports little, so that its loader processes start quickly."""

import errno
import os
import signal
import threading

from tftrain import Split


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
        return {"process": os.getpid(), "draw": rng.random()}
