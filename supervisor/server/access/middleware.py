"""The middleware that every request passes: it finds the token, applies the rules, and speaks CORS."""

import base64
import logging
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qsl, urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pepe.supervisor.server import webhooks
from pepe.supervisor.server.access import rules
from pepe.supervisor.server.passes import SCOPE_KEY
from pepe.supervisor.server.refusal import Refusal
from pepe.supervisor.server.site import site_of

PUBLIC_PATHS = frozenset({"/health", "/", "/dashboard"})
SELF_VERIFYING = (webhooks.PREFIX, "/dashboard/")
"""All else is denied by default, whether or not it has a route."""

_PHOENIX = "phoenix"
_PHOENIX_TOKEN = "base64url.bearer.phx."

log = logging.getLogger("pepe.server")


class Access:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection, answer = HTTPConnection(scope), self._app
        secret, listed = _bearer(connection), False
        if scope["type"] == "websocket":
            secret = _take_socket_token(scope) or secret
            if _PHOENIX in scope["subprotocols"]:
                send = partial(_accepting_phoenix, send)
        elif "origin" in connection.headers:
            server = site_of(connection).services.file.current().document.server
            if listed := rules.is_listed_origin(connection, server):
                send = partial(_sharing, send, connection.headers["origin"])
        try:
            if scope.get("method") == "OPTIONS" and "access-control-request-method" in connection.headers:
                answer = _preflight(connection, listed)
            elif scope["type"] != "http" or not _needs_no_pass(scope["path"]):
                scope[SCOPE_KEY] = rules.admit(connection, secret)
        except Refusal as refusal:
            log.debug("access refused", extra={"code": refusal.code, "reason": str(refusal)})
            answer = refusal.response()
        await answer(scope, receive, send)


def _needs_no_pass(path: str) -> bool:
    return path in PUBLIC_PATHS or path.startswith(SELF_VERIFYING)


def _bearer(connection: HTTPConnection) -> str | None:
    scheme, _, secret = connection.headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


def _take_socket_token(scope: Scope) -> str | None:
    """A browser's WebSocket can send no header. The token is taken out, since uvicorn logs the query."""
    query = parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True)
    found = [value for name, value in query if name == "token"]
    scope["query_string"] = urlencode([pair for pair in query if pair[0] != "token"]).encode()
    offered = [name.strip() for names in scope.get("subprotocols", ()) for name in names.split(",")]
    scope["subprotocols"] = [name for name in offered if not name.startswith(_PHOENIX_TOKEN)]
    for name in offered:
        if name.startswith(_PHOENIX_TOKEN):
            with suppress(ValueError):
                found.append(base64.urlsafe_b64decode(name.removeprefix(_PHOENIX_TOKEN) + "==").decode())
    return next(filter(None, found), None)


async def _accepting_phoenix(send: Send, message: Message) -> None:
    """A browser drops a connection on which none of the subprotocols that it offered is chosen."""
    if message["type"] == "websocket.accept":
        message["subprotocol"] = message.get("subprotocol") or _PHOENIX
    await send(message)


async def _sharing(send: Send, origin: str, message: Message) -> None:
    if message["type"] == "http.response.start":
        headers = MutableHeaders(scope=message)
        headers["Access-Control-Allow-Origin"] = origin
        headers["Access-Control-Expose-Headers"] = "*"
        headers.add_vary_header("Origin")
    await send(message)


def _preflight(connection: HTTPConnection, listed: bool) -> Response:
    """A browser sends it without the token."""
    if not listed:
        raise rules.unlisted_origin(connection)
    allowed = {
        "Access-Control-Allow-Methods": "GET, POST",
        # By name, since a wildcard leaves out Authorization.
        "Access-Control-Allow-Headers": connection.headers.get("access-control-request-headers", ""),
        "Access-Control-Max-Age": "600",
    }
    return Response(status_code=204, headers=allowed)
