"""What every request passes: the host, the login, the origin and the CSRF token. No route is made another way."""

import asyncio
import hashlib
import hmac
import inspect
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from urllib.parse import parse_qsl

from starlette.datastructures import FormData
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from pepe.protocol.errors import PepeError, UsageError
from pepe.supervisor.dashboard.rendering import url
from pepe.supervisor.dashboard.sections import ROOT
from pepe.supervisor.dashboard.visit import Memory, NotFound, Visit
from pepe.supervisor.server.access import rules
from pepe.supervisor.server.refusal import Refusal
from pepe.supervisor.server.site import Site, site_of

Handler = Callable[[Visit], Response] | Callable[[Visit], Awaitable[Response]]

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_MOST_FIELDS = 5000
_ANOTHER_SITE = "That request came from another site, so nothing was done."

log = logging.getLogger("pepe.server")


@dataclass(frozen=True)
class Endpoint:
    """A handler that is not a coroutine function runs in a thread. A `public` one needs no login."""

    method: str
    path: str
    handler: Handler
    public: bool = False

    def route(self, memory: Memory) -> Route:
        async def answer(request: Request) -> Response:
            visit = Visit(request, memory, request.cookies.get(cookie_name(site_of(request)), ""))
            try:
                response = await self._answer(visit)
            except ClientDisconnect:
                raise
            except Exception as error:
                response = _failed(visit, error)
            for name, value in HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return Route(ROOT + self.path, answer, methods=[self.method])

    async def _answer(self, visit: Visit) -> Response:
        request, posting = visit.request, self.method == "POST"
        rules.check_host(request, visit.config.document.server)
        if not visit.config.document.dashboard.enabled:
            raise Refusal(404, "dashboard_disabled", "The dashboard is turned off, by dashboard.enabled in the config.")
        if not (self.public or visit.logged_in):
            if posting or "x-live" in request.headers:
                raise Refusal(401, "login_required", "You are logged out, so nothing was done. Log in, and go back.")
            return RedirectResponse(url("login", next=f"{request.url.path}?{request.url.query}".rstrip("?")), 303)
        if not self.public:
            _check_not_embedded(request)
        if posting:
            _check_origin(request)
            visit = replace(visit, posted=await _form(visit, public=self.public))
            if not (self.public or hmac.compare_digest(visit.value("csrf").encode(), visit.csrf.encode())):
                raise Refusal(403, "csrf", "That form is from an earlier login, so nothing was done. Reload its page.")
        if inspect.iscoroutinefunction(self.handler):
            response: Response = await self.handler(visit)
            return response
        found = await asyncio.to_thread(self.handler, visit)
        assert isinstance(found, Response)
        return found


def get(path: str, handler: Handler) -> Endpoint:
    """It must change nothing."""
    return Endpoint("GET", path, handler)


def post(path: str, handler: Handler) -> Endpoint:
    return Endpoint("POST", path, handler)


def cookie_name(site: Site) -> str:
    """Cookies know no ports, so two homes on one machine would otherwise log each other out."""
    return f"pepe_{hashlib.sha256(bytes(site.services.file.home.root)).hexdigest()[:8]}"


def own_page(path: str) -> str:
    """For a path that a request names. Any but one of ours gives the front page."""
    return path if path.startswith(f"{ROOT}/") and path.isprintable() else url("")


def _check_origin(request: Request) -> None:
    """Another port of this host counts as another origin."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    own = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not (site == "same-origin" or (site is None and own)):
        raise Refusal(403, "csrf", _ANOTHER_SITE)


def _check_not_embedded(request: Request) -> None:
    """The cookie also goes with what a page on another port or subdomain loads, and some pages call plugins."""
    headers = request.headers
    followed = headers.get("sec-fetch-dest") == "document" and "sec-purpose" not in headers
    if headers.get("sec-fetch-site") in ("same-site", "cross-site") and not followed:
        raise Refusal(403, "csrf", _ANOTHER_SITE)


async def _form(visit: Visit, *, public: bool) -> FormData:
    limits = visit.config.document.server
    limits = limits.model_copy(update={"max_body_mb": 1}) if public else limits
    async with visit.site.bodies.read(visit.request, limits, f"{ROOT} {public}") as body:
        try:
            pairs = await asyncio.to_thread(parse_qsl, body.decode(), True, max_num_fields=_MOST_FIELDS)
        except ValueError:
            raise Refusal(400, "invalid_form", "The form could not be read.") from None
    return FormData(list(pairs))


def _failed(visit: Visit, error: Exception) -> Response:
    if not isinstance(error, PepeError):
        log.error("internal error", exc_info=error)
    kinds = ((NotFound, 404), (UsageError, 400), (Exception, 500))
    status = (
        error.status if isinstance(error, Refusal) else next(code for kind, code in kinds if isinstance(error, kind))
    )
    try:
        inside = visit.logged_in and not (isinstance(error, Refusal) and status in (403, 404))
    except PepeError:
        inside = False
    # The rest can name paths and settings, which are for the operator.
    told = isinstance(error, Refusal) or (inside and isinstance(error, PepeError))
    said = visit.services.secrets.mask(str(error)) if told else "Pepe met an error. Its log has the cause."
    back = own_page("/" + visit.request.headers.get("referer", "").partition("://")[2].partition("/")[2])
    response = visit.page("error.html", status, said=said, code=status, inside=inside, back=back)
    response.headers.update(error.headers if isinstance(error, Refusal) else {})
    return response
