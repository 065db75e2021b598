"""Messages to a loader process that is slow to read them, or gone."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tftrain.loading.channel import Channel


def test_a_long_message_and_its_file_reach_a_reader_that_starts_late(tmp_path):
    message = os.urandom(3_000_000)
    (tmp_path / "file").write_text("contents")
    ours, theirs = socket.socketpair()
    ours.settimeout(0.001)
    reads = []

    def start_reading():
        if not reads:
            reads.append(reader.submit(Channel(theirs).receive))

    with ours, theirs, ThreadPoolExecutor(1) as reader, (tmp_path / "file").open() as file:
        Channel(ours, on_timeout=start_reading).send(message, (file.fileno(),))
        received, [descriptor] = reads[0].result()
    assert received == message
    with os.fdopen(descriptor) as file:
        assert file.read() == "contents"


def test_a_message_that_is_cut_off_is_the_end():
    ours, theirs = socket.socketpair()
    theirs.settimeout(0.001)
    with theirs, pytest.raises(ZeroDivisionError):
        Channel(theirs, on_timeout=lambda: 1 / 0).send(bytes(3_000_000))
    with ours, pytest.raises(EOFError):
        Channel(ours).receive()
