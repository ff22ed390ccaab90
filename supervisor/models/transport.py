"""HTTP to providers: a lane for each request, kept for the next. No redirect is followed."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from urllib.parse import SplitResult

from pepe.protocol.errors import ConfigError
from pepe.supervisor.config.network import load_certificates, proxy_for
from pepe.supervisor.models.direct_lane import DirectLane
from pepe.supervisor.models.endpoint import Endpoint
from pepe.supervisor.models.faults import Fault, Kind, fault_of
from pepe.supervisor.models.lanes import Exchange, Lane, Response

_ERROR_BYTES = 65_536
_ERROR_SECONDS = 5
_MAX_IDLE_LANES = 128


class Transport:
    def __init__(self) -> None:
        self._idle: list[tuple[tuple[str, str], Lane]] = []
        self._closed = False
        self._tls: ssl.SSLContext | None = None
        self._loading_tls = asyncio.Lock()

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
        server = endpoint.base.scheme, endpoint.base.netloc
        lane, reusable = self._take_idle(server) or await self._new_lane(endpoint.base), False
        headers = {"content-type": "application/json", **endpoint.headers} if body else endpoint.headers
        try:
            try:
                response = await lane.send(Exchange(endpoint.target(path), headers, body, delivered))
                delivered(good := 200 <= response.status < 300)
                if not good:
                    raise await _refusal(response, overflow_phrases)
                yield response.chunks
            except Fault:
                reusable = await lane.finish()
                raise
            reusable = await lane.finish()
        finally:
            if reusable and not self._closed:
                self._idle.append((server, lane))
            else:
                await lane.close()
            if len(self._idle) > _MAX_IDLE_LANES:
                await self._idle.pop(0)[1].close()

    async def close(self) -> None:
        self._closed = True
        while self._idle:
            await self._idle.pop()[1].close()
        await asyncio.sleep(0)  # a socket is closed in the loop's next round

    def _take_idle(self, server: tuple[str, str]) -> Lane | None:
        newest = next((at for at in reversed(range(len(self._idle))) if self._idle[at][0] == server), None)
        return None if newest is None else self._idle.pop(newest)[1]

    async def _new_lane(self, base: SplitResult) -> Lane:
        tls = await self._load_tls() if base.scheme == "https" else None
        if proxy := proxy_for(base.scheme, base.hostname or "", base.netloc):
            from pepe.supervisor.models.proxied_lane import ProxiedLane

            return ProxiedLane(base, tls, proxy)
        return DirectLane(base, tls)

    async def _load_tls(self) -> ssl.SSLContext:
        async with self._loading_tls:
            try:
                self._tls = self._tls or await asyncio.to_thread(load_certificates)
            except OSError as error:
                raise ConfigError(f"Cannot load the trusted certificates: {error}. Check SSL_CERT_FILE.") from error
            return self._tls


async def _refusal(response: Response, overflow_phrases: Sequence[str]) -> Fault:
    if 300 <= response.status < 400:
        reason = f"HTTP {response.status}: it redirects to {response.headers.get('location', 'nowhere')}"
        return Fault(Kind.REFUSED, reason, "The key is not sent on. If you trust that address, make it the base_url.")
    data = bytearray()
    with suppress(TimeoutError, Fault):
        async with asyncio.timeout(_ERROR_SECONDS):
            async for chunk in response.chunks:
                data += chunk
                if len(data) > _ERROR_BYTES:
                    break
    fault = fault_of(response.status, data.decode(errors="replace"), overflow_phrases)
    fault.retry_after = retry_after(response.headers)
    return fault


def retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[name]) / per_second) < float("inf"):
                return seconds
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(0, mktime_tz(date) - time.time())
    return None
