"""Inside a worker: a streamable HTTP server. The supervisor makes each request, and puts the secrets in."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio.to_thread
import httpx
import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from pepe.protocol.context import Context

# These describe one hop, and the supervisor's hop is another.
_OF_THE_HOP = ("host", "connection", "accept-encoding", "content-encoding", "content-length", "transfer-encoding")
_ADVICE = {
    401: "Check the header that holds its key",
    403: "Check the header that holds its key",
    404: "Check its URL, which must be a streamable HTTP endpoint",
    405: "Check its URL, which must be a streamable HTTP endpoint",
}


class RemoteServer(httpx2.AsyncBaseTransport):
    def __init__(self, ctx: Context) -> None:
        self.has_session = False
        self._ctx = ctx
        self._trouble = ""

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        self.has_session, settings = False, self._ctx.settings
        headers = {**settings["headers"], **{name: self._ctx.secret(name) for name in settings["secret_headers"]}}
        async with (
            httpx2.AsyncClient(transport=self, headers=headers, timeout=None, trust_env=False) as client,
            streamable_http_client(
                settings["url"],
                http_client=client,
                terminate_on_close=False,
                max_sse_event_size=None,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.method == "GET":
            # A stream that never ends cannot be buffered. This is how a server says that it offers none.
            return httpx2.Response(405)
        try:
            response = await anyio.to_thread.run_sync(self._send, request, await request.aread())
        except (httpx.HTTPError, OSError, RuntimeError, ValueError) as error:
            self._trouble = f"the server gave no answer. {str(error).removesuffix('.')}."
            raise httpx2.TransportError(str(error)) from error
        status = response.status_code
        self._trouble = ""
        if status in _ADVICE or status >= 500:
            advice = _ADVICE.get(status, "The fault is on its side: check that it is running, or try again later")
            self._trouble = f"the server answered HTTP {status}. {advice}."
        self.has_session = self.has_session or (response.is_success and MCP_SESSION_ID in response.headers)
        return httpx2.Response(status, headers=_end_to_end(response.headers.multi_items()), content=response.content)

    def has_failed(self) -> bool:
        return bool(self._trouble)

    def forget_trouble(self) -> None:
        self._trouble = ""

    def why(self, error: str) -> str:
        return f"{self._trouble or 'the server gave no usable answer.'} The client reports: {error}"

    def advice(self, text: str) -> str:
        return ""

    def _send(self, request: httpx2.Request, body: bytes) -> httpx.Response:
        headers = _end_to_end(request.headers.multi_items())
        # The call's deadline is the only one, and the SDK decides which redirects to follow.
        return self._ctx.http.request(
            request.method, str(request.url), headers=headers, content=body, timeout=None, follow_redirects=False
        )


def _end_to_end(headers: list[tuple[str, str]]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers if name.lower() not in _OF_THE_HOP]
