"""The supervisor's socket to one worker. Who is speaking follows from the socket, never from a field."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from pepe.protocol import limits, zmtp
from pepe.protocol.codec import Body
from pepe.protocol.failures import PeerError

# One read for each turn of the loop, so that no worker can hold it.
_READ_BYTES = 65_536
_UNREAD_BYTES = 2 * limits.MESSAGE_BYTES


class Listener(Protocol):
    def connected(self) -> None: ...
    def received(self, body: Body) -> None: ...
    def disconnected(self) -> None: ...


class Channel:
    """Listens at `path` for one connection, that of the worker's ZeroMQ socket."""

    def __init__(self, path: str, listener: Listener, on_error: Callable[[PeerError], None]) -> None:
        self._path = path
        self._listener = listener
        self._on_error = on_error
        self._loop = asyncio.get_running_loop()
        self._decoder = zmtp.Decoder()
        self._unsent = bytearray()
        self._closed = False
        self._socket = socket.create_server(path, family=socket.AF_UNIX, backlog=1)
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket, self._accept)

    def send(self, body: bytes) -> None:
        self._write(zmtp.frame(body))

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._release_socket()
            # An ended worker lingers until the collector runs, and must not hold megabytes meanwhile.
            self._decoder, self._unsent = zmtp.Decoder(), bytearray()

    def _release_socket(self) -> None:
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        self._socket.close()
        with suppress(OSError):
            os.unlink(self._path)

    def _accept(self) -> None:
        try:
            connection, _ = self._socket.accept()
        except BlockingIOError:
            return
        except OSError:
            self._hang_up()
            return
        self._release_socket()
        self._socket = connection
        connection.setblocking(False)
        self._loop.add_reader(connection, self._read)
        self._write(zmtp.HANDSHAKE)

    def _hang_up(self) -> None:
        self.close()
        self._listener.disconnected()

    def _write(self, data: bytes) -> None:
        if self._closed:
            return
        waiting = bool(self._unsent)
        self._unsent += data
        if len(self._unsent) > _UNREAD_BYTES:
            self._on_error(PeerError("it does not read what it is sent"))
        elif not waiting and not self._flush():
            self._loop.add_writer(self._socket, self._writable)

    def _writable(self) -> None:
        if self._flush() and not self._closed:
            self._loop.remove_writer(self._socket)

    def _flush(self) -> bool:
        """Whether nothing is left to send."""
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            return False
        except OSError:
            self._hang_up()
            return True
        return not self._unsent

    def _read(self) -> None:
        try:
            data = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._hang_up()
            return
        try:
            was_ready = self._decoder.ready
            bodies = self._decoder.feed(data)
            if self._decoder.ready and not was_ready:
                self._listener.connected()
            for body in bodies:
                # A worker speaks only in answer, so it has read all that came before.
                if self._unsent and not self._closed:
                    raise PeerError("it does not read what it is sent")
                if not self._closed:
                    self._listener.received(body)
        except PeerError as error:
            # Without its traceback and cause, which hold the message.
            self._on_error(PeerError(error.detail, error.reason))
