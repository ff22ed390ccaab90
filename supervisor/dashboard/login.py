"""Logging in and out."""

import asyncio
import logging

from starlette.responses import RedirectResponse, Response

from pepe.supervisor.dashboard.rendering import url
from pepe.supervisor.dashboard.routing import Endpoint, cookie_name, own_page, post
from pepe.supervisor.dashboard.sections import ROOT
from pepe.supervisor.dashboard.throttle import Throttle
from pepe.supervisor.dashboard.visit import Visit
from pepe.supervisor.tokens import logins

log = logging.getLogger("pepe.server")


async def show(visit: Visit) -> Response:
    """A link is used up only by the form that this page sends, so a preview of it does no harm."""
    going_to = own_page(visit.query.get("next", ""))
    if visit.logged_in:
        await logins.take_link(visit.services.database, visit.query.get("code", ""))
        return RedirectResponse(going_to, 303)
    return _page(visit, going_to, code=visit.query.get("code", ""))


async def log_in(visit: Visit) -> Response:
    database, config, going_to = visit.services.database, visit.config, own_page(visit.value("next"))
    client, throttle = visit.request.client.host if visit.request.client else "", visit.memory.part(Throttle)
    if code := visit.value("code"):
        if not await logins.take_link(database, code):
            return _refused(visit, client, 401, "That link has been used, or is older than 15 minutes.")
    elif seconds := throttle.attempt(client):
        response = _refused(visit, client, 429, f"Too many attempts. Try again in {seconds} s, or use a link.")
        response.headers["Retry-After"] = str(seconds)
        return response
    elif await asyncio.to_thread(logins.is_password, config, visit.value("password")):
        throttle.succeeded(client)
    else:
        return _refused(visit, client, 401, "That is not the password.")
    log.info("logged in", extra={"client": client})
    response, secure = RedirectResponse(going_to, 303), visit.request.headers.get("origin", "").startswith("https:")
    secret, seconds = await logins.log_in(database, config), logins.BROWSER_SECONDS
    name = cookie_name(visit.site)
    response.set_cookie(name, secret, seconds, path=ROOT, secure=secure, httponly=True, samesite="strict")
    return response


async def log_out(visit: Visit) -> Response:
    await logins.log_out(visit.services.database, visit.config, visit.secret)
    response = RedirectResponse(url("login"), 303)
    response.delete_cookie(cookie_name(visit.site), ROOT)
    return response


def _refused(visit: Visit, client: str, status: int, said: str) -> Response:
    log.warning("login refused", extra={"client": client, "status": status})
    return _page(visit, own_page(visit.value("next")), status=status, problem=said)


def _page(visit: Visit, going_to: str, *, code: str = "", status: int = 200, problem: str = "") -> Response:
    has_password = visit.config.document.dashboard.password_hash is not None
    return visit.page("login.html", status, code=code, next=going_to, problem=problem, has_password=has_password)


ROUTES = (
    Endpoint("GET", "/login", show, public=True),
    Endpoint("POST", "/login", log_in, public=True),
    post("/logout", log_out),
)
