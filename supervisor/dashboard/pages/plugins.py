"""Plugins."""

from starlette.responses import Response

from pepe.supervisor.dashboard.routing import get
from pepe.supervisor.dashboard.visit import Visit


def listing(visit: Visit) -> Response:
    return visit.page("base.html")


ROUTES = (get("/plugins", listing),)
