"""The processes of a run, their strategy, and the little that they tell each other."""

import contextlib
import faulthandler
import itertools
import pickle
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.engine.distribute.devices import Devices
from tftrain.engine.distribute.peers import Peers, Watchdog, meet
from tftrain.errors import InputError, RunError, abbreviate

T = TypeVar("T")

_GROUP_KEY = 2**30  # Far above the keys that tf.distribute hands out.
_FAREWELL_KEY = _GROUP_KEY - 1  # Out of sequence, so that it never pairs with another exchange.
_FAREWELL_SECONDS = 5
_SHARED_FOLDER_SECONDS = 10
_CONNECT_SECONDS = 30
_PEER_ERRORS = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.UnavailableError,
)


class Cluster:
    """Every worker must call the same methods in the same order. One process is a cluster too."""

    def __init__(self, devices: Devices, peers: Peers | None = None) -> None:
        peers = peers or Peers()
        self.devices = devices
        self.size = len(peers.addresses)
        self.index = peers.index
        self.is_chief = peers.index == 0
        self.replicas = devices.count * self.size
        self._instance_keys = itertools.count(_GROUP_KEY)
        self.strategy = self._make_strategy()

    def gather(self, value: T) -> list[T]:
        """Returns every worker's value, the chief's first."""
        if self.size == 1:
            return [value]
        # Pickle adds no risk here: TensorFlow's server already runs whatever a peer sends it.
        payload = pickle.dumps(value)
        sizes = self._all_gather(np.array([len(payload)], np.int64))[:, 0]
        words = np.frombuffer(payload.ljust(-(-int(sizes.max()) // 8) * 8, b"\0"), np.int64)
        return [pickle.loads(row.tobytes()) for row in self._all_gather(words)]

    def together(self, work: Callable[[], T]) -> T:
        """Runs `work` everywhere. If it fails anywhere, all stop with that message."""
        try:
            result = work()
        except (InputError, RunError) as error:
            self.gather(error)
            raise
        for number, failure in enumerate(self.gather(None)):
            if failure is not None:
                raise type(failure)(f"On worker {number}: {failure}")
        return result

    def check_same(self, values: dict[str, Any]) -> None:
        for number, theirs in enumerate(everyone := self.gather(values)):
            names = [name for name in values if theirs.get(name) != everyone[0].get(name)]
            if names:
                raise InputError(
                    f"Worker {number} and the chief differ in {abbreviate(names)}. "
                    "Give every worker the same command, the same devices and the same data."
                )

    def check_shared_folder(self, folder: Path) -> None:
        """The chief leaves a file in `folder`, and all others must see it."""
        if self.size == 1:
            return
        marker = folder / self.gather(f".marker-{uuid.uuid4().hex}")[0]
        with _temporary_file(marker) if self.is_chief else contextlib.nullcontext():
            self.gather(None)
            deadline = time.monotonic() + _SHARED_FOLDER_SECONDS
            while not marker.exists() and time.monotonic() < deadline:
                time.sleep(0.2)  # Network file systems show a new file late.
            blind = [number for number, sees in enumerate(self.gather(marker.exists())) if not sees]
        if blind:
            raise InputError(
                f"Worker {abbreviate(blind)} does not see the chief's work directory. "
                "Give all workers one --workdir on a shared file system."
            )

    def _await_finish(self) -> None:
        """Returns once the chief has finished. It writes everything, so it needs no one's word."""
        try:
            self.gather(None)
        except _PEER_ERRORS:
            if not self.is_chief:
                raise

    def _say_farewell(self) -> None:
        """Stays until the others have got through the last exchange that matters.

        An exchange can end here while our part of it is still on its way to another worker, who
        loses it if this process exits. So the very last exchange is one that may be lost.
        """
        with contextlib.suppress(*_PEER_ERRORS):
            self._exchange(np.zeros(1, np.int64), _FAREWELL_KEY, _FAREWELL_SECONDS)

    def _make_strategy(self) -> tf.distribute.Strategy:
        if self.size > 1:
            return tf.distribute.MultiWorkerMirroredStrategy()
        # Logical CPUs share their memory, so one plain sum beats a ring. GPUs get NCCL.
        plain = tf.distribute.ReductionToOneDevice() if self.devices.kind == "CPU" else None
        return tf.distribute.MirroredStrategy(self.devices.names, cross_device_ops=plain)

    def _all_gather(self, row: np.ndarray) -> np.ndarray:
        return self._exchange(row, next(self._instance_keys))

    def _exchange(self, row: np.ndarray, key: int, timeout_seconds: float = 0) -> np.ndarray:
        with tf.device("CPU:0"):
            return tf.raw_ops.CollectiveGatherV2(
                input=row[None],
                group_size=self.size,
                group_key=_GROUP_KEY,
                instance_key=key,
                ordering_token=[],
                timeout_seconds=timeout_seconds,
            ).numpy()


@contextlib.contextmanager
def join(devices: Devices, peers: Peers, settings: ConfigDict) -> Iterator[Cluster]:
    """Waits for all workers, and watches over them until the block ends."""
    if len(peers.addresses) == 1:
        yield Cluster(devices)
        return
    if devices.kind == "CPU" and devices.count > 1:
        raise InputError("With TF_CONFIG, each worker is one CPU device. Use --devices=cpu.")
    log.info("Waiting for all %d workers.", len(peers.addresses))
    meet(peers, settings.start_seconds)
    # TensorFlow holds the interpreter's lock while it connects. If a worker dies just now, only a
    # timer outside Python can end the wait.
    faulthandler.dump_traceback_later(max(settings.timeout_seconds, _CONNECT_SECONDS), exit=True)
    try:
        cluster = Cluster(devices, peers)
    finally:
        faulthandler.cancel_dump_traceback_later()
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # TensorFlow's server swallows it otherwise.
    watchdog = Watchdog(peers, settings.timeout_seconds)
    try:
        yield cluster
        cluster._await_finish()
    except (InputError, RunError):
        cluster._say_farewell()  # The others may still be receiving the reason.
        raise
    except _PEER_ERRORS as error:
        raise RunError(
            "Lost contact with another worker. Start all workers again to resume. "
            f"TensorFlow says: {error.message.strip().splitlines()[0][:200]}"
        ) from error
    watchdog.stop()  # After an error it stays, in case TensorFlow hangs on its way out.
    cluster._say_farewell()


@contextlib.contextmanager
def _temporary_file(path: Path) -> Iterator[None]:
    """Also removes the folders that it had to make, so that a refused run leaves nothing."""
    made = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    try:
        yield
    finally:
        path.unlink()
        with contextlib.suppress(OSError):
            for folder in made:
                folder.rmdir()
