"""Passes connections on to a port of the loopback interface, late or not at all."""

import asyncio
import contextlib
import threading
from typing import Self

_CHUNK_BYTES = 2**18
_REQUEST_STARTS = (b"GET ", b"HEAD ", b"PUT ", b"POST ", b"DELETE ")


class Relay:
    """Stands between a client and an HTTP server, on a thread, for as long as its block lasts.

    Attributes:
        port: Where it listens.
        delay: The seconds that it adds to each request.
        is_away: While this is set, each request's connection is cut.
        requests: The first line of each request so far.
        served_bytes: How much the server has sent so far.
    """

    def __init__(self, server_port: int, delay: float = 0) -> None:
        self.port = 0
        self.delay = delay
        self.is_away = False
        self.requests: list[str] = []
        self.served_bytes = 0
        self._server_port = server_port
        self._is_listening = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self._is_listening.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._should_end.set)
        self._thread.join()

    async def _serve(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._should_end = asyncio.Event()
        server = await asyncio.start_server(self._connect, "127.0.0.1", 0, backlog=1024)
        self.port = server.sockets[0].getsockname()[1]
        self._is_listening.set()
        await self._should_end.wait()
        server.close()

    async def _connect(self, asked: asyncio.StreamReader, answer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(answer):
            answered, ask = await asyncio.open_connection("127.0.0.1", self._server_port)
            await asyncio.gather(self._pass_up(asked, ask), self._pass_down(answered, answer))

    async def _pass_up(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.closing(sink):
            while chunk := await source.read(_CHUNK_BYTES):
                if chunk.startswith(_REQUEST_STARTS):
                    self.requests.append(chunk.partition(b"\r")[0].decode(errors="replace"))
                    await asyncio.sleep(self.delay)
                if self.is_away:
                    return
                sink.write(chunk)
                await sink.drain()

    async def _pass_down(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.closing(sink):
            while chunk := await source.read(_CHUNK_BYTES):
                self.served_bytes += len(chunk)
                sink.write(chunk)
                await sink.drain()
