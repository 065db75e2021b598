"""The workers that TF_CONFIG or Slurm names, and whether they are alive."""

import contextlib
import dataclasses
import hashlib
import json
import os
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

from tftrain.console import log
from tftrain.engine.distribute import slurm
from tftrain.errors import InputError, RunError, abbreviate

_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'

_NUMBER_BYTES = 8
_DIGEST_BYTES = hashlib.sha256().digest_size
_GREETING_SECONDS = 5
_RETRY_SECONDS = 0.2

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
    if text := _tf_config():
        return _with_step(_read_tf_config(text))
    step = slurm.read_step()
    if step is None:
        return Peers()
    if step.index == 0:
        log.info(f"Slurm's tasks form a cluster: {abbreviate(step.addresses, 4)}.")
    task = {"type": "worker", "index": step.index}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": step.addresses}, "task": task})
    return Peers(step.addresses, step.index, step)


def find_peers_for(workdir: Path, seconds: float) -> Peers:
    """Like `find_peers`, but Slurm's tasks each stay alone if each has its own work directory.

    Raises:
        InputError: only some of the tasks share a work directory.
        RunError: the tasks did not all ask within `seconds`.
    """
    step = None if _tf_config() else slurm.read_step()
    if step is None:
        return find_peers()
    tasks = len(step.addresses)
    if step.index == 0:
        log.info(f"Waiting to compare the work directories of Slurm's {tasks} tasks.")
    peers = Peers(step.addresses, step.index, step)
    workdirs = _count_names(peers, bytes(workdir), seconds)
    if workdirs == tasks:
        os.environ["TF_CONFIG"] = "{}"  # So a later run of this process waits for nobody.
    elif workdirs > 1:
        raise InputError(
            f"Slurm's {tasks} tasks have {workdirs} different work directories, and this one has "
            f"{workdir}. Give all the same --workdir for one run, or each its own for a run each."
        )
    return find_peers()


def _tf_config() -> str:
    return os.environ.get("TF_CONFIG", "").strip()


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
    _count_names(peers, b"", seconds)
    _bypass_proxy(peers)


def _count_names(peers: Peers, name: bytes, seconds: float) -> int:
    """Waits until each worker has given the chief a name, and returns how many of these differ."""
    digest = hashlib.sha256(name).digest()  # So that all greetings have one length.
    # All listen, so that a port that is taken gets our message and not TensorFlow's.
    with _listen(peers) as server:
        if peers.index == 0:
            return _await_workers(peers, server, digest, seconds)
        return _greet_chief(peers, digest, seconds)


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


def _await_workers(peers: Peers, server: socket.socket, digest: bytes, seconds: float) -> int:
    """Once all workers have greeted, tells them and returns the number of different digests."""
    deadline = time.monotonic() + seconds
    absent = {_encode(index): peers.addresses[index] for index in range(1, len(peers.addresses))}
    present = []
    digests = {digest}
    with contextlib.ExitStack() as stack:
        while absent and (seconds_left := deadline - time.monotonic()) > 0:
            server.settimeout(seconds_left)
            with contextlib.suppress(OSError):
                connection, _ = server.accept()
                stack.enter_context(connection)
                connection.settimeout(_GREETING_SECONDS)
                greeting = connection.recv(_NUMBER_BYTES + _DIGEST_BYTES, socket.MSG_WAITALL)
                if absent.pop(greeting[:_NUMBER_BYTES], None):
                    present.append(connection)
                    digests.add(greeting[_NUMBER_BYTES:])
        server.close()  # Before anyone goes on and looks for TensorFlow's server here.
        if absent:
            raise _absence(peers, list(absent.values()), seconds)
        for connection in present:
            with contextlib.suppress(OSError):
                connection.sendall(_encode(len(digests)))
    return len(digests)


def _greet_chief(peers: Peers, digest: bytes, seconds: float) -> int:
    """Greets the chief until it answers, and returns its number."""
    deadline = time.monotonic() + seconds
    chief = _host_and_port(peers.addresses[0])
    while (seconds_left := deadline - time.monotonic()) > 0:
        with (
            contextlib.suppress(OSError),
            socket.create_connection(chief, seconds_left) as connection,
        ):
            connection.sendall(_encode(peers.index) + digest)
            answer = connection.recv(_NUMBER_BYTES, socket.MSG_WAITALL)
            if answer.isdigit():
                return int(answer)
        time.sleep(_RETRY_SECONDS)
    raise _absence(peers, [f"the chief, {peers.addresses[0]}"], seconds)


def _absence(peers: Peers, absent: list[str], seconds: float) -> RunError:
    message = (
        f"The workers did not all start within cluster.start_seconds ({seconds:g}). "
        f"There is no word from {abbreviate(absent)}."
    )
    if peers.step:
        message += " If Slurm's tasks are not meant to train one run, set TF_CONFIG={}."
    return RunError(message)


def _encode(number: int) -> bytes:
    return str(number).zfill(_NUMBER_BYTES).encode()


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
