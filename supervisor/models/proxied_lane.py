"""Requests through the environment's proxy. Importing this module imports httpx."""

import ssl
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import SplitResult

import httpx

from pepe.protocol.errors import ConfigError
from pepe.supervisor.models import lanes
from pepe.supervisor.models.faults import Fault, Kind
from pepe.supervisor.models.lanes import Exchange, Response

_ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=lanes.IDLE_SECONDS)


class ProxiedLane:
    """It works below httpx's client, so it follows no redirect, keeps no cookie and logs no URL."""

    def __init__(self, base: SplitResult, tls: ssl.SSLContext | None, proxy: str) -> None:
        self._server = f"{base.scheme}://{base.netloc}"
        self._response: httpx.Response | None = None
        self._warm = False
        try:
            # An empty context stops httpx from loading certificates for plain HTTP. It trusts nobody.
            verify = tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._pool = httpx.AsyncHTTPTransport(verify=verify, limits=_ONE_CONNECTION, proxy=proxy)
        except (ImportError, ValueError, httpx.InvalidURL):
            raise ConfigError(
                f"The proxy that the environment sets for {base.hostname} cannot be used. "
                "Give an http:// or https:// proxy, or list the host in NO_PROXY."
            ) from None

    async def send(self, exchange: Exchange) -> Response:
        request, response, began = self._request(exchange), None, time.monotonic()
        with self._in_our_words():
            if self._warm:
                try:
                    response = await self._pool.handle_async_request(request)
                except (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError):
                    # A server may close an idle connection just as it is used again. That is no outage.
                    if time.monotonic() - began >= lanes.STALE_SECONDS:
                        raise
            self._response = response = response or await self._pool.handle_async_request(request)
        self._warm = True
        return Response(response.status_code, response.headers, self._chunks(response))

    async def finish(self) -> bool:
        if self._response:
            await self._response.aclose()
        return True

    async def close(self) -> None:
        await self._pool.aclose()

    async def _chunks(self, response: httpx.Response) -> AsyncIterator[bytes]:
        with self._in_our_words():
            async for chunk in response.aiter_bytes():
                yield chunk

    def _request(self, exchange: Exchange) -> httpx.Request:
        async def trace(step: str, info: dict[str, Any]) -> None:
            if step == "connection.connect_tcp.started":
                exchange.delivered(False)  # it starts over, if an idle connection turned out to be closed
            elif step == "http11.receive_response_headers.started":
                exchange.delivered(info["request"].method != b"CONNECT")

        try:
            return httpx.Request(
                "GET" if exchange.body is None else "POST",
                self._server + exchange.target,
                headers=exchange.headers,
                content=exchange.body,
                extensions={"timeout": {"connect": lanes.CONNECT_SECONDS}, "trace": trace},
            )
        except (httpx.InvalidURL, UnicodeError):
            raise Fault(Kind.REFUSED, "its base_url is not a valid URL") from None

    @contextmanager
    def _in_our_words(self) -> Iterator[None]:
        try:
            yield
        except httpx.ConnectTimeout:
            raise lanes.unreachable(TimeoutError(), self._server) from None
        except (httpx.ConnectError, httpx.ProxyError, ssl.SSLCertVerificationError) as error:
            raise lanes.unreachable(error, self._server) from None
        except (httpx.RequestError, ssl.SSLError) as error:
            raise lanes.broken(error) from None
