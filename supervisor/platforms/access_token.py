"""Calling a platform with an OAuth access token, which is renewed as needed."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pepe.supervisor.config.secrets import MASK
from pepe.supervisor.platforms.errors import Malformed, PlatformError, TryAgain, Unauthorized
from pepe.supervisor.platforms.payloads import Payload

if TYPE_CHECKING:
    import httpx

    from pepe.supervisor.platforms.link import Link

EARLY_SECONDS = 300


@dataclass(frozen=True)
class Grant:
    """One that lasts no time is asked for anew at each call."""

    token: str = field(repr=False)
    seconds: float = 0


class AccessToken:
    """Tokens come by the hour, so they are masked here and do not join the process's list of secrets."""

    def __init__(self, link: "Link", obtain: Callable[[], Awaitable[Grant]]) -> None:
        self._link = link
        self._obtain = obtain
        self._token = ""
        self._renew_at = self._expires_at = -math.inf
        self._attempts = 0
        self._failure: PlatformError | None = None
        self._renewing = asyncio.Lock()

    async def call(self, method: str, url: str, *, passing: Collection[int] = (), **options: Any) -> "httpx.Response":
        """Raises PlatformError unless it succeeds. `passing` are further statuses that are worth another attempt."""

        async def attempt(token: str) -> "httpx.Response":
            return await self._link.request(method, url, headers={"Authorization": f"Bearer {token}"}, **options)

        response = await attempt(first := (token := await self.current()))
        if response.status_code == 401 and (token := await self.current(refused=first)) != first:
            response = await attempt(token)
        if response.is_success:
            return response
        failure = self._link.failure(response, _reason(response).replace(token, MASK))
        raise TryAgain(str(failure)) if response.status_code in passing else failure

    async def current(self, *, refused: str | None = None) -> str:
        """Calls that need a new one together share one request for it, and its failure too."""
        if refused == self._token:
            self._renew_at = self._expires_at = -math.inf
        if time.time() < self._renew_at:
            return self._token
        seen = self._attempts
        async with self._renewing:
            if seen == self._attempts:
                await self._renew()
        if self._failure and time.time() >= self._expires_at:
            raise self._failure
        return self._token

    async def _renew(self) -> None:
        # The wall clock, since a token also ages while the machine sleeps.
        asked_at = time.time()
        try:
            grant = await self._obtain()
        except PlatformError as error:
            self._failure = error
        else:
            self._token, self._failure, self._expires_at = grant.token, None, asked_at + grant.seconds
            self._renew_at = self._expires_at - min(EARLY_SECONDS, grant.seconds / 2)
        self._attempts += 1


async def granted(link: "Link", url: str, form: Mapping[str, str], remedy: str) -> Grant:
    """From an OAuth token endpoint. Whatever goes wrong here, no message has gone out, and it can wait."""
    try:
        response = await link.request("POST", url, data=form)
    except PlatformError as error:
        raise TryAgain(f"No access token could be had. {error}") from None
    if not response.is_success:
        failure = link.failure(response, _reason(response))
        if isinstance(failure, TryAgain) and not isinstance(failure, Unauthorized):
            raise TryAgain(f"No access token could be had. {failure}", after=failure.after)
        raise Unauthorized(f"An access token was refused. {remedy} {failure}")
    with suppress(Malformed):
        body = Payload.of(response.content)
        if token := body["access_token"].text:
            return Grant(token, body["expires_in"].number or 0)
    raise TryAgain("No access token could be had. The login server's answer holds none.")


def _reason(response: "httpx.Response") -> str:
    body = Payload.lenient(response.content)
    try:
        if isinstance(body["error"].value, dict):
            return body["error"]["message"].text
        return body["error_description"].text or body["error"].text or body["message"].text
    except Malformed:
        return ""
