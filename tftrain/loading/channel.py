"""Messages between a loader process and its parent. Each may bring an open file along."""

import contextlib
import functools
import socket
import struct
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_LENGTH = struct.Struct("Q")


class Channel:
    """One end of a pair of sockets. Once the other is closed, it raises EOFError or OSError.

    Args:
        end: the socket.
        on_timeout: is called each time that the socket's timeout passes. It ends the wait by
            raising, after which the channel is of no more use.
    """

    def __init__(self, end: socket.socket, on_timeout: Callable[[], None] = lambda: None) -> None:
        self._socket = end
        self._on_timeout = on_timeout

    def send(self, message: bytes, descriptors: tuple[int, ...] = ()) -> None:
        """Sends a message, and with it at most one open file."""
        pieces = [_LENGTH.pack(len(message)), message]
        sent = self._wait_for(lambda: socket.send_fds(self._socket, pieces, descriptors))
        rest = memoryview(message)[sent - _LENGTH.size :]
        while rest:
            rest = rest[self._wait_for(functools.partial(self._socket.send, rest)) :]

    def receive(self) -> tuple[bytearray, list[int]]:
        """Returns the next message, and the descriptor of any file that came with it."""
        length, descriptors, _, _ = self._wait_for(
            lambda: socket.recv_fds(self._socket, _LENGTH.size, maxfds=1)
        )
        if not length:
            raise EOFError
        message = bytearray(*_LENGTH.unpack(length))
        rest = memoryview(message)
        while rest:
            count = self._wait_for(functools.partial(self._socket.recv_into, rest))
            if not count:
                raise EOFError
            rest = rest[count:]
        return message, descriptors

    def _wait_for(self, transfer: Callable[[], T]) -> T:
        while True:
            with contextlib.suppress(TimeoutError):
                return transfer()
            self._on_timeout()
