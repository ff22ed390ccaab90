"""An adapter's means: its channel's settings, and HTTP. Importing this module imports httpx."""

import asyncio
from typing import Any

import httpx

from pepe.protocol.errors import ConfigError
from pepe.protocol.limits import MIB
from pepe.protocol.text import one_line
from pepe.supervisor.config.network import proxy_for
from pepe.supervisor.config.view import Channel
from pepe.supervisor.models.transport import retry_after
from pepe.supervisor.platforms.errors import PlatformError, TryAgain, Unauthorized
from pepe.supervisor.platforms.transfers import too_large
from pepe.supervisor.slots.services import Services
from pepe.supervisor.web.client import tls_for

SEND_SECONDS = 15
_CONNECTIONS = 16
_CONNECT_SECONDS = 10


class Link:
    """It works below httpx's client, so it follows no redirect, keeps no cookie and logs no URL."""

    def __init__(self, services: Services, channel: Channel) -> None:
        self.services = services
        self.channel = channel
        self._transports: dict[tuple[str, bytes], httpx.AsyncHTTPTransport] = {}
        # A pool slows with the square of its queue, so the queue is here.
        self._room = asyncio.Semaphore(_CONNECTIONS)

    def has(self, key: str) -> bool:
        return bool(self.channel.entry.config.get(key, "").strip())

    async def setting(self, key: str, default: str | None = None, *, secret: bool = False) -> str:
        """With its reference resolved. Raises Unauthorized if it has no value."""
        place = f"channels.{self.channel.handle}.config.{key}"
        if not self.has(key):
            if default is None:
                raise Unauthorized(f"{place} is not set.")
            return default
        try:
            return await self.services.secrets.resolve(self.channel.entry.config[key].strip(), place, secret=secret)
        except ConfigError as error:
            raise Unauthorized(str(error)) from None

    async def secret(self, key: str) -> str:
        return await self.setting(key, secret=True)

    async def request(
        self, method: str, url: str, *, seconds: float = SEND_SECONDS, most_bytes: int = MIB, **options: Any
    ) -> httpx.Response:
        """Whatever its status. `options` are those of `httpx.Request`."""
        sent = False

        async def trace(step: str, info: object) -> None:
            nonlocal sent
            sent = sent or step == "http11.send_request_body.complete"

        try:
            extensions = {"timeout": {"connect": _CONNECT_SECONDS}, "trace": trace}
            request = httpx.Request(method, url, extensions=extensions, **options)
            async with self._room, asyncio.timeout(seconds):
                response = await (await self._transport(request.url)).handle_async_request(request)
                try:
                    return httpx.Response(
                        response.status_code, headers=response.headers, content=await _body(response, most_bytes)
                    )
                finally:
                    await response.aclose()
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, httpx.DecodingError, ValueError):
            raise PlatformError("The request could not be made. Check the channel's URLs and tokens.") from None
        except (TimeoutError, httpx.TimeoutException):
            raise TryAgain("The platform did not answer in time.", unsure=sent) from None
        except (httpx.HTTPError, OSError):
            raise TryAgain(
                "The connection broke." if sent else "The platform cannot be reached.", unsure=sent
            ) from None

    def failure(self, response: httpx.Response, said: str = "", *, after: float | None = None) -> PlatformError:
        """What a status means on most platforms. `said` is the platform's own reason."""
        status, reason = response.status_code, one_line(self.services.secrets.mask(said), 300)
        text = f"The platform answered with status {status}{f': {reason}' if reason else '.'}"
        if status == 401:
            return Unauthorized(f"{text} Check the channel's credentials.")
        if status in (408, 429) or status >= 500:
            return TryAgain(text, after=retry_after(response.headers) if after is None else after)
        return PlatformError(text)

    async def close(self) -> None:
        while self._transports:
            await self._transports.popitem()[1].aclose()

    async def _transport(self, url: httpx.URL) -> httpx.AsyncHTTPTransport:
        if (origin := (url.scheme, url.netloc)) not in self._transports:
            context = await tls_for(url.scheme)
            proxy = proxy_for(url.scheme, url.host, url.netloc.decode())
            self._transports.setdefault(origin, httpx.AsyncHTTPTransport(verify=context, proxy=proxy))
        return self._transports[origin]


async def _body(response: httpx.Response, most_bytes: int) -> bytes:
    """No compression was asked for, so none is undone."""
    data = bytearray()
    async for chunk in response.aiter_raw():
        data += chunk
        if len(data) > most_bytes:
            raise too_large(most_bytes)
    return bytes(data)
