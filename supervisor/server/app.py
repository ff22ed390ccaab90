"""The routes, and what surrounds them all."""

from collections.abc import Sequence

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute

from pepe.supervisor.channels.host import Office
from pepe.supervisor.server import webhooks
from pepe.supervisor.server.access.middleware import Access
from pepe.supervisor.server.chat import routes as chat
from pepe.supervisor.server.monitoring.metrics import metrics
from pepe.supervisor.server.monitoring.request_log import RequestLog
from pepe.supervisor.server.openapi import openapi
from pepe.supervisor.server.refusal import Refusal
from pepe.supervisor.server.site import Site, site_of
from pepe.supervisor.server.websocket.route import Sockets


async def health(request: Request) -> Response:
    draining = site_of(request).turns.draining
    return JSONResponse({"status": "draining" if draining else "ok"}, 503 if draining else 200)


def build(site: Site, office: Office, further: Sequence[Route] = ()) -> Starlette:
    app = Starlette(
        routes=[
            Route("/health", health),
            Route("/metrics", metrics),
            *chat.ROUTES,
            webhooks.ROUTE,
            Route("/openapi.json", openapi),
            WebSocketRoute("/socket/websocket", Sockets().connect),
            *further,
        ],
        middleware=[Middleware(RequestLog), Middleware(Access)],
        exception_handlers={
            Refusal: _refused,
            HTTPException: _unrouted,
            ClientDisconnect: _left,
            Exception: _broke,
        },
    )
    app.router.redirect_slashes = False
    app.state.site, app.state.office = site, office
    return app


async def _refused(request: Request, error: Exception) -> Response:
    assert isinstance(error, Refusal)
    return error.response()


async def _unrouted(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    code = "method_not_allowed" if error.status_code == 405 else "unknown_url"
    refusal = Refusal(error.status_code, code, f"There is no {request.method} {request.scope['path'][:200]} here.")
    refusal.headers |= error.headers or {}
    return refusal.response()


async def _left(request: Request, error: Exception) -> Response:
    return Response(status_code=499)


async def _broke(request: Request, error: Exception) -> Response:
    return Refusal(500, "internal_error", "Pepe met an internal error. Its log has the cause.").response()
