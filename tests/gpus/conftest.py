"""Tests on simulated GPUs, which need processes of their own. No kernel computes there."""

import contextlib

import pytest

from simulation import build
from simulation.host import Host
from tests.tensorflow_setup import ordinary_kernels  # noqa: F401


@pytest.fixture(scope="session")
def new_host(tmp_path_factory):
    """Returns a function that starts a host with two GPUs, as a context manager."""
    if missing := build.what_is_missing():
        pytest.skip(missing)

    def start(**environment):
        output = tmp_path_factory.mktemp("host") / "output.txt"
        return contextlib.closing(Host(2, output, environment))

    return start


@pytest.fixture(scope="session")
def host(new_host):
    """One process serves many tests, as one notebook serves many runs."""
    with new_host() as started:
        yield started
