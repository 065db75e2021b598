"""The command doctor, to which GPUs that compute nothing are faulty ones."""

import os
import subprocess
import sys

import pytest

from simulation import build


@pytest.mark.usefixtures("new_host")  # For its skip.
def test_it_lists_the_gpus_and_finds_that_their_sums_are_wrong():
    command = [sys.executable, "-m", "tftrain", "doctor"]
    environment = os.environ | build.environment(gpus=2)
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr == ""
    assert "gpu:1 is Simulated A100, 80 GiB, compute capability 8.0" in result.stdout
    assert "FAULT  The sum over 2 devices is wrong." in result.stdout
    assert result.stdout.endswith("Faults found: 1.\n")
