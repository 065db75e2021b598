"""Ways to end a process that need no training: a closed pipe, a second Ctrl-C, the launcher."""

import os
import signal
import subprocess
import sys

import launch_workers

from tests.configs import ROOT

PRINT_A_LINE = """
from tftrain import console
console.show_log()
console.log.info("step 1")
"""

# The signals go to another thread, so the main one runs no handler, as when it is in TensorFlow.
PRESS_CTRL_C_TWICE_WHILE_STUCK = """
import os, signal, threading, time
from tftrain.engine.training import signals
signals._ECHO_SECONDS = -1
signals._EXIT_SECONDS = 0
with signals.stop_requests() as request:
    def press_twice():
        signal.raise_signal(signal.SIGINT)
        while not request.is_set():
            time.sleep(0.001)
        signal.raise_signal(signal.SIGINT)
    threading.Timer(0.1, press_twice).start()
    threading.Event().wait(60)
    os._exit(0)
"""


def test_a_closed_pipe_does_not_change_the_status(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-c", PRINT_A_LINE]
    result = subprocess.run(command, cwd=ROOT, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")


def test_a_second_ctrl_c_exits_even_if_the_main_thread_never_wakes():
    command = [sys.executable, "-c", PRESS_CTRL_C_TWICE_WHILE_STUCK]
    assert subprocess.run(command, cwd=ROOT).returncode == 128 + signal.SIGINT


def test_the_launcher_kills_a_worker_that_outlives_a_failure(monkeypatch):
    monkeypatch.setattr(launch_workers, "_GRACE_SECONDS", 0)
    stuck = subprocess.Popen(["sleep", "60"])
    assert launch_workers.wait_for_workers([stuck, subprocess.Popen(["false"])]) == 1
    assert stuck.returncode == -signal.SIGKILL
