"""A connection with its references resolved: where its requests go, and with which headers."""

import base64
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from urllib.parse import SplitResult, quote, unquote, urlsplit

from pepe.protocol.errors import ConfigError
from pepe.supervisor.config.secrets import Secrets, is_reference
from pepe.supervisor.config.view import Connection

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[ -~]*")
_UNFIT = re.compile(r"[\x00-\x20\x7f]")
_KEY_HEADERS = {"authorization": "Bearer {key}"}
# Anthropic lists its models only in its own API.
_KEY_HEADERS_BY_HOST = {"api.anthropic.com": {"x-api-key": "{key}", "anthropic-version": "2023-06-01"}}


@dataclass(frozen=True)
class Endpoint:
    """`origin` stands for this model at this address, and gives away neither."""

    base: SplitResult = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    origin: str

    @cached_property
    def host(self) -> str:
        return self.base.hostname or ""

    def target(self, path: str) -> str:
        """For a request line, so with nothing in it that could end one."""
        query = f"?{self.base.query}" if self.base.query else ""
        return _quoted(self.base.path + path + query)


async def endpoint_of(connection: Connection, secrets: Secrets) -> Endpoint:
    """Each time, since what a reference stands for can change."""
    entry, place = connection.entry, f"models.{connection.name}"
    url = await secrets.resolve(entry.base_url, f"{place}.base_url", secret=False)
    key = await secrets.resolve(entry.api_key, f"{place}.api_key") if entry.api_key else None
    headers = [
        (name, await secrets.resolve(written, f"{place}.headers.{name}", secret=is_reference(written)))
        for name, written in entry.headers.items()
    ]
    endpoint, login = _built(place, entry.model, url, key, tuple(headers))
    for secret in login:
        secrets.learn(secret)
    return endpoint


@lru_cache(maxsize=256)
def _built(
    place: str, model: str, url: str, key: str | None, given: tuple[tuple[str, str], ...]
) -> tuple[Endpoint, tuple[str, ...]]:
    """With the secrets of a login in the URL."""
    base, headers = _split(url, f"{place}.base_url"), {"user-agent": "pepe", "accept-encoding": "identity"}
    secrets: tuple[str, ...] = ()
    if base.username is not None:
        password = unquote(base.password or "")
        login = base64.b64encode(f"{unquote(base.username)}:{password}".encode()).decode()
        secrets, headers["authorization"] = (password, login), f"Basic {login}"
    if key is not None:
        key = _header_value(key, f"{place}.api_key")
        for name, template in (_KEY_HEADERS | _KEY_HEADERS_BY_HOST.get(base.hostname or "", {})).items():
            headers[name] = template.format(key=key.removeprefix("Bearer "))
    for name, value in given:
        if not _HEADER_NAME.fullmatch(name):
            raise ConfigError(f"{name!r} in {place}.headers cannot name a header. Use letters, digits and '-'.")
        headers[name.lower()] = _header_value(value, f"{place}.headers.{name}")
    path = base.path.rstrip("/").removesuffix("/chat/completions")
    base = base._replace(netloc=base.netloc.rpartition("@")[2], path=path, fragment="")
    origin = hashlib.sha256(f"{base.netloc}{path} {model}".encode(errors="replace")).hexdigest()[:16]
    return Endpoint(base, headers, origin), secrets


@lru_cache(maxsize=256)
def _quoted(target: str) -> str:
    return quote(target, safe="%/:@!$&'()*+,;=?[]", errors="replace")


def _split(url: str, place: str) -> SplitResult:
    try:
        parts = urlsplit(url.strip())
        if (
            parts.scheme in ("http", "https")
            and parts.hostname
            and parts.port != 0
            and not _UNFIT.search(parts.hostname)
        ):
            return parts
    except ValueError:
        pass
    raise ConfigError(f"{place} does not give a whole URL. Use one such as https://api.openai.com/v1.")


def _header_value(value: str, place: str) -> str:
    if not _HEADER_VALUE.fullmatch(value.strip()):
        raise ConfigError(f"{place} holds a line break or a character outside ASCII. Copy it again.")
    return value.strip()
