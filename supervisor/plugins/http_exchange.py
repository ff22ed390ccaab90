"""One request of a plugin, from the check of its host to the masked reply."""

import asyncio
import gzip
import shlex
from contextlib import aclosing
from typing import Any

import httpx

from pepe.protocol.failures import NotGranted
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.plugins.http_masking import mask
from pepe.supervisor.plugins.http_request import HOP_BY_HOP, LONGEST_SECONDS, BadRequest, Headers, Outgoing
from pepe.supervisor.plugins.http_secrets import with_secrets
from pepe.supervisor.plugins.terms import Terms
from pepe.supervisor.web import body
from pepe.supervisor.web.addresses import is_public, literal
from pepe.supervisor.web.client import in_our_words
from pepe.supervisor.web.connections import Connections
from pepe.supervisor.web.errors import BadCompression, PrivateAddress, TooLarge, WebError

# What the plugin meets, by the error or its cause. The first row that fits is taken.
_FAILURES: tuple[tuple[type[Exception], type[httpx.RequestError]], ...] = (
    *((kind, kind) for kind in (httpx.ConnectTimeout, httpx.ReadTimeout, httpx.WriteTimeout, httpx.PoolTimeout)),
    *((kind, kind) for kind in (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)),
    (httpx.LocalProtocolError, httpx.LocalProtocolError),
    (TooLarge, httpx.ReadError),
    (BadCompression, httpx.DecodingError),
    (Exception, httpx.ConnectError),
)


async def exchange(
    terms: Terms,
    fields: dict[str, Any],
    secrets: Secrets,
    connections: Connections,
    stand_in: httpx.AsyncBaseTransport | None,
) -> dict[str, Any]:
    try:
        request = Outgoing.checked(fields)
    except BadRequest as error:
        return {"failure": error.failure, "message": f"The request cannot be sent: {error}."}
    place, private = request.place, request.goes_to(terms.grants.private_hosts)
    grant = f"pepe plugin grant {terms.plugin}"
    # Before the lookup, which would itself carry a name out.
    if not private and not request.goes_to(terms.grants.hosts):
        flag = "--private-host" if _is_plainly_private(request.url.raw_host.decode()) else "--host"
        raise NotGranted(f"The host {place} is not granted: {grant} {flag} {shlex.quote(place)}")
    request, masked = await with_secrets(request, terms, secrets)
    try:
        async with (
            asyncio.timeout(LONGEST_SECONDS),
            connections.to(request.url, owner=terms.plugin, private=private) as transport,
        ):
            status, headers, data = await _send(request, stand_in or transport)
        if masked:
            headers, data = await asyncio.to_thread(_masked, status, headers, data, masked)
    except PrivateAddress:
        remedy = f"{grant} --private-host {shlex.quote(place)}"
        raise NotGranted(f"The host {place} has a private address, which needs its own grant: {remedy}") from None
    except TimeoutError:
        return {"failure": "ReadTimeout", "message": f"The request to {place} took over {LONGEST_SECONDS} s."}
    except WebError as error:
        # A WebError quotes neither the request nor the server, so it has no secret to mask.
        failure = next(to for kind, to in _FAILURES if isinstance(error, kind) or isinstance(error.__cause__, kind))
        return {"failure": failure.__name__, "message": f"The request to {place} failed: {error}."}
    if request.method != "HEAD":
        # The length as sent would tell that of a masked secret.
        headers = [pair for pair in headers if pair[0].lower() != b"content-length"]
        headers.append((b"Content-Length", b"%d" % len(data)))
    return {"status": status, "headers": headers, "body": data}


def _is_plainly_private(host: str) -> bool:
    """As far as can be told without a lookup."""
    if (address := literal(host)) is not None:
        return not is_public(address)
    return host.lower().removesuffix(".").rpartition(".")[2] == "localhost"


async def _send(request: Outgoing, transport: httpx.AsyncBaseTransport) -> tuple[int, Headers, bytes]:
    with in_our_words():
        async with aclosing(await transport.handle_async_request(request.for_httpx())) as response:
            bodiless = request.method == "HEAD" or response.status_code in (204, 304)
            data = await (response.aread() if bodiless else body.read(response))
    dropped = {*HOP_BY_HOP, b"content-encoding"}
    return response.status_code, [pair for pair in response.headers.raw if pair[0].lower() not in dropped], data


def _masked(status: int, headers: Headers, data: bytes, placeholders: dict[str, str]) -> tuple[Headers, bytes]:
    headers = [(mask(name, placeholders), mask(value, placeholders)) for name, value in headers]
    # A gzip file is no content encoding, but the plugin could unpack it just as well. A range of one cannot be checked.
    if data.startswith(body.GZIP_MAGIC) and status != httpx.codes.PARTIAL_CONTENT:
        plain = body.unpack(data)
        return headers, data if (clean := mask(plain, placeholders)) == plain else gzip.compress(clean, 1)
    return headers, mask(data, placeholders)
