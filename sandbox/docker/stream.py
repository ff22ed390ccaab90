"""A connection that the engine has handed over to a container's stdio, used from the event loop."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_READ_BYTES = 1 << 18


class Stream:
    """asyncio's own streams cannot adopt a socket that already speaks TLS, so this waits on the descriptor."""

    def __init__(self, attached: Any) -> None:
        """`attached` comes from docker-py: a TLS socket, or the file of a plain one. Its response owns it."""
        self._response = attached._response
        self._socket: socket.socket = attached if isinstance(attached, socket.socket) else attached._sock
        self._socket.setblocking(False)

    async def read(self) -> bytes:
        """Empty at the end of the stream."""
        loop = asyncio.get_running_loop()
        await asyncio.sleep(0)  # endless output must not starve other tasks, or its own deadline
        while True:
            try:
                return self._socket.recv(_READ_BYTES)
            except (BlockingIOError, ssl.SSLWantReadError):
                await self._ready(loop.add_reader, loop.remove_reader)

    async def write(self, data: bytes) -> None:
        loop = asyncio.get_running_loop()
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self._socket.send(rest) :]
            except (BlockingIOError, ssl.SSLWantWriteError):
                await self._ready(loop.add_writer, loop.remove_writer)

    async def _ready(self, watch: Callable[..., None], unwatch: Callable[[int], bool]) -> None:
        ready = asyncio.Event()
        descriptor = self._socket.fileno()
        watch(descriptor, ready.set)
        try:
            await ready.wait()
        finally:
            unwatch(descriptor)

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._response.close()
        self._socket.close()
