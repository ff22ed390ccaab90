"""HTTP to providers. The only module here that loads httpx, so it is imported at the first call."""

import asyncio
import ipaddress
import os
import ssl
import time
import urllib.request
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import httpx

from pepe.protocol.errors import ConfigError
from pepe.supervisor.models.endpoint import Endpoint
from pepe.supervisor.models.faults import Disconnected, Fault, Kind, fault_of

_CONNECT_SECONDS = 10
_ERROR_BYTES = 65_536
_ERROR_SECONDS = 5
_MAX_IDLE_LANES = 64
_ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=90)


class Transport:
    """Gives each request a lane, a pool of one connection: a shared httpx pool slows with the square of its size.

    It works below httpx's client, so it follows no redirect, keeps no cookie and logs no URL.
    """

    def __init__(self) -> None:
        self._idle: list[tuple[str, httpx.AsyncHTTPTransport]] = []
        self._closed = False
        self._tls: ssl.SSLContext | None = None
        self._loading_tls = asyncio.Lock()
        # Stops httpx from loading certificates for plain HTTP. It trusts nobody.
        self._no_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    @asynccontextmanager
    async def open(
        self,
        endpoint: Endpoint,
        path: str,
        body: bytes | None = None,
        overflow_phrases: Sequence[str] = (),
        delivered: Callable[[bool], None] = lambda delivered: None,
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """POST the body, or GET with none, and yield the chunks of a good reply. Any other raises a Fault.

        `delivered` is told True once the whole request has left, and False if it then turns out not to be taken.
        """
        server = f"{endpoint.base.scheme}://{endpoint.base.netloc}"
        warm = self._take_idle(server)
        lane = warm or await self._new_lane(endpoint)
        reusable = True
        try:
            response = await _send(lane, _request(endpoint, path, body, delivered), warm=warm is not None)
            try:
                delivered(response.is_success)
                if not response.is_success:
                    raise await _refusal(response, overflow_phrases)
                yield response.aiter_bytes()
            finally:
                await response.aclose()
        except (httpx.RequestError, ssl.SSLError) as error:
            raise _network_fault(error, server) from None
        except asyncio.CancelledError:
            # A cancel can land inside the pool's own cleanup and leave its one connection taken for good.
            reusable = False
            raise
        finally:
            if reusable and not self._closed:
                self._idle.append((server, lane))
            else:
                await lane.aclose()
            if len(self._idle) > _MAX_IDLE_LANES:
                await self._idle.pop(0)[1].aclose()

    async def close(self) -> None:
        self._closed = True
        while self._idle:
            await self._idle.pop()[1].aclose()

    def _take_idle(self, server: str) -> httpx.AsyncHTTPTransport | None:
        newest = next((at for at in reversed(range(len(self._idle))) if self._idle[at][0] == server), None)
        return None if newest is None else self._idle.pop(newest)[1]

    async def _new_lane(self, endpoint: Endpoint) -> httpx.AsyncHTTPTransport:
        tls = await self._load_tls() if endpoint.base.scheme == "https" else self._no_tls
        proxy = proxy_for(endpoint.base.scheme, endpoint.host, endpoint.base.netloc)
        try:
            return httpx.AsyncHTTPTransport(verify=tls, limits=_ONE_CONNECTION, proxy=proxy)
        except (ImportError, ValueError, httpx.InvalidURL):
            raise ConfigError(
                f"The proxy that the environment sets for {endpoint.host} cannot be used. "
                "Give an http:// or https:// proxy, or list the host in NO_PROXY."
            ) from None

    async def _load_tls(self) -> ssl.SSLContext:
        async with self._loading_tls:
            try:
                self._tls = self._tls or await asyncio.to_thread(httpx.create_ssl_context)
            except OSError as error:
                raise ConfigError(f"Cannot load the trusted certificates: {error}. Check SSL_CERT_FILE.") from error
            return self._tls


def proxy_for(scheme: str, host: str, netloc: str) -> str | None:
    proxies = urllib.request.getproxies_environment()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or _is_loopback(host) or urllib.request.proxy_bypass(netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _request(endpoint: Endpoint, path: str, body: bytes | None, delivered: Callable[[bool], None]) -> httpx.Request:
    async def trace(step: str, info: dict[str, Any]) -> None:
        if step == "connection.connect_tcp.started":
            delivered(False)  # it starts over, if an idle connection turned out to be closed
        elif step == "http11.receive_response_headers.started":
            delivered(info["request"].method != b"CONNECT")

    try:
        return httpx.Request(
            "GET" if body is None else "POST",
            endpoint.url(path),
            headers={"content-type": "application/json", **endpoint.headers} if body else endpoint.headers,
            content=body,
            extensions={"timeout": {"connect": _CONNECT_SECONDS}, "trace": trace},
        )
    except (httpx.InvalidURL, UnicodeError):
        raise Fault(Kind.REFUSED, "its base_url is not a valid URL") from None


async def _send(lane: httpx.AsyncHTTPTransport, request: httpx.Request, *, warm: bool) -> httpx.Response:
    if warm:
        # A server may close an idle connection just as it is used again. That is no outage.
        with suppress(httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError):
            return await lane.handle_async_request(request)
    return await lane.handle_async_request(request)


async def _refusal(response: httpx.Response, overflow_phrases: Sequence[str]) -> Fault:
    if 300 <= response.status_code < 400:
        reason = f"HTTP {response.status_code}: it redirects to {response.headers.get('location', 'nowhere')}"
        return Fault(Kind.REFUSED, reason, "The key is not sent on. If you trust that address, make it the base_url.")
    data = bytearray()
    with suppress(TimeoutError, httpx.RequestError):
        async with asyncio.timeout(_ERROR_SECONDS):
            async for chunk in response.aiter_bytes():
                data += chunk
                if len(data) > _ERROR_BYTES:
                    break
    fault = fault_of(response.status_code, data.decode(errors="replace"), overflow_phrases)
    fault.retry_after = retry_after(response.headers)
    return fault


def retry_after(headers: httpx.Headers) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[name]) / per_second) < float("inf"):
                return seconds
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(0, mktime_tz(date) - time.time())
    return None


def _network_fault(error: BaseException, server: str) -> Fault:
    root = error
    while (cause := root.__cause__ or root.__context__) and not isinstance(root, ssl.SSLError):
        root = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause
    if isinstance(root, ssl.SSLCertVerificationError):
        advice = "For a private authority, name its certificate in SSL_CERT_FILE."
        return Fault(Kind.REFUSED, f"the certificate of {server} is not trusted: {root.verify_message}", advice)
    if isinstance(error, httpx.ConnectTimeout):
        detail = f"no answer in {_CONNECT_SECONDS} s"
    elif isinstance(root, ConnectionError) and root.errno:
        detail = os.strerror(root.errno)
    else:
        detail = str(error) or type(root).__name__
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        return Fault(Kind.OUTAGE, f"cannot reach {server}: {detail}", "Is the server running, and its base_url right?")
    return Disconnected(Kind.OUTAGE, f"the connection broke: {detail}")
