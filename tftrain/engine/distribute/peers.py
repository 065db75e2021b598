"""The workers that TF_CONFIG or Slurm names, and whether they are alive."""

import contextlib
import dataclasses
import json
import os
import socket
import sys
import threading
import time
from typing import Any

from tftrain.console import log
from tftrain.engine.distribute import slurm
from tftrain.errors import InputError, RunError, abbreviate

_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'

_GREETING_BYTES = 8
_GREETING_SECONDS = 5
_RETRY_SECONDS = 0.2
_ALL_HERE = b"!"

_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_PINGS_PER_TIMEOUT = 5
_MAX_SECONDS_BETWEEN_PINGS = 5


@dataclasses.dataclass(frozen=True)
class Peers:
    """The workers of a run. The default is a single process, which needs no address."""

    addresses: tuple[str, ...] = ("",)  # The chief's is first.
    index: int = 0  # Which of them this process is.
    step: slurm.JobStep | None = None  # Set if they are the tasks of Slurm's srun.


def find_peers() -> Peers:
    """Returns the workers that TF_CONFIG lists or, if it is not set, the tasks of a Slurm step.

    For Slurm's tasks it sets TF_CONFIG, which is where TensorFlow looks.
    """
    if text := os.environ.get("TF_CONFIG", "").strip():
        return _with_step(_read_tf_config(text))
    step = slurm.read_step()
    if step is None:
        return Peers()
    if step.index == 0:
        log.info(
            f"Slurm's {len(step.addresses)} tasks train one run: {abbreviate(step.addresses, 4)}. "
            "For a separate run in each task, set TF_CONFIG={}."
        )
    task = {"type": "worker", "index": step.index}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": step.addresses}, "task": task})
    return Peers(step.addresses, step.index, step)


def _with_step(peers: Peers) -> Peers:
    """Knows a TF_CONFIG that was set from the step, by an earlier run or by a parent process."""
    with contextlib.suppress(InputError):  # A script's own TF_CONFIG needs nothing of Slurm.
        step = slurm.read_step()
        if step and peers == Peers(step.addresses, step.index):
            return dataclasses.replace(peers, step=step)
    return peers


def _read_tf_config(text: str) -> Peers:
    if text == "{}":
        return Peers()
    try:
        return _parse_tf_config(json.loads(text))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"TF_CONFIG is wrong: {reason}. It should look like {_EXAMPLE}") from None


def _parse_tf_config(fields: Any) -> Peers:
    jobs = fields["cluster"]
    task = fields["task"]
    if set(jobs) - {"chief", "worker"} or len(jobs.get("chief", [])) > 1:
        raise ValueError("it may list only workers and one chief")
    address_by_task = {}
    for job in ("chief", "worker"):
        for number in range(len(jobs.get(job, []))):
            address_by_task[job, number] = jobs[job][number]
    addresses = tuple(address_by_task.values())
    if not all(address.rpartition(":")[2].isdecimal() for address in addresses):
        raise ValueError("each address must be host:port")
    if len(set(addresses)) < len(addresses):
        raise ValueError("an address is listed twice")
    address = address_by_task.get((task["type"], int(task["index"])))
    if address is None:
        raise ValueError("its task is not in its cluster")
    return Peers(addresses, addresses.index(address))


def meet(peers: Peers, seconds: float) -> None:
    """Returns once all workers are here, or raises a RunError after `seconds`.

    TensorFlow would wait too, but for an hour, and deaf to signals. So the workers first greet the
    chief on its port, which is then handed to TensorFlow.
    """
    deadline = time.monotonic() + seconds
    # All listen, so that a port that is taken gets our message and not TensorFlow's.
    with _listen(peers) as server:
        if peers.index == 0:
            absent = _await_workers(peers, server, deadline)
        else:
            absent = _greet_chief(peers, deadline)
    if absent:
        raise RunError(
            f"The workers did not all start within cluster.start_seconds ({seconds:g}). "
            f"There is no word from {abbreviate(absent)}."
        )
    _bypass_proxy(peers)


def _bypass_proxy(peers: Peers) -> None:
    """TensorFlow's gRPC would follow http_proxy, which many clusters set, and never connect."""
    # gRPC ignores no_proxy once its own variable is set.
    exempt = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", ""))  # noqa: SIM112
    hosts = [_host_and_port(address)[0] for address in peers.addresses]
    os.environ["no_grpc_proxy"] = ",".join(filter(None, [exempt, *hosts]))  # noqa: SIM112


