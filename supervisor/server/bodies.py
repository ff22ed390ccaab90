"""Reading a request's body within the limits on its size, its pace, and all bodies together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import Request

from pepe.protocol.limits import MIB
from pepe.supervisor.config.server_schema import ServerEntry
from pepe.supervisor.server.admission import Shares
from pepe.supervisor.server.refusal import Refusal

_LARGEST_AT_ONCE = 10
_LEAST_AT_ONCE = 200 * MIB
_SLOWEST_BYTES_A_SECOND = 16 * 1024


class Bodies:
    def __init__(self) -> None:
        self._held = Shares()

    @asynccontextmanager
    async def read(self, request: Request, limits: ServerEntry, tenant: str) -> AsyncIterator[bytes]:
        """It counts against the tenant until the block ends. Raises Refusal, or ClientDisconnect."""
        parts: list[bytes] = []
        most, size, patience = limits.max_body_mb * MIB, 0, limits.client_timeout_ms / 1000
        try:
            if int(request.headers.get("content-length", 0)) > most:
                raise _too_large(limits)
            try:
                began = asyncio.get_running_loop().time()
                async with asyncio.timeout(patience) as timer:
                    async for part in request.stream():
                        if size + len(part) > most:
                            raise _too_large(limits)
                        self._take(tenant, len(part), max(most * _LARGEST_AT_ONCE, _LEAST_AT_ONCE))
                        size += len(part)
                        parts.append(part)
                        if not timer.expired():
                            timer.reschedule(began + patience + size / _SLOWEST_BYTES_A_SECOND)
            except TimeoutError:
                raise Refusal(408, "request_timeout", "The request's body came too slowly.") from None
            body = b"".join(parts)
            parts.clear()
            yield body
        finally:
            self._held.change(tenant, -size)

    def _take(self, tenant: str, size: int, limit: int) -> None:
        if not self._held.has_room(tenant, size, limit):
            said = "The server is holding all the request data it can. Try again."
            raise Refusal(429, "too_much_data", said, retry_after=1)
        self._held.change(tenant, size)


def _too_large(limits: ServerEntry) -> Refusal:
    return Refusal(413, "request_too_large", f"The request's body is over the limit of {limits.max_body_mb} MiB.")
