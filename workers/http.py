"""Inside a worker: httpx clients whose requests the supervisor makes. Each hop of a redirect is a request."""

import asyncio
from collections.abc import Callable
from typing import Any, Self

import httpx

Ask = Callable[[dict[str, Any]], Any]

_SECONDS = 30


def client(ask: Ask) -> httpx.Client:
    return _Client(transport=_Transport(ask), timeout=_SECONDS, trust_env=False)


def async_client(ask: Ask) -> httpx.AsyncClient:
    return _AsyncClient(transport=_Transport(ask), timeout=_SECONDS, trust_env=False)


class _Transport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return self._exchange(request, request.read())

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        return await asyncio.to_thread(self._exchange, request, await request.aread())

    def _exchange(self, request: httpx.Request, body: bytes) -> httpx.Response:
        fields = {"method": request.method, "url": str(request.url), "headers": request.headers.raw, "body": body}
        reply = self._ask({**fields, "timeout": request.extensions.get("timeout", {})})
        if "failure" in reply:
            raise getattr(httpx, reply["failure"])(reply["message"], request=request)
        headers = [(name, value) for name, value in reply["headers"]]
        return httpx.Response(reply["status"], headers=headers, stream=httpx.ByteStream(reply["body"]))


# One client serves all of a worker's calls and owns no connection, so `with ctx.http:` must not use it up.
class _Client(httpx.Client):
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object, **named: object) -> None:
        pass

    def close(self) -> None:
        pass


class _AsyncClient(httpx.AsyncClient):
    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object, **named: object) -> None:
        pass

    async def aclose(self) -> None:
        pass
