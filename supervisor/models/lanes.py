"""What a connection to a provider is, however it is made, and its failures in our words."""

import os
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from pepe.supervisor.models.faults import Disconnected, Fault, Kind

CONNECT_SECONDS = 10
IDLE_SECONDS = 90
# A kept connection that breaks this soon was closed already. Any later, a model may have run, and may be billed.
STALE_SECONDS = 2


@dataclass(frozen=True)
class Exchange:
    """`target` is the path with its query. `delivered` is told True once the whole request has left."""

    target: str
    headers: Mapping[str, str]
    body: bytes | None
    delivered: Callable[[bool], None]


@dataclass(frozen=True)
class Response:
    """Header names are in lower case."""

    status: int
    headers: Mapping[str, str]
    chunks: AsyncIterator[bytes]


class Lane(Protocol):
    """One request at a time to one server. It and its chunks raise Fault."""

    async def send(self, exchange: Exchange) -> Response: ...

    async def finish(self) -> bool:
        """Done with the response. Whether the lane can take another request."""

    async def close(self) -> None: ...


def unreachable(error: BaseException, server: str) -> Fault:
    root = _root(error)
    if isinstance(root, ssl.SSLCertVerificationError):
        advice = "For a private authority, name its certificate in SSL_CERT_FILE."
        return Fault(Kind.REFUSED, f"the certificate of {server} is not trusted: {root.verify_message}", advice)
    detail = f"no answer in {CONNECT_SECONDS} s" if isinstance(error, TimeoutError) else _detail(error)
    return Fault(Kind.OUTAGE, f"cannot reach {server}: {detail}", "Is the server running, and its base_url right?")


def broken(error: BaseException) -> Fault:
    return Disconnected(Kind.OUTAGE, f"the connection broke: {_detail(error)}")


def _root(error: BaseException) -> BaseException:
    while (cause := error.__cause__ or error.__context__) and not isinstance(error, ssl.SSLError):
        error = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause
    return error


def _detail(error: BaseException) -> str:
    root = error if isinstance(error, ConnectionError) else _root(error)
    if isinstance(root, ConnectionError) and root.errno:
        return os.strerror(root.errno)
    return str(error) or type(root).__name__
