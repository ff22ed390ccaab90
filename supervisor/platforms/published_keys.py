"""Verifying a request's bearer JWT against the keys that its platform publishes."""

import asyncio
import base64
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pepe.protocol.limits import MIB
from pepe.supervisor.platforms.errors import Malformed, PlatformError, TryAgain, Unverified
from pepe.supervisor.platforms.messages import Hook
from pepe.supervisor.platforms.payloads import SKEW_SECONDS, Payload

if TYPE_CHECKING:
    from pepe.supervisor.platforms.link import Link

KEPT_SECONDS = 86_400
REFETCH_SECONDS = 300
"""Anyone can name an unknown key, so that alone makes no more than one fetch in this time."""
AFTER_AN_OUTAGE_SECONDS = 5
_FETCH_SECONDS = 5
_LONGEST_TOKEN = 16_384
_CAUSES = {
    "ExpiredSignatureError": "has expired, by this machine's clock",
    "ImmatureSignatureError": "is not valid yet, by this machine's clock",
    "InvalidAudienceError": "is meant for another app",
    "InvalidIssuerError": "has another issuer",
    "InvalidSignatureError": "has a wrong signature",
}


@dataclass(frozen=True)
class Key:
    """`endorsements` are Microsoft's: the services that may sign with it."""

    public: Any
    endorsements: Sequence[str]


class PublishedKeys:
    """They are at the channel's `jwks_url`, or else at `url`: a key set, or OpenID metadata that names one."""

    def __init__(self, link: "Link", url: str) -> None:
        self._link = link
        self._url = url
        self._keys: Mapping[str, Key] = {}
        self._fetched_at = self._tried_at = -math.inf
        self._outage: str | None = None
        self._fetching = asyncio.Lock()

    async def verify(self, hook: Hook, issuers: Sequence[str], audience: str) -> tuple[Mapping[str, Any], Key]:
        """The claims, and the key that signed them. Raises Unverified, or TryAgain if that key cannot be had."""
        scheme, _, token = hook.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token.isascii() or len(token) > _LONGEST_TOKEN:
            raise Unverified("It has no bearer token.")
        key = await self._key(_key_id(token))
        import jwt

        try:
            claims = jwt.decode(
                token,
                key.public,
                algorithms=["RS256"],
                audience=audience,
                issuer=list(issuers),
                leeway=SKEW_SECONDS,
                options={"require": ["exp", "iss", "aud"]},
            )
        except jwt.PyJWTError as error:
            raise Unverified(f"Its token {_CAUSES.get(type(error).__name__, 'is not valid')}.") from None
        return claims, key

    async def check(self) -> None:
        async with self._fetching:
            await self._refresh()
        if self._outage:
            raise TryAgain(self._outage)

    async def _key(self, key_id: str) -> Key:
        # Whoever has a key at hand does not wait for another's fetch.
        if self._is_due(key_id) and not (key_id in self._keys and self._fetching.locked()):
            async with self._fetching:
                if self._is_due(key_id):
                    await self._refresh()
        if key_id in self._keys:
            return self._keys[key_id]
        if self._outage:
            raise TryAgain(self._outage)
        raise Unverified("Its token is signed with a key that the platform does not publish for this kind of app.")

    def _is_due(self, key_id: str) -> bool:
        now = time.monotonic()
        if key_id in self._keys:
            return now - self._fetched_at >= KEPT_SECONDS and now - self._tried_at >= REFETCH_SECONDS
        return now - self._tried_at >= (AFTER_AN_OUTAGE_SECONDS if self._outage else REFETCH_SECONDS)

    async def _refresh(self) -> None:
        try:
            self._keys = await self._fetch()
            self._fetched_at, self._outage = time.monotonic(), None
        except (PlatformError, Malformed) as error:
            self._outage = f"The platform's signing keys cannot be fetched. {error}"
        self._tried_at = time.monotonic()

    async def _fetch(self) -> Mapping[str, Key]:
        document = await self._get(url := await self._link.setting("jwks_url", self._url))
        if named := document["jwks_uri"].text:
            if named.split("/")[:3] != url.split("/")[:3]:
                raise Malformed("Its metadata names keys on another host.")
            document = await self._get(named)
        return await asyncio.to_thread(_read, document)

    async def _get(self, url: str) -> Payload:
        response = await self._link.request("GET", url, seconds=_FETCH_SECONDS, most_bytes=8 * MIB)
        if not response.is_success:
            raise PlatformError(f"Their server answered with status {response.status_code}.")
        return Payload.of(response.content)


def _key_id(token: str) -> str:
    try:
        header = Payload.of(base64.urlsafe_b64decode(token.partition(".")[0] + "=="))
        if header["alg"].text == "RS256":
            return header["kid"].id
    except (ValueError, Malformed):
        pass
    raise Unverified("Its token is not a JWT that is signed with RS256 and names its key.")


def _read(document: Payload) -> dict[str, Key]:
    """One key that cannot be read does not spoil the rest."""
    import jwt
    from jwt.algorithms import RSAAlgorithm

    keys = {}
    for item in document["keys"].items:
        try:
            public = RSAAlgorithm.from_jwk({name: item[name].text for name in ("kty", "n", "e")})
            keys[item["kid"].id] = Key(public, [one.text for one in item["endorsements"].items])
        except (jwt.PyJWTError, Malformed, ValueError):
            continue
    if not keys:
        raise Malformed("There is no RSA key among them.")
    return keys
