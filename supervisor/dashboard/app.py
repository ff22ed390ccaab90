"""The dashboard's routes, for a server to add to its own."""

import importlib

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from pepe.supervisor.dashboard import login
from pepe.supervisor.dashboard.rendering import STATIC, url
from pepe.supervisor.dashboard.routing import Endpoint, get
from pepe.supervisor.dashboard.sections import ROOT, SECTIONS
from pepe.supervisor.dashboard.visit import Memory, NotFound, Visit
from pepe.supervisor.server.refusal import Refusal

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def endpoints() -> list[Endpoint]:
    pages = (importlib.import_module(f"{__package__}.pages.{section.name}") for section in SECTIONS)
    own = Endpoint("GET", "/static/{name}", _static, public=True), get("/{rest:path}", _unknown)
    return [*login.ROUTES, *(endpoint for page in pages for endpoint in page.ROUTES), *own]


def routes() -> list[Route]:
    memory = Memory()
    return [Route("/", _front), Route(ROOT, _front), *(endpoint.route(memory) for endpoint in endpoints())]


async def _front(request: Request) -> Response:
    return RedirectResponse(url(""), 303)


def _static(visit: Visit) -> Response:
    """Pages name each with a hash of its content."""
    if (path := next((path for path in STATIC.iterdir() if path.name == visit.param("name")), None)) is None:
        raise Refusal(404, "unknown_url", "There is no such file.")
    return Response(path.read_bytes(), 200, {"Cache-Control": "max-age=31536000, immutable"}, _TYPES[path.suffix])


def _unknown(visit: Visit) -> Response:
    raise NotFound("There is no such page.")
