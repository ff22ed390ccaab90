"""One request to the dashboard, as a page's function gets it."""

import hmac
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from starlette.datastructures import FormData, QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.view import Config
from pepe.supervisor.dashboard.rendering import render
from pepe.supervisor.dashboard.sections import SECTIONS, Section
from pepe.supervisor.server.site import Site, site_of
from pepe.supervisor.slots.services import Services
from pepe.supervisor.tokens import logins

T = TypeVar("T")
_BROWSERS_WITH_NOTICES = 100


class NotFound(UsageError):
    """What a path names does not exist."""


@dataclass(frozen=True)
class Notice:
    tone: Literal["good", "warn", "bad"]
    text: str


@dataclass
class Memory:
    """What one server's dashboard holds between requests."""

    notices: dict[str, list[Notice]] = field(default_factory=dict)
    _parts: dict[object, Any] = field(default_factory=dict)

    def part(self, kind: Callable[[], T]) -> T:
        """The one of its kind, made on first need."""
        found: T = self._parts[kind] if kind in self._parts else self._parts.setdefault(kind, kind())
        return found


@dataclass(frozen=True)
class Visit:
    """`secret` is that of the browser's cookie, and `posted` the form of a POST."""

    request: Request
    memory: Memory
    secret: str
    posted: FormData = field(default_factory=FormData)

    @property
    def site(self) -> Site:
        return site_of(self.request)

    @property
    def services(self) -> Services:
        return self.site.services

    @property
    def config(self) -> Config:
        return self.services.file.current()

    @property
    def query(self) -> QueryParams:
        return self.request.query_params

    @property
    def logged_in(self) -> bool:
        """As of now. A stream asks again as it goes."""
        return bool(self.secret) and logins.is_logged_in(self.services.database, self.config, self.secret)

    @property
    def csrf(self) -> str:
        return hmac.digest(self.secret.encode(), b"csrf", "sha256").hex()

    @property
    def section(self) -> Section:
        name = [*self.request.url.path.split("/"), "", ""][2]
        return next((section for section in SECTIONS if section.name == name), SECTIONS[0])

    def param(self, name: str) -> str:
        return str(self.request.path_params[name])

    def value(self, name: str) -> str:
        """Of the posted form, for a field that needs no `Form`."""
        return str(self.posted.get(name, "")).replace("\r\n", "\n")

    def html(self, template: str, **values: Any) -> str:
        return render(template, visit=self, **values)

    def page(self, template: str, status: int = 200, **values: Any) -> Response:
        return HTMLResponse(self.html(template, **values), status)

    def done(self, location: str, said: str = "", warnings: Iterable[str] = ()) -> Response:
        """After a change. The next page shows what is said."""
        self.tell(Notice("good", said))
        for warning in warnings:
            self.tell(Notice("warn", warning))
        return RedirectResponse(location, 303)

    def tell(self, notice: Notice) -> None:
        held = self.memory.notices
        if notice.text:
            held.setdefault(self.csrf, []).append(Notice(notice.tone, self.services.secrets.mask(notice.text)))
        if len(held) > _BROWSERS_WITH_NOTICES:
            held.pop(next(iter(held)), None)

    def notices(self) -> list[Notice]:
        """Each is given once. A page that refreshes a part of itself is not given any."""
        return [] if "x-live" in self.request.headers else self.memory.notices.pop(self.csrf, [])
