"""HTTP/1.1 straight on asyncio, parsed by llhttp. A general client costs more than all the rest of a step."""

import asyncio
import ssl
import time
import zlib
from collections.abc import AsyncIterator
from typing import cast
from urllib.parse import SplitResult

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from pepe.supervisor.models import lanes
from pepe.supervisor.models.faults import Disconnected, Fault, Kind
from pepe.supervisor.models.lanes import Exchange, Response

_HEAD_BYTES = 100 * 1024
_HELD_BYTES = 256 * 1024
_NEXT_ADDRESS_SECONDS = 0.25
_OURS = ("content-length", "transfer-encoding")


class DirectLane:
    def __init__(self, base: SplitResult, tls: ssl.SSLContext | None) -> None:
        self._host = _in_ascii(base.hostname or "")
        default = 443 if tls else 80
        self._port, self._tls, self._server = base.port or default, tls, f"{base.scheme}://{base.netloc}"
        self._authority = f"[{self._host}]" if ":" in self._host else self._host
        self._authority += "" if self._port == default else f":{self._port}"
        self._wire: _Wire | None = None
        self._idle_since = 0.0

    async def send(self, exchange: Exchange) -> Response:
        began = time.monotonic()
        if self._wire and self._wire.is_open and began - self._idle_since < lanes.IDLE_SECONDS:
            try:
                return await self._wire.ask(self._encoded(exchange), exchange)
            except Disconnected:
                # A server may close an idle connection just as it is used again. That is no outage.
                if self._wire.heard or time.monotonic() - began >= lanes.STALE_SECONDS:
                    raise
                exchange.delivered(False)
        await self.close()
        self._wire = await self._connect()
        return await self._wire.ask(self._encoded(exchange), exchange)

    async def finish(self) -> bool:
        self._idle_since = time.monotonic()
        return bool(self._wire and self._wire.is_reusable)

    async def close(self) -> None:
        if self._wire:
            self._wire.abort()

    async def _connect(self) -> "_Wire":
        loop, named = asyncio.get_running_loop(), not (":" in self._host or self._host[-1].isdigit())
        try:
            async with asyncio.timeout(lanes.CONNECT_SECONDS):
                _, wire = await loop.create_connection(
                    _Wire,
                    self._host,
                    self._port,
                    ssl=self._tls,
                    server_hostname=self._host.removesuffix(".") if self._tls else None,
                    happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS if named else None,
                )
        except (OSError, ValueError) as error:
            raise lanes.unreachable(error, self._server) from None
        return wire

    def _encoded(self, exchange: Exchange) -> bytes:
        headers = {"host": self._authority, **{k: v for k, v in exchange.headers.items() if k not in _OURS}}
        if exchange.body is not None:
            headers["content-length"] = str(len(exchange.body))
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        head = f"{'GET' if exchange.body is None else 'POST'} {exchange.target} HTTP/1.1\r\n{lines}\r\n"
        return head.encode() + (exchange.body or b"")


class _Wire(asyncio.Protocol):
    """One connection. The `on_` methods are the parser's."""

    def __init__(self) -> None:
        self.is_open = True
        self.heard = 0
        """The bytes of the present response so far."""
        self._parser: HttpResponseParser | None = HttpResponseParser(self)
        self._exchange: Exchange | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._failure: Fault | None = None
        self._status = 0
        self._headers: dict[str, str] = {}
        self._chunks: list[bytes] = []
        self._held = 0
        self._since_body = 0
        self._whole = True
        self._kept_alive = False
        self._writing = False

    @property
    def is_reusable(self) -> bool:
        return self.is_open and self._whole and self._kept_alive and not (self._writing or self._chunks)

    async def ask(self, request: bytes, exchange: Exchange) -> Response:
        self.heard, self._status, self._headers, self._whole, self._exchange = 0, 0, {}, False, exchange
        self._since_body = 0
        self._transport.write(request)
        if not (self._writing or self._transport.is_closing()):
            exchange.delivered(True)
        try:
            while not self._status:
                await self._news()
        finally:
            self._exchange = None
        packed = self._headers.get("content-encoding", "").lower() in ("gzip", "x-gzip", "deflate")
        return Response(self._status, self._headers, _unpacked(self) if packed else self)

    def __aiter__(self) -> "_Wire":
        return self

    async def __anext__(self) -> bytes:
        while not self._chunks:
            if self._whole:
                raise StopAsyncIteration
            await self._news()
        chunks, self._chunks = self._chunks, []
        if self._held > _HELD_BYTES:
            self._transport.resume_reading()
        self._held = 0
        return b"".join(chunks)

    def abort(self) -> None:
        self.is_open = False
        self._transport.abort()

    async def _news(self) -> None:
        if self._failure:
            raise self._failure
        self._waiter = asyncio.get_running_loop().create_future()
        await self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)

    def pause_writing(self) -> None:
        self._writing = True

    def resume_writing(self) -> None:
        self._writing = False
        if self._exchange:
            self._exchange.delivered(True)

    def data_received(self, data: bytes) -> None:
        if self._whole or self._parser is None:
            return self.abort()  # nobody asked for this, and the next request must not get it
        self.heard += len(data)
        self._since_body += len(data)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self._fail("the server's answer is not valid HTTP")
        if not self._status and self.heard > _HEAD_BYTES:
            self._fail("the head of the server's answer is too long")
        if self._since_body > _HEAD_BYTES + len(data):  # the parser keeps a trailer until it ends
            self._fail("the trailer of the server's answer is too long")
        if self._held > _HELD_BYTES:
            self._transport.pause_reading()
        return self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        framed = "content-length" in self._headers or "chunked" in self._headers.get("transfer-encoding", "").lower()
        if self._status and not (framed or error or self._failure):
            self._whole = True
        self.is_open, self._parser = False, None
        self._failure = self._failure or lanes.broken(error or EOFError("the server closed it before the reply's end"))
        self._wake()

    def _fail(self, reason: str) -> None:
        self._failure = self._failure or lanes.broken(ValueError(reason))
        self.abort()

    def on_message_begin(self) -> None:
        if self._whole:
            raise ValueError("a second response")
        self._headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:  # not the trailers
            self._headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        assert self._parser
        if (status := self._parser.get_status_code()) >= 200:
            self._status, self._kept_alive = status, self._parser.should_keep_alive()

    def on_body(self, body: bytes) -> None:
        self._chunks.append(body)
        self._held += len(body)
        self._since_body = 0

    def on_message_complete(self) -> None:
        self._whole = bool(self._status)


def _in_ascii(host: str) -> str:
    if host.isascii():
        return host
    # Python's own codec follows IDNA 2003, which would send the key for faß.de to fass.de.
    import httpx

    try:
        return httpx.URL(host=host).raw_host.decode()
    except (httpx.InvalidURL, UnicodeError):
        raise Fault(Kind.REFUSED, "its base_url is not a valid URL") from None


async def _unpacked(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """For a server that compresses though it was asked not to. With 32 added, zlib takes either header."""
    stream = zlib.decompressobj(zlib.MAX_WBITS + 32)
    async for chunk in chunks:
        try:
            while (data := stream.decompress(chunk, _HELD_BYTES)) or stream.eof:
                if data:
                    yield data
                chunk = stream.unconsumed_tail
                if stream.eof:  # another member may follow, and a finished stream would hoard it
                    chunk, stream = stream.unused_data, zlib.decompressobj(zlib.MAX_WBITS + 32)
        except zlib.error:
            raise lanes.broken(ValueError("the reply cannot be unpacked")) from None
