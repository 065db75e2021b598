"""The workers that TF_CONFIG names, and whether they are alive."""

import contextlib
import dataclasses
import json
import os
import socket
import sys
import threading
import time

from tftrain.console import log
from tftrain.errors import InputError, RunError, abbreviate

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


def meet(peers: Peers, seconds: float) -> None:
    """Returns once all workers are here.

    TensorFlow would wait too, but for an hour, and deaf to signals. So the workers first greet the
    chief on its port, which is then handed to TensorFlow.
    """
    port = _host_and_port(peers.addresses[peers.index])[1]
    try:
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        server = socket.create_server(("", port), family=family, dualstack_ipv6=both)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"TF_CONFIG gives this worker port {port}, which it cannot use: {error}."
        ) from None
    deadline = time.monotonic() + seconds
    with server:
        absent = (
            _greet_chief(peers, deadline)
            if peers.index
            else _await_workers(peers, server, deadline)
        )
    if absent:
        raise RunError(
            f"The workers did not all start within cluster.start_seconds ({seconds:g}). "
            f"There is no word from {abbreviate(absent)}."
        )


def _await_workers(peers: Peers, server: socket.socket, deadline: float) -> list[str]:
    absent = {b"%08d" % index: address for index, address in enumerate(peers.addresses) if index}
    with contextlib.ExitStack() as stack:
        present = []
        while absent and (left := deadline - time.monotonic()) > 0:
            server.settimeout(left)
            with contextlib.suppress(OSError):
                connection = stack.enter_context(server.accept()[0])
                connection.settimeout(5)
                if absent.pop(connection.recv(8, socket.MSG_WAITALL), None):
                    present.append(connection)
        server.close()  # Before anyone goes on and looks for TensorFlow's server here.
        for connection in () if absent else present:
            with contextlib.suppress(OSError):
                connection.sendall(b"!")
    return list(absent.values())


def _greet_chief(peers: Peers, deadline: float) -> list[str]:
    while (left := deadline - time.monotonic()) > 0:
        chief = _host_and_port(peers.addresses[0])
        with contextlib.suppress(OSError), socket.create_connection(chief, left) as connection:
            connection.sendall(b"%08d" % peers.index)
            if connection.recv(1) == b"!":
                return []
        time.sleep(0.2)
    return [f"the chief, {peers.addresses[0]}"]


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


class Watchdog:
    """Ends this process when another worker falls silent, since a collective would wait for ever.

    It greets each peer's gRPC server. That answers from its own threads however busy the worker
    is, so a long evaluation or compilation never looks like a death; a frozen process does.
    """

    def __init__(self, peers: Peers, timeout_seconds: float) -> None:
        self._timeout = timeout_seconds
        self._stopped = threading.Event()
        # All watch the chief and the chief watches all, so connections grow with the cluster's
        # size and not with its square.
        watched = peers.addresses[:1] if peers.index else peers.addresses[1:]
        for address in watched:
            threading.Thread(target=self._watch, args=(address,), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self, address: str) -> None:
        deadline = time.monotonic() + self._timeout
        while not self._stopped.wait(min(self._timeout / 5, 5)):
            if _answers(address, self._timeout / 5):
                deadline = time.monotonic() + self._timeout
            elif time.monotonic() > deadline and not self._stopped.is_set():
                message = (
                    f"The worker at {address} was silent for cluster.timeout_seconds "
                    f"({self._timeout:g}). Start all workers again to resume."
                )
                log.error(message, extra={"console": False})
                print(f"Error: {message}", file=sys.stderr, flush=True)
                os._exit(1)  # The main thread is stuck inside TensorFlow and cannot be woken.


def _answers(address: str, seconds: float) -> bool:
    try:
        with socket.create_connection(_host_and_port(address), seconds) as connection:
            connection.sendall(_HTTP2_PREFACE)
            return bool(connection.recv(1))
    except OSError:
        return False
