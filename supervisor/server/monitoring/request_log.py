"""The middleware that counts and logs each request. It reads none of a request's headers, query string or body."""

import json
import logging
import time
from contextlib import suppress
from typing import Any

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pepe.supervisor.server import webhooks
from pepe.supervisor.server.monitoring.instruments import Instruments
from pepe.supervisor.server.monitoring.reports import Monitoring
from pepe.supervisor.server.passes import pass_of
from pepe.supervisor.server.site import site_of

_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
_POLLED = ("/health", "/metrics")
_CLIENT_LEFT = 499

log = logging.getLogger("pepe.server")


class RequestLog:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        monitoring = site_of(HTTPConnection(scope)).services.plugins.health.monitor
        assert isinstance(monitoring, Monitoring)
        exchange = _Exchange(monitoring.instruments, scope, send)
        try:
            await self._app(scope, receive, exchange.send)
        except Exception:
            if exchange.status is None:
                exchange.status, exchange.code = 500, "internal_error"
            raise
        finally:
            exchange.end()


class _Exchange:
    def __init__(self, instruments: Instruments, scope: Scope, send: Send) -> None:
        self.status: int | None = None
        self.code: str | None = None
        self._run_id: str | None = None
        self._instruments = instruments
        self._scope = scope
        self._send = send
        self._began = time.perf_counter()

    async def send(self, message: Message) -> None:
        if self.status is None:
            self.status = {"websocket.accept": 101, "websocket.close": 403}.get(message["type"], message.get("status"))
            headers = message.get("headers", ())
            self._run_id = next((value.decode() for name, value in headers if name.lower() == b"x-request-id"), None)
            if self.status == 101:
                self._instruments.sockets.inc()
                self._count()
        elif self.status >= 400 and self.code is None:
            with suppress(ValueError, LookupError, TypeError):
                self.code = str(json.loads(message["body"])["error"]["code"])
        await self._send(message)

    def end(self) -> None:
        seconds, scope, status = time.perf_counter() - self._began, self._scope, self.status or _CLIENT_LEFT
        method, route = self._labels()
        if status == 101:
            self._instruments.sockets.dec()
        else:
            self._count()
            self._instruments.request_seconds.labels(method, route).observe(seconds)
        if self.code:
            self._instruments.refusals.labels(self.code).inc()
        # Webhooks are what the internet can reach.
        refused = status >= 400 and scope["path"].startswith(webhooks.PREFIX)
        flood = refused and not scope["app"].state.office.may_warn(None, "request")
        level = logging.DEBUG if flood or (route in _POLLED and status == 200) else logging.INFO
        if not log.isEnabledFor(level):
            return
        fields: dict[str, Any] = {"method": method, "path": scope["path"].partition("?")[0], "status": status}
        fields |= {"code": self.code, "run_id": self._run_id, "duration_ms": round(seconds * 1000, 1)}
        fields["client"] = scope["client"][0] if scope.get("client") else None
        with suppress(LookupError, AttributeError):  # it was refused before it had a pass, or needs none
            fields["token"] = pass_of(HTTPConnection(scope)).label
        log.log(level, "request", extra=fields)

    def _count(self) -> None:
        self._instruments.requests.labels(*self._labels(), self.status or _CLIENT_LEFT).inc()

    def _labels(self) -> tuple[str, str]:
        method = self._scope.get("method", "GET")
        return method if method in _METHODS else "other", getattr(self._scope.get("route"), "path", "other")
