"""The workers that TF_CONFIG names, and whether they are alive."""

import dataclasses
import json
import os
import socket
import sys
import threading
import time

from tftrain.console import log
from tftrain.errors import InputError

_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


@dataclasses.dataclass(frozen=True)
class Peers:
    addresses: tuple[str, ...] = ("",)  # The chief's is first.
    index: int = 0  # This process's place among them.


def read_tf_config() -> Peers:
    text = os.environ.get("TF_CONFIG", "").strip()
    if text in ("", "{}"):
        return Peers()
    try:
        fields = json.loads(text)
        jobs, task = fields["cluster"], fields["task"]
        if set(jobs) - {"chief", "worker"} or len(jobs.get("chief", [])) > 1:
            raise ValueError("it may list only workers and one chief")
        places = [(job, n) for job in ("chief", "worker") for n in range(len(jobs.get(job, [])))]
        addresses = tuple(jobs[job][number] for job, number in places)
        if not all(address.rpartition(":")[2].isdecimal() for address in addresses):
            raise ValueError("each address must be host:port")
        if len(set(addresses)) < len(addresses):
            raise ValueError("an address is listed twice")
        if (task["type"], int(task["index"])) not in places:
            raise ValueError("its task is not in its cluster")
        return Peers(addresses, places.index((task["type"], int(task["index"]))))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"TF_CONFIG is wrong: {reason}. It should look like {_EXAMPLE}") from None


def check_port_is_free(peers: Peers) -> None:
    port = int(peers.addresses[peers.index].rpartition(":")[2])
    try:
        socket.create_server(("", port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(
            f"TF_CONFIG gives this worker port {port}, which it cannot use: {error}."
        ) from None


class Watchdog:
    """Ends this process when another worker falls silent, since a collective would wait for ever.

    It greets each peer's gRPC server. That answers from its own threads however busy the worker
    is, so a long evaluation or compilation never looks like a death; a frozen process does.
    """

    def __init__(self, peers: Peers, start_seconds: float, timeout_seconds: float) -> None:
        self._timeout = timeout_seconds
        self._stopped = threading.Event()
        # All watch the chief and the chief watches all, so connections grow with the cluster's
        # size and not with its square.
        watched = peers.addresses[:1] if peers.index else peers.addresses[1:]
        for address in watched:
            threading.Thread(target=self._watch, args=(address, start_seconds), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self, address: str, start_seconds: float) -> None:
        deadline = time.monotonic() + start_seconds
        problem = f"did not start within cluster.start_seconds ({start_seconds:g})"
        while not self._stopped.wait(min(self._timeout / 5, 5)):
            if _answers(address, self._timeout / 5):
                deadline = time.monotonic() + self._timeout
                problem = f"was silent for cluster.timeout_seconds ({self._timeout:g})"
            elif time.monotonic() > deadline and not self._stopped.is_set():
                message = f"The worker at {address} {problem}. Start all workers again to resume."
                log.error(message, extra={"console": False})
                print(f"Error: {message}", file=sys.stderr, flush=True)
                os._exit(1)  # The main thread is stuck inside TensorFlow and cannot be woken.


def _answers(address: str, seconds: float) -> bool:
    host, _, port = address.rpartition(":")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), seconds) as connection:
            connection.sendall(_HTTP2_PREFACE)
            return bool(connection.recv(1))
    except OSError:
        return False
