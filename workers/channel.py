"""The supervisor's socket to one worker. Who is speaking follows from the socket, never from a field."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import zmq

from pepe.protocol import zmtp
from pepe.protocol.failures import PeerError

# libzmq hands over at most 8 KiB a chunk, so this bounds both what it buffers and how long one worker holds the loop.
_CHUNKS = 64
_UNREAD_MESSAGES = 8
_EVENTS, _POLLIN, _NOBLOCK = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.NOBLOCK)
_MORE = int(zmq.NOBLOCK | zmq.SNDMORE)


class Listener(Protocol):
    def connected(self) -> None: ...
    def received(self, body: bytes) -> None: ...
    def disconnected(self) -> None: ...


class Channel:
    def __init__(self, path: str, listener: Listener, on_error: Callable[[PeerError], None]) -> None:
        self._path = path
        self._listener = listener
        self._on_error = on_error
        self._loop = asyncio.get_running_loop()
        self._decoder = zmtp.Decoder()
        self._peer = b""
        self._closed = False
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.STREAM)
        try:
            for option, value in ((zmq.LINGER, 0), (zmq.RCVHWM, _CHUNKS), (zmq.SNDHWM, _UNREAD_MESSAGES)):
                self._socket.setsockopt(option, value)
            self._socket.bind(f"ipc://{path}")
        except zmq.ZMQError as error:
            self._socket.close()
            raise OSError(error.errno, error.strerror) from error
        self._descriptor: int = self._socket.fileno()
        self._loop.add_reader(self._descriptor, self._drain)
        self._loop.call_soon(self._drain)

    def send(self, body: bytes) -> None:
        self._write(zmtp.frame(body))
        # The descriptor signals edges only, and a send can swallow one.
        if not self._closed and self._has_input():
            self._loop.call_soon(self._drain)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._loop.remove_reader(self._descriptor)
            self._socket.close()
            self._unlink()

    def _unlink(self) -> None:
        with suppress(OSError):
            os.unlink(self._path)

    def _has_input(self) -> bool:
        return bool(int(self._socket.get(_EVENTS)) & _POLLIN)

    def _write(self, data: bytes) -> None:
        if self._closed:
            return
        try:
            self._socket.send(self._peer, _MORE)
            self._socket.send(data, _NOBLOCK)
        except zmq.Again:
            self._on_error(PeerError("it does not read what it is sent"))
        except zmq.ZMQError:
            self._listener.disconnected()

    def _drain(self) -> None:
        for _ in range(_CHUNKS):
            if self._closed or not self._has_input():
                return
            peer, data = self._socket.recv(_NOBLOCK), self._socket.recv(_NOBLOCK)
            try:
                self._take(peer, data)
            except PeerError as error:
                self._on_error(error)
        self._loop.call_soon(self._drain)

    def _take(self, peer: bytes, data: bytes) -> None:
        if not self._peer:
            self._peer = peer
            self._unlink()
            self._write(zmtp.HANDSHAKE)
        elif peer != self._peer:
            raise PeerError("a second connection reached its socket")
        elif not data:
            self._listener.disconnected()
        else:
            was_ready = self._decoder.ready
            bodies = self._decoder.feed(data)
            if self._decoder.ready and not was_ready:
                self._listener.connected()
            for body in bodies:
                if not self._closed:
                    self._listener.received(body)