def _listen(peers: Peers) -> socket.socket:
    host, port = _host_and_port(peers.addresses[peers.index])
    try:
        dual_stack = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if dual_stack else socket.AF_INET
        return socket.create_server(("", port), family=family, dualstack_ipv6=dual_stack)
    except (OSError, OverflowError) as error:
        if peers.step:
            raise InputError(
                f"The task on {host} cannot use port {port}: {error}. Set TFTRAIN_PORT to the "
                f"first of {len(peers.addresses)} free ports."
            ) from None
        raise InputError(
            f"TF_CONFIG gives this worker port {port}, which it cannot use: {error}."
        ) from None


def _await_workers(peers: Peers, server: socket.socket, deadline: float) -> list[str]:
    """Answers the workers once all have greeted. Returns the addresses of those who have not."""
    absent = {_greeting(index): peers.addresses[index] for index in range(1, len(peers.addresses))}
    present = []
    with contextlib.ExitStack() as stack:
        while absent and (seconds_left := deadline - time.monotonic()) > 0:
            server.settimeout(seconds_left)
            with contextlib.suppress(OSError):
                connection, _ = server.accept()
                stack.enter_context(connection)
                connection.settimeout(_GREETING_SECONDS)
                greeting = connection.recv(_GREETING_BYTES, socket.MSG_WAITALL)
                if greeting in absent:
                    del absent[greeting]
                    present.append(connection)
        server.close()  # Before anyone goes on and looks for TensorFlow's server here.
        if not absent:
            for connection in present:
                with contextlib.suppress(OSError):
                    connection.sendall(_ALL_HERE)
    return list(absent.values())


def _greet_chief(peers: Peers, deadline: float) -> list[str]:
    """Greets the chief until it answers. Returns its name if it never does."""
    chief = _host_and_port(peers.addresses[0])
    while (seconds_left := deadline - time.monotonic()) > 0:
        with (
            contextlib.suppress(OSError),
            socket.create_connection(chief, seconds_left) as connection,
        ):
            connection.sendall(_greeting(peers.index))
            if connection.recv(len(_ALL_HERE)) == _ALL_HERE:
                return []
        time.sleep(_RETRY_SECONDS)
    return [f"the chief, {peers.addresses[0]}"]


def _greeting(index: int) -> bytes:
    return str(index).zfill(_GREETING_BYTES).encode()


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)  # An IPv6 address stands in brackets.


class Watchdog:
    """Ends this process when another worker falls silent, since a collective would wait for ever.

    It pings each peer's gRPC server. That answers from its own threads however busy the worker
    is, so a long evaluation or compilation never looks like a death; a frozen process does.
    """

    def __init__(self, peers: Peers, timeout_seconds: float) -> None:
        self._timeout = timeout_seconds
        self._stopped = threading.Event()
        # All watch the chief and the chief watches all, so connections grow with the cluster's
        # size and not with its square.
        chief, *others = peers.addresses
        watched = others if peers.index == 0 else [chief]
        for address in watched:
            threading.Thread(target=self._watch, args=(address,), daemon=True).start()

    def stop(self) -> None:
        """Ends the watch, so that the others may leave."""
        self._stopped.set()

    def _watch(self, address: str) -> None:
        ping_seconds = self._timeout / _PINGS_PER_TIMEOUT
        deadline = time.monotonic() + self._timeout
        while not self._stopped.wait(min(ping_seconds, _MAX_SECONDS_BETWEEN_PINGS)):
            if _answers_ping(address, ping_seconds):
                deadline = time.monotonic() + self._timeout
            elif time.monotonic() > deadline and not self._stopped.is_set():
                message = (
                    f"The worker at {address} was silent for cluster.timeout_seconds "
                    f"({self._timeout:g}). Start all workers again to resume."
                )
                log.error(message, extra={"console": False})
                print(f"Error: {message}", file=sys.stderr, flush=True)
                os._exit(1)  # The main thread is stuck inside TensorFlow and cannot be woken.


def _answers_ping(address: str, seconds: float) -> bool:
    try:
        with socket.create_connection(_host_and_port(address), seconds) as connection:
            connection.sendall(_HTTP2_PREFACE)
            return bool(connection.recv(1))
    except OSError:
        return False
