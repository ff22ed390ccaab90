"""What uvicorn leaves unbounded: the number of connections, a request's head, and a client that reads nothing."""

import asyncio
import json
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from pepe.supervisor.config.server_schema import ServerEntry
from pepe.supervisor.server.refusal import Refusal

HEAD_BYTES = 64 * 1024
_PIPELINED = 16


@dataclass
class Lobby:
    """`waiting` holds the connections that have yet to send a whole request, longest silent first."""

    limits: Callable[[], ServerEntry]
    most: int
    on_refusal: Callable[[Refusal], None]
    waiting: dict["Guarded", asyncio.TimerHandle | None] = field(default_factory=dict)

    def protocol(self) -> type[asyncio.Protocol]:
        return type("Guarded", (Guarded,), {"lobby": self})


class Guarded(HttpToolsProtocol):
    lobby: Lobby
    _head_bytes = 0
    """What has come since the parser last got anywhere."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        limits = self.lobby.limits()
        with suppress(OSError, AttributeError):
            connection = transport.get_extra_info("socket")
            # Without it a reply's body waits 40 ms for the acknowledgement of its head.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # The kernel then ends a connection whose peer takes nothing for that long, a WebSocket too.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, limits.client_timeout_ms)
        self._wait(limits.client_timeout_ms / 1000)
        if len(self.connections) > min(self.lobby.most, limits.max_connections):
            # The oldest goes, so that a crowd that says nothing cannot keep out a client that has something to say.
            said = "The server has all the connections it can. Try again."
            next(iter(self.lobby.waiting))._end(Refusal(429, "too_many_connections", said, retry_after=1))

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > HEAD_BYTES:
            self._end(Refusal(431, "headers_too_large", f"The request's headers are over {HEAD_BYTES // 1024} KiB."))
        elif len(self.pipeline) > _PIPELINED:
            self._end()

    def on_headers_complete(self) -> None:
        if len(self.url) + sum(len(name) + len(value) for name, value in self.headers) > HEAD_BYTES:
            raise ValueError("the head is too large")
        self._head_bytes = 0
        self._await_body()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if not self._answered():
            self._await_body()
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade() or not self._answered():
            self._stop_waiting()
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        if self._head_bytes <= HEAD_BYTES:
            self._end(Refusal(400, "invalid_http", "The request is not valid HTTP. This port does not speak TLS."))

    def on_response_complete(self) -> None:
        if not (self.pipeline or self.transport.is_closing()):
            # uvicorn's own timer stops at the first byte of the next request.
            self._wait(self.timeout_keep_alive + self.lobby.limits().client_timeout_ms / 1000)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def _answered(self) -> bool:
        """Before the end of its body, as a refusal can be. The wait for the next request has then begun."""
        return bool(self.cycle and self.cycle.response_complete)

    def _await_body(self) -> None:
        """The route times a body. Here it only keeps its place, so that stalled ones cannot take every connection."""
        self._stop_waiting()
        self.lobby.waiting[self] = None

    def _wait(self, seconds: float) -> None:
        self._stop_waiting()
        self.lobby.waiting[self] = self.loop.call_later(seconds, self._end)

    def _stop_waiting(self) -> None:
        if timer := self.lobby.waiting.pop(self, None):
            timer.cancel()

    def _end(self, refusal: Refusal | None = None) -> None:
        self._stop_waiting()
        self.connections.discard(self)
        if refusal is None or (self.cycle and self.cycle.response_started and not self.cycle.response_complete):
            return self.transport.abort()
        self.lobby.on_refusal(refusal)
        body = json.dumps(refusal.to_json())
        headers = {**refusal.headers, "Content-Type": "application/json", "Content-Length": len(body)}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.transport.write(STATUS_LINE[refusal.status] + f"{head}Connection: close\r\n\r\n{body}".encode())
        return self.transport.close()
