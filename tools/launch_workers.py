"""Starts a training run as several workers on this machine's loopback interface.

Usage: python tools/launch_workers.py --workers=2 --config=video/small --workdir=DIR [train's flags]
"""

import argparse
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 30  # How long a worker may outlive one that has failed.


def tf_configs(count: int) -> list[str]:
    """Returns TF_CONFIG for each worker, with ports that are free now."""
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]}
    tasks = [{"type": "worker", "index": index} for index in range(count)]
    return [json.dumps({"cluster": cluster, "task": task}) for task in tasks]


def wait_for_workers(workers: list[subprocess.Popen[bytes]]) -> int:
    """Returns the status of the first worker that failed, or 0, once all have ended.

    One that outlives a failure for long is frozen or stuck, and is killed.
    """
    while True:
        statuses = [worker.poll() for worker in workers]
        failure = next((status for status in statuses if status), 0)
        if failure or None not in statuses:
            break
        time.sleep(_POLL_SECONDS)
    deadline = time.monotonic() + _GRACE_SECONDS
    for index, worker in enumerate(workers):
        try:
            worker.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            worker.kill()
            worker.wait()
            print(f"Worker {index} did not end with the others, and was killed.", file=sys.stderr)
    return failure


def main() -> int:
    """Runs the workers, and returns the status of the first that failed, as a shell would."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--workers", type=int, default=2, choices=range(1, 65), metavar="N")
    parser.add_argument("--gpus", action="store_true", help="give worker i GPU i, not the CPU")
    options, train_flags = parser.parse_known_args()
    workers = []
    for index, tf_config in enumerate(tf_configs(options.workers)):
        devices = f"--devices=gpu:{index}" if options.gpus else "--devices=cpu"
        command = [sys.executable, "-m", "tftrain.train", *train_flags, devices]
        workers.append(subprocess.Popen(command, env=os.environ | {"TF_CONFIG": tf_config}))

    def forward_signal(number: int, _frame: object) -> None:
        for worker in workers:
            worker.send_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, forward_signal)
    for number in (signal.SIGHUP, signal.SIGUSR1):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, forward_signal)
    failure = wait_for_workers(workers)
    return 128 + abs(failure) if failure < 0 else failure  # A negative status is a signal.


if __name__ == "__main__":
    sys.exit(main())
