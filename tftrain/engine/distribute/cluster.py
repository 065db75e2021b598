"""The processes of a run, their strategy, and the little that they tell each other."""

import contextlib
import faulthandler
import functools
import itertools
import math
import os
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

from tftrain import internals
from tftrain.console import log
from tftrain.engine.distribute import failures, late_join
from tftrain.engine.distribute.devices import Devices
from tftrain.engine.distribute.peers import Peers, Watchdog, meet
from tftrain.errors import InputError, RunError, abbreviate

T = TypeVar("T")

# The farewell's key is out of sequence, so that it never pairs with another exchange.
_FAREWELL_KEY = internals.FIRST_FREE_COLLECTIVE_KEY
_FAREWELL_SECONDS = 5
_SHARED_FOLDER_SECONDS = 10
_POLL_SECONDS = 0.2
_CONNECT_SECONDS = 30
_WORD_BYTES = 8  # Messages travel as int64, since collectives take no bytes.
_PEER_ERRORS = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.UnavailableError,
)


class Cluster:
    """The workers of a run, as one of them sees it. A single process is a cluster too.

    Every worker must call the same methods in the same order.

    Attributes:
        devices: this worker's devices.
        size: the number of workers.
        index: this worker's number. The chief, who writes everything, has 0.
        replicas: the number of devices of all workers.
    """

    def __init__(self, devices: Devices, peers: Peers | None = None) -> None:
        peers = peers or Peers()
        self.devices = devices
        self.size = len(peers.addresses)
        self.index = peers.index
        self.is_chief = peers.index == 0
        self.replicas = devices.count * self.size
        self.strategy = _local_strategy(devices) if self.size == 1 else _cluster_strategy(devices)
        self._instance_keys = itertools.count(_FAREWELL_KEY + 1)

    @property
    def device_names(self) -> list[str]:
        """This worker's devices, for `tf.device`.

        The names are whole. Among several workers, a function returns what it has computed on
        "GPU:1" by way of the first GPU.
        """
        return list(self.strategy.extended.worker_devices)

    def gather(self, value: T) -> list[T]:
        """Returns every worker's value, the chief's first."""
        if self.size == 1:
            return [value]
        # Pickle adds no risk here: TensorFlow's server already runs whatever a peer sends it.
        payload = pickle.dumps(value)
        longest = self._all_gather(np.array([len(payload)], np.int64)).max()
        words = math.ceil(longest / _WORD_BYTES)
        padded = payload.ljust(words * _WORD_BYTES, b"\0")  # Pickle ignores what follows its end.
        rows = self._all_gather(np.frombuffer(padded, np.int64))
        return [pickle.loads(row.tobytes()) for row in rows]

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
        """Raises an InputError on all workers if any has other values than the chief."""
        everyones = self.gather(values)
        chiefs = everyones[0]
        for number, theirs in enumerate(everyones):
            differing = [name for name in values if theirs.get(name) != chiefs.get(name)]
            if differing:
                raise InputError(
                    f"Worker {number} and the chief differ in {abbreviate(differing)}. "
                    "Give every worker the same command, the same devices and the same data."
                )

    def check_shared_folder(self, folder: Path) -> None:
        """Raises an InputError on all workers unless all see a file that the chief puts there."""
        if self.size == 1:
            return
        chiefs_name = self.gather(f".marker-{uuid.uuid4().hex}")[0]
        marker = folder / chiefs_name
        with _temporary_file(marker) if self.is_chief else contextlib.nullcontext():
            self.gather(None)  # Nobody looks before it is there.
            sightings = self.gather(_appears(marker))
        blind = [number for number, is_seen in enumerate(sightings) if not is_seen]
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
        with contextlib.suppress(tf.errors.OpError):  # After NCCL's failure, all exchanges fail.
            internals.all_gather(np.zeros(1, np.int64), self.size, _FAREWELL_KEY, _FAREWELL_SECONDS)

    def _all_gather(self, row: np.ndarray) -> np.ndarray:
        return internals.all_gather(row, self.size, next(self._instance_keys))


