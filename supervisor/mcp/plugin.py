"""Inside a worker: the SDK's client for one server. Only this process ever parses what the server sends."""

import os
import sys
from contextlib import ExitStack, suppress
from typing import Any, NoReturn

from anyio.from_thread import start_blocking_portal
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import Implementation, Tool

from pepe.protocol.context import Context
from pepe.protocol.description import Description
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.text import one_line
from pepe.protocol.tools import MCP_ERROR, MCP_OK
from pepe.workers.plugin import ServerFailed

from .denials import with_advice
from .local_server import LocalServer
from .offering import offer
from .remote_server import RemoteServer
from .results import as_text

_PAGES = 200


class Bridge:
    """Its event loop has a thread of its own, so that the server is also heard between calls."""

    def start(self, ctx: Context) -> Description:
        self._name: str = ctx.settings["server"]
        self._server = RemoteServer(ctx) if "url" in ctx.settings else LocalServer(ctx)
        self._lifelong, self._connection = ExitStack(), ExitStack()
        self._portal = self._lifelong.enter_context(start_blocking_portal())
        self._client: Client | None = None
        self._mode = "auto"
        self._connect()
        return self._description

    def call(self, tool: str, arguments: dict[str, Any]) -> str:
        if not self._is_connected():
            self._connect()
        if tool not in self._their_names:
            raise PluginFailure(
                Reason.MISSING, f"the server no longer has this tool; see `pepe mcp tools {self._name}`"
            )
        assert self._client
        self._server.forget_trouble()
        try:
            # The session's own method: the client's sends a call again in some cases.
            result = self._portal.call(self._client.session.call_tool, self._their_names[tool], arguments)
        except MCPError as error:
            if isinstance(error, ConnectionClosedError | SessionNotFoundError) or self._server.has_failed():
                self._lose(error)
            return MCP_ERROR + error.message
        text = as_text(result.model_dump(by_alias=True, mode="json", exclude_none=True))
        return MCP_ERROR + with_advice(text, self._server.advice(text)) if result.is_error else MCP_OK + text

    def _is_connected(self) -> bool:
        if self._client is None:
            return False
        if isinstance(self._server, LocalServer):
            return not self._server.has_failed()
        if self._server.has_session:
            # Asked first, so that a server that has restarted never has to be sent a call twice.
            try:
                self._portal.call(self._client.session.send_ping)
            except MCPError as error:
                return not (isinstance(error, SessionNotFoundError) or self._server.has_failed())
        return True

    def _connect(self) -> None:
        self._disconnect()
        try:
            client = Client(
                self._server.transport(),
                mode=self._mode,
                client_info=Implementation(name="pepe", version="1"),
                cache=None,
                validate_tool_results=False,
            )
            self._connection.enter_context(self._portal.wrap_async_context_manager(client))
            tools = self._portal.call(_all_tools, client)
        except Exception as error:
            self._disconnect()
            cause = _innermost(error)
            if self._mode == "auto" and isinstance(self._server, LocalServer) and isinstance(cause, MCPError):
                # Some older servers exit when asked which protocol versions they speak.
                self._mode = "legacy"
                return self._connect()
            raise ServerFailed(self._server.why(_words(cause))) from None
        self._client = client
        listed = [(tool.name, tool.description or tool.title or "", tool.input_schema) for tool in tools]
        self._description, self._their_names = offer(self._name, listed)
        return None

    def _disconnect(self) -> None:
        self._client = None
        # Whatever ended the connection is raised again as it closes.
        with suppress(Exception):
            self._connection.close()

    def _lose(self, error: MCPError) -> NoReturn:
        why = self._server.why(_words(error))
        if isinstance(self._server, RemoteServer):
            raise ServerFailed(why) from None
        # The server's crash is the worker's: the supervisor records it as one, and ends what the server left running.
        print(f"pepe: {why}", file=sys.stderr, flush=True)
        os._exit(1)


async def _all_tools(client: Client) -> list[Tool]:
    tools: list[Tool] = []
    cursor = None
    for _ in range(_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise ValueError(f"its list of tools had not ended after {_PAGES} pages")


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _words(error: BaseException) -> str:
    return one_line(str(error) or type(error).__name__, 300)
