"""An httpx client that connects only to addresses it has checked. Importing this module imports httpx."""

import asyncio
import functools
import ssl
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import zip_longest

import httpx

from pepe.supervisor.config.network import load_certificates
from pepe.supervisor.web.addresses import Address, AddressRule, Resolver, is_listed, is_public, literal, system_resolver
from pepe.supervisor.web.errors import PrivateAddress, WebError

_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; Pepe)", "Accept-Encoding": "gzip, deflate"}
_IDLE_SECONDS = 30
_IDLE_CONNECTIONS = 4
_SECONDS_BEFORE_NEXT_ADDRESS = 5
# The first row that fits is taken.
_CAUSES = (
    (httpx.TimeoutException, "the server took too long"),
    (httpx.ConnectError, "the connection could not be made"),
    (httpx.RemoteProtocolError, "the server's answer was cut short or is not valid HTTP"),
    ((httpx.InvalidURL, httpx.LocalProtocolError, ValueError), "the URL is not valid"),
    (Exception, "the connection broke"),
)
_loading = threading.Lock()


def guarded_client(
    *, hosts: Sequence[str] | None = None, allows: AddressRule = is_public, resolve: Resolver = system_resolver
) -> httpx.AsyncClient:
    """Every request raises WebError unless its host is in `hosts`, if given, and `allows` takes all its addresses.

    Send with `stream=True`, follow redirects through `next_request` and read with `body.read`: httpx's own ways of
    doing these have no bound on size.
    """
    transport = GuardedTransport(hosts, allows, resolve)
    # A proxy from the environment would resolve the name itself, unchecked.
    return httpx.AsyncClient(transport=transport, trust_env=False, headers=_HEADERS, timeout=_IDLE_SECONDS)


@contextmanager
def in_our_words() -> Iterator[None]:
    """Turn httpx's errors, whose messages can quote the server, into WebError."""
    try:
        yield
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        cause = _tls_cause(error) or next(cause for kind, cause in _CAUSES if isinstance(error, kind))
        raise WebError(cause) from error


def _tls_cause(error: BaseException | None) -> str | None:
    while error is not None:
        if isinstance(error, ssl.SSLCertVerificationError):
            return "the server's certificate is expired, for another name, or from an unknown authority"
        if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLWantReadError):
            return "the secure connection failed"
        error = error.__cause__ or error.__context__
    return None


class GuardedTransport(httpx.AsyncBaseTransport):
    """Keeps connections alive only with `one_origin`, the caller's promise to send it requests for no other."""

    def __init__(
        self, hosts: Sequence[str] | None, allows: AddressRule, resolve: Resolver, *, one_origin: bool = False
    ) -> None:
        self._keep_alive = one_origin
        self._hosts = hosts
        self._allows = allows
        self._resolve = resolve
        self._by_scheme: dict[str, httpx.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            async with asyncio.timeout(request.extensions.get("timeout", {}).get("connect")):
                *earlier, last = await self._checked_addresses(request.url)
        except TimeoutError:
            raise httpx.ConnectTimeout("the lookup took too long") from None
        if not self._keep_alive:
            request.headers["Connection"] = "close"
        transport = await self._transport(request.url.scheme)
        for address in earlier:
            with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return await transport.handle_async_request(_pinned(request, address, hurry=True))
        return await transport.handle_async_request(_pinned(request, last, hurry=False))

    async def aclose(self) -> None:
        for transport in self._by_scheme.values():
            await transport.aclose()

    async def _checked_addresses(self, url: httpx.URL) -> list[Address]:
        host = url.raw_host.decode()
        if url.scheme not in ("http", "https"):
            raise WebError("only http and https URLs can be fetched")
        if not host or (url.port is not None and not 0 < url.port < 65536):
            raise WebError("the URL is not valid")
        # Before the lookup, which would itself carry a name out.
        if self._hosts is not None and not is_listed(host, self._hosts):
            raise WebError(f"the host is not among those allowed ({', '.join(self._hosts) or 'none'})")
        found: Sequence[Address] = ()
        with suppress(OSError, UnicodeError):
            found = [spelled] if (spelled := literal(host)) is not None else await self._resolve(host)
        if not found:
            raise WebError("the host's name could not be resolved")
        if not all(map(self._allows, found)):
            raise PrivateAddress("the host has a private address, and only public ones can be reached")
        # Families take turns, so that a machine with broken IPv6 soon tries IPv4.
        first = [address for address in found if address.version == found[0].version]
        second = [address for address in found if address.version != found[0].version]
        return list(dict.fromkeys(address for pair in zip_longest(first, second) for address in pair if address))

    async def _transport(self, scheme: str) -> httpx.AsyncHTTPTransport:
        if scheme not in self._by_scheme:
            context = await tls_for(scheme)
            # The pool knows only addresses: a kept connection, verified for one name, would serve another.
            limits = httpx.Limits(max_keepalive_connections=_IDLE_CONNECTIONS if self._keep_alive else 0)
            self._by_scheme.setdefault(scheme, httpx.AsyncHTTPTransport(verify=context, limits=limits))
        return self._by_scheme[scheme]


def _pinned(request: httpx.Request, address: Address, *, hurry: bool) -> httpx.Request:
    """The request sent to that address. The Host header and the name that the certificate must have stay."""
    extensions = {**request.extensions, "sni_hostname": request.url.raw_host.decode().removesuffix(".")}
    if hurry:
        timeout = extensions.get("timeout", {})
        connect = min(timeout.get("connect") or _SECONDS_BEFORE_NEXT_ADDRESS, _SECONDS_BEFORE_NEXT_ADDRESS)
        extensions["timeout"] = {**timeout, "connect": connect}
    url = request.url.copy_with(host=str(address))
    return httpx.Request(request.method, url, headers=request.headers, stream=request.stream, extensions=extensions)


async def tls_for(scheme: str) -> ssl.SSLContext:
    """Given no context, httpx would load every certificate even for plain http. An empty one trusts nobody."""
    if scheme == "https":
        return await asyncio.to_thread(trusted_certificates)
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def trusted_certificates() -> ssl.SSLContext:
    with _loading:
        return _load_certificates()


@functools.cache
def _load_certificates() -> ssl.SSLContext:
    try:
        return load_certificates()
    except OSError as error:
        raise WebError("the trusted certificates could not be loaded; check SSL_CERT_FILE and SSL_CERT_DIR") from error