_connected: dict[tuple[Devices, Peers], Cluster] = {}


@functools.cache
def _local_strategy(devices: Devices) -> tf.distribute.Strategy:
    """Serves all of a process's runs on these devices, and so sets up NCCL only once."""
    # Logical CPUs share their memory, so one plain sum beats a ring. GPUs get NCCL.
    reduction = tf.distribute.ReductionToOneDevice() if devices.kind == "CPU" else None
    # TensorFlow has no use for TF_CONFIG here, but parses it, and fails on an empty one.
    tf_config = os.environ.pop("TF_CONFIG", None)
    try:
        return internals.separate_mirrored_strategy(devices.names, reduction)
    finally:
        if tf_config is not None:
            os.environ["TF_CONFIG"] = tf_config


def _cluster_strategy(devices: Devices) -> tf.distribute.Strategy:
    # Unless it is asked for NCCL, TensorFlow sends gradients through host memory and gRPC.
    implementations = tf.distribute.experimental.CommunicationImplementation
    implementation = implementations.NCCL if devices.kind == "GPU" else implementations.AUTO
    options = tf.distribute.experimental.CommunicationOptions(implementation=implementation)
    with late_join.variables_kept():
        return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)


@contextlib.contextmanager
def join(devices: Devices, peers: Peers, settings: ConfigDict) -> Iterator[Cluster]:
    """Waits for all workers, watches over them until the block ends, and leaves with them.

    Raises:
        RunError: a worker did not start, or was lost before the chief had finished the block.
    """
    if len(peers.addresses) == 1:
        yield Cluster(devices)
        return
    if devices.kind == "CPU" and devices.count > 1:
        raise InputError("In a cluster, each worker is one CPU device. Use --devices=cpu.")
    cluster = _connected_cluster(devices, peers, settings)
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
            f"{failures.quote(error.message)}"
        ) from error
    watchdog.stop()  # After an error it stays, in case TensorFlow hangs on its way out.
    cluster._say_farewell()


def _connected_cluster(devices: Devices, peers: Peers, settings: ConfigDict) -> Cluster:
    """TensorFlow's server stays until the process ends, so a later run takes it as it is."""
    if (devices, peers) not in _connected:
        log.info("Waiting for all %d workers.", len(peers.addresses))
        meet(peers, settings.start_seconds)
        # Connecting also starts each GPU, which on a cold machine can take minutes.
        least_seconds = settings.start_seconds if devices.kind == "GPU" else _CONNECT_SECONDS
        timeout_seconds = max(settings.timeout_seconds, least_seconds)
        _connected[devices, peers] = _connect(devices, peers, timeout_seconds)
    return _connected[devices, peers]


def _connect(devices: Devices, peers: Peers, timeout_seconds: float) -> Cluster:
    log.info(f"Connecting. If that takes over {timeout_seconds:g} s, this exits with a traceback.")
    # TensorFlow holds the interpreter's lock while it connects. If a worker dies just now, only a
    # timer outside Python can end the wait.
    faulthandler.dump_traceback_later(timeout_seconds, exit=True)
    try:
        cluster = Cluster(devices, peers)
    finally:
        faulthandler.cancel_dump_traceback_later()
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # TensorFlow's server swallows it otherwise.
    return cluster


def _appears(path: Path) -> bool:
    """Waits a while for a file, since network file systems show a new one late."""
    deadline = time.monotonic() + _SHARED_FOLDER_SECONDS
    while not path.exists() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return path.exists()


@contextlib.contextmanager
def _temporary_file(path: Path) -> Iterator[None]:
    """Makes a file, and then removes it with its new folders: a refused run leaves nothing."""
    new_folders = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    try:
        yield
    finally:
        path.unlink()
        with contextlib.suppress(OSError):
            for folder in new_folders:
                folder.rmdir()
