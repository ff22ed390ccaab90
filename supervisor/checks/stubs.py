"""The whole network, as a plugin under test sees it."""

import json
from typing import Any

import httpx

from pepe.protocol.failures import NotGranted
from pepe.protocol.text import one_line
from pepe.supervisor.checks.cases import Stub
from pepe.supervisor.plugins.http import Http
from pepe.supervisor.plugins.terms import Terms


class StubbedNetwork(httpx.AsyncBaseTransport):
    """The first of `stubs` that matches answers. `unanswered` has a sentence for each request that none did."""

    def __init__(self) -> None:
        self.stubs: list[Stub] = []
        self.requests: list[httpx.Request] = []
        self.unanswered: list[str] = []

    def stand_in_for(self, http: Http) -> None:
        perform = http.perform

        async def watched(terms: Terms, request: dict[str, Any]) -> dict[str, Any]:
            # A refused request never gets as far as a transport, and the plugin may hide the error.
            try:
                return await perform(terms, request)
            except NotGranted as error:
                self.unanswered.append(f"a request was refused: {error}")
                raise

        http.stand_in, http.perform = self, watched  # type: ignore[method-assign]

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await request.aread()
        self.requests.append(request)
        near = [stub for stub in self.stubs if _same_address(stub, request)]
        for stub in near:
            if all(request.headers.get(name) == value for name, value in stub.request_headers.items()):
                return _reply(stub)
        but = " (its headers are not the request_headers of the stub for that URL)" if near else ""
        self.unanswered.append(f"no stub answers {one_line(f'{request.method} {request.url}', 300)}{but}")
        raise httpx.ConnectError("no stub answers this request", request=request)


def _same_address(stub: Stub, request: httpx.Request) -> bool:
    wanted, url = httpx.URL(stub.url), request.url
    return (
        (stub.method or request.method).upper() == request.method
        and (wanted.scheme, wanted.host, wanted.port, wanted.path) == (url.scheme, url.host, url.port, url.path)
        and set(wanted.params.multi_items()) <= set(url.params.multi_items())
    )


def _reply(stub: Stub) -> httpx.Response:
    as_json = "json_body" in stub.model_fields_set
    headers = httpx.Headers(stub.headers)
    headers.setdefault("Content-Type", "application/json" if as_json else "text/plain; charset=utf-8")
    body = json.dumps(stub.json_body) if as_json else stub.text
    return httpx.Response(stub.status, headers=headers, stream=httpx.ByteStream(body.encode()))
