"""A worker's HTTP request: from untrusted fields to one that is safe to send."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import httpx

from pepe.supervisor.web.addresses import is_listed

Headers = list[tuple[bytes, bytes]]

LONGEST_SECONDS = 300
HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"}

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY")
_WEBDAV_METHODS = ("PROPFIND", "PROPPATCH", "MKCOL", "MKCALENDAR", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH")
_PORTS = {"http": 80, "https": 443}
_HEADER_COUNT = 100
_HEADER_BYTES = 65_536
_HOST = re.compile(rb"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63}){0,30}\.?|[0-9a-f:.]{2,45}", re.IGNORECASE)
_NAME = re.compile(rb"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
_FRAMING = {b"content-length", b"expect", b"accept-encoding", b"http2-settings"}
# A front server may route by any of these, and so to a site that was not granted.
_ROUTING = {
    b"host",
    b"forwarded",
    b"x-host",
    b"x-forwarded-host",
    b"x-forwarded-server",
    b"x-original-host",
    b"x-http-host-override",
}
_NEVER_PASSED = HOP_BY_HOP | _FRAMING | _ROUTING


class BadRequest(Exception):
    """`failure` names the exception of httpx that the plugin meets."""

    def __init__(self, message: str, failure: str = "LocalProtocolError") -> None:
        super().__init__(message)
        self.failure = failure


@dataclass(frozen=True)
class Outgoing:
    method: str
    url: httpx.URL
    headers: Headers
    body: bytes
    timeout: dict[str, float]

    @classmethod
    def checked(cls, fields: dict[str, Any]) -> "Outgoing":
        """Raises BadRequest."""
        method, body = fields.get("method"), fields.get("body", b"")
        if method not in _METHODS + _WEBDAV_METHODS:
            raise BadRequest(f"the method must be one of {', '.join(_METHODS)}, or of WebDAV")
        if not isinstance(body, bytes):
            raise BadRequest("the body must be bytes")
        url, headers = _url(fields.get("url")), _headers(fields.get("headers", []))
        return cls(str(method), url, headers, body, _timeout(fields.get("timeout", {})))

    @property
    def place(self) -> str:
        """The host as a grant would name it, with the port unless that is the usual one."""
        host = self.url.raw_host.decode().removesuffix(".")
        return (f"[{host}]" if ":" in host else host) + (f":{self.url.port}" if self.url.port else "")

    def goes_to(self, hosts: Sequence[str]) -> bool:
        """Whether a grant's list names this request's host. An entry without a port covers every port."""
        port = self.url.port or _PORTS[self.url.scheme]
        names = []
        for entry in hosts:
            name, _, digits = entry.rpartition(":")
            if not (name and digits.isdecimal()):
                names.append(entry)
            elif int(digits) == port:
                names.append(name)
        return is_listed(self.url.raw_host.decode(), names)

    def for_httpx(self) -> httpx.Request:
        # A part of a compressed body could not be unpacked.
        partial = any(name.lower() == b"range" for name, _ in self.headers)
        headers = [*self.headers, (b"Accept-Encoding", b"identity" if partial else b"gzip, deflate")]
        extensions = {"timeout": self.timeout}
        return httpx.Request(self.method, self.url, headers=headers, content=self.body, extensions=extensions)


def plain_name(header: bytes) -> bytes:
    """A header's name as a server may read it: gateways take `_` for `-`."""
    return header.lower().replace(b"_", b"-")


def _url(text: Any) -> httpx.URL:
    try:
        url = httpx.URL(text if isinstance(text, str) else "").copy_with(userinfo=b"", fragment=None)
        valid = _HOST.fullmatch(url.raw_host) and url.host and (url.port is None or 0 < url.port < 65536)
    except (httpx.InvalidURL, ValueError):
        raise BadRequest("the URL is not valid") from None
    if url.scheme not in _PORTS:
        raise BadRequest("the URL must start with http:// or https://", "UnsupportedProtocol")
    if not valid:
        raise BadRequest("the URL's host or port is not valid")
    return url


def _headers(pairs: Any) -> Headers:
    if not isinstance(pairs, list) or len(pairs) > _HEADER_COUNT:
        raise BadRequest(f"the headers must be a list of up to {_HEADER_COUNT} pairs")
    if not all(isinstance(pair, list | tuple) and [*map(type, pair)] == [bytes, bytes] for pair in pairs):
        raise BadRequest("each header must be a name and a value, both as bytes")
    if sum(len(name) + len(value) for name, value in pairs) > _HEADER_BYTES:
        raise BadRequest(f"the headers are over the limit of {_HEADER_BYTES // 1024} KiB")
    if any(not _NAME.fullmatch(name) or _CONTROL.search(value) for name, value in pairs):
        raise BadRequest("a header holds a character that HTTP does not allow")
    return [
        (name, value.strip())
        for name, value in pairs
        if plain_name(name) not in _NEVER_PASSED and not plain_name(name).startswith(b"proxy-")
    ]


def _timeout(asked: Any) -> dict[str, float]:
    if not isinstance(asked, dict):
        raise BadRequest("the timeout must be a map")
    timeout = {}
    for step in ("connect", "read", "write", "pool"):
        seconds = LONGEST_SECONDS if asked.get(step) is None else asked[step]
        if type(seconds) not in (int, float) or not seconds >= 0:
            raise BadRequest("a timeout must be None or a number of seconds")
        timeout[step] = min(seconds, LONGEST_SECONDS)
    return timeout
