"""The settings of an agent or a project, as tabs. Each tab is one form, and is saved in one write."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from starlette.responses import Response

from pepe.supervisor.config.view import Config, Scope
from pepe.supervisor.dashboard.rendering import url
from pepe.supervisor.dashboard.routing import Endpoint, get, post
from pepe.supervisor.dashboard.sheets import Group, Sheet
from pepe.supervisor.dashboard.visit import Visit
from pepe.supervisor.slots.services import Services


@dataclass(frozen=True)
class Tab:
    """`name` is the last part of its path, and empty for the first. `save` returns warnings."""

    name: str
    title: str
    groups: Callable[[Visit, Scope], Awaitable[Sequence[Group]]]
    read: Callable[[Config, Scope], Mapping[str, Any]]
    save: Callable[[Services, Scope, dict[str, Any]], Awaitable[Sequence[str]]]


@dataclass(frozen=True)
class Tabs:
    """`find` gives the scope with an id, or raises NotFound."""

    section: str
    find: Callable[[Config, str], Scope]
    tabs: Sequence[Tab]

    def scope(self, visit: Visit) -> Scope:
        return self.find(visit.config, visit.param("id"))

    def url(self, visit: Visit, name: str = "") -> str:
        return url(self.section, visit.param("id"), *filter(None, [name]))

    def page(self, visit: Visit, template: str, at: str, status: int = 200, **values: Any) -> Response:
        titles = {**{tab.name: tab.title for tab in self.tabs}, "manage": "Rename or remove"}
        links = [(self.url(visit, name), title, name == at) for name, title in titles.items()]
        around = {"scope": self.scope(visit), "links": links, "at": at, "here": self.url(visit, at)}
        return visit.page(f"{self.section}/{template}.html", status, **around, **values)

    def endpoints(self) -> list[Endpoint]:
        paths = ((f"/{self.section}/{{id}}/{tab.name}".rstrip("/"), self._handler(tab)) for tab in self.tabs)
        return [method(path, handler) for path, handler in paths for method in (get, post)]

    def _handler(self, tab: Tab) -> Callable[[Visit], Awaitable[Response]]:
        async def handle(visit: Visit) -> Response:
            scope, id_ = self.scope(visit), visit.param("id")
            groups = await tab.groups(visit, scope)
            sheet = Sheet("settings", groups, lambda config: tab.read(config, self.find(config, id_)), visit.config)
            if visit.request.method == "POST" and sheet.form.bind(visit):
                with sheet.form.blaming():
                    if not (changes := sheet.changes()):
                        return visit.done(self.url(visit, tab.name), "Nothing was changed.")
                    services = replace(visit.services, file=sheet.guarded(visit.services.file))
                    return visit.done(self.url(visit, tab.name), "Saved.", await tab.save(services, scope, changes))
            return await asyncio.to_thread(self.page, visit, "settings", tab.name, sheet.form.status, sheet=sheet)

        return handle


def ids_of(scope: Scope) -> tuple[str | None, str | None]:
    """The agent and the project, as operations take them."""
    return scope.agent.id if scope.agent else None, scope.project.id if scope.project else None
